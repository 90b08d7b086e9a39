"""llama.cpp's `llama-bench`: how a row of its output becomes a record."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backend.registry import LLAMA_BENCH
from ..formats.checkpoint import labelled
from ..formats.gguf_names import gguf_stem
from ..system.decoding import decode
from . import sheets
from .records import Record

MISSING = (
    "llama-bench is not on the PATH. Put it there, or say where it is: --llama-bench, or Find llama-bench."
)

_SHARED = (
    *("model_filename", "model_size", "model_n_params", "n_threads", "n_prompt", "n_gen", "n_depth"),
    *("samples_ts", "cpu_info", "gpu_info", "test_time"),
)
# Every other column is a setting, so one that a later llama-bench adds is kept too.
_NO_SETTING = re.compile(r"(avg|stddev|samples|build)_.*|model_type|unnamed:.*|\W*")
_TYPE = re.compile(r"\b(B?F16|F32|[IT]?Q\d\w*|\w+FP4|F8\w*)(?:\s[-–]\s(Small|Medium|Large)|( mix))?")
_SQL = re.compile(r"^(CREATE TABLE IF NOT EXISTS|INSERT INTO) (llama_bench|test) \(", re.MULTILINE)

# The Markdown table's headings, where they are not the names that CSV and JSON use.
_HEADINGS = {
    "model": "model_type",
    "size": "model_size",
    "params": "model_n_params",
    "backend": "backends",
    "threads": "n_threads",
    "ngl": "n_gpu_layers",
    "sm": "split_mode",
    "nkvo": "no_kv_offload",
    "fa": "flash_attn",
    "lm": "load_mode",
    "mmap": "use_mmap",
    "dio": "use_direct_io",
    "embd": "embeddings",
    "nopo": "no_op_offload",
    "noh": "no_host",
    "rpk": "repack",
    "dev": "devices",
    "ts": "tensor_split",
    "ot": "tensor_buft_overrides",
    "fitt": "fit_target",
    "fitc": "fit_min_ctx",
}
_UNITS = {"model_size": {"mib": 2**20, "gib": 2**30}, "model_n_params": {"m": 10**6, "b": 10**9}}
_TABLE_ROW = re.compile(r"(?=.*\b(pp|tg)\s?\d)(?=.*\d[.,]\d)|.*[MG]iB", re.IGNORECASE)
_TEST = re.compile(r"(?:pp(\d+))?\+?(?:tg(\d+))?(?:@d(\d+))?")
_PLUS_MINUS = re.compile(r"\+/?-|\?+|[^\x00-\x7f\s’]+")  # ±, and what a console's code page makes of it
_DEVIATION = re.compile(rf"(?:{_PLUS_MINUS.pattern})\s*[\d.,]+[.,]\d\d")
_BUILD = re.compile(r"\bbuild: (\w+) \((\d+)\)")
_INNER_BAR = "\ue000"  # stands for a | within a cell while the row is split


def is_gguf(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"GGUF"
    return False


def _precision(model_type: str) -> str:
    """As a GGUF file names it: `llama 7B Q4_K - Medium` gives `Q4_K_M`."""
    if not (found := _TYPE.search(model_type)):
        return "unknown"
    kind, size, mix = found.groups()
    if mix:  # IQ3_M calls itself `IQ3_S mix`.
        return f"{kind[:-1]}M"
    return f"{kind}_{size[0]}" if size and (kind, size) != ("Q2_K", "Medium") else kind


def _setting(value: object) -> str:
    """The same text whether it came from CSV, from JSON or through a spreadsheet."""
    text = str(value).strip()
    with contextlib.suppress(ValueError):
        return str(int(sheets.to_truth(text)))
    with contextlib.suppress(ValueError):
        whole = sheets.to_number(text.removeprefix("-"), None, whole=True)
        return f"{'-' * text.startswith('-')}{whole:.0f}"
    return text


def _on_cpu(settings: Mapping[str, str]) -> bool:
    """llama-bench names the machine's GPU even when it is told to put no layer there."""
    signs = {"backends": "CPU", "n_gpu_layers": "0", "devices": "none"}
    return bool(signs.items() & settings.items())


def to_record(row: Mapping[str, Any]) -> Record:
    """`row` has its numbers as numbers. Builds differ in their columns, so only a few are required."""
    model_type, file = row.get("model_type") or "", row["model_filename"]
    precision = _precision(model_type)
    if file == model_type:  # The table names no file.
        stem = re.sub(r" (mostly|all|\(guessed\))(?!\w)", "", _TYPE.split(file)[0]).strip()
    else:
        stem = gguf_stem(re.split(r"[/\\]", file)[-1])
    given = {name: value for name, value in row.items() if value not in (None, "")}
    build = f"{_setting(given.get('build_number') or '')} {given.get('build_commit', '')}".strip()
    settings = {
        name: _setting(value)
        for name, value in given.items()
        if name not in _SHARED and not _NO_SETTING.fullmatch(name)
    }
    fields = {name: given[name] for name in _SHARED if name in given} | {
        "model": stem if precision == "unknown" else labelled(stem, precision),
        "backend": LLAMA_BENCH,
        "precision": precision,
        "settings": settings,
        "versions": {"llama.cpp": build} if build else {},
    }
    record = decode(Record, fields).with_spread(row["avg_ts"], row.get("stddev_ts") or None)
    return replace(record, gpu_info=None) if _on_cpu(settings) else record


def is_sql(text: str) -> bool:
    return bool(_SQL.search(text))


def _table_cells(cells: Mapping[str, str]) -> dict[str, Any]:
    """A row of the table, in the columns of the CSV. The thread count is left out for a GPU by default."""
    row: dict[str, Any] = {"n_threads": 0}
    for name, cell in cells.items():
        row[_HEADINGS.get(name, name)] = cell.replace(_INNER_BAR, "|").strip().strip("`").strip()
    label = "".join(row.pop("test", "").lower().split()).strip("*")
    if not (test := _TEST.fullmatch(label)) or not (test[1] or test[2]):
        raise ValueError(f"the test, '{label[:40]}', is not like pp512, tg128 or tg128 @ d4096")
    row |= dict(zip(("n_prompt", "n_gen", "n_depth"), test.groups("0"), strict=True))
    if speed := row.pop("t/s", "").strip("*"):
        figures = map(str.strip, _PLUS_MINUS.split(speed, maxsplit=1))
        row |= dict(zip(("avg_ts", "stddev_ts"), figures, strict=False))
    for name in _UNITS.keys() & row.keys():
        amount = re.fullmatch(r"(\d+(?:[.,]\d+)?)\s*([a-z]+)", row[name].lower())
        if not amount or amount[2] not in _UNITS[name]:
            raise ValueError(f"{name}, '{row[name][:40]}', is not like 4.58 GiB or 8.03 B")
        row[name] = round(float(amount[1].replace(",", ".")) * _UNITS[name][amount[2]])
    if "model_type" in row:
        row["model_type"] = row["model_filename"] = " ".join(row["model_type"].strip("*").split())
    return row


def _table_row(line: str) -> str:
    """Empty for the text around a table. `ot` is a regular expression, whose bars llama-bench leaves bare."""
    if not _TABLE_ROW.match(line):
        return ""
    line = line.replace("\\|", _INNER_BAR)
    return re.sub(r"(?<=\S)\|(?=\S)", _INNER_BAR, line) if " | " in line else line


def table_lines(text: str) -> Iterator[sheets.Line]:
    """The rows of each Markdown table in `text`, also as copied from a web page or a spreadsheet."""
    text = text.replace("\xa0", " ")
    starts = [header.start() for header in sheets.headers(text, "t/s")]
    for start, end in itertools.pairwise([*starts, len(text)]):
        header, *below = text[start:end].split("\n")
        table = "\n".join([header, *map(_table_row, below)])
        found = _BUILD.search(text, start, end)
        build = {"build_commit": found[1], "build_number": found[2]} if found else {}
        for place, cells, cut in sheets.csv_lines(table, "t/s", above=text.count("\n", 0, start)):
            # With no closing bar, only the deviation's two decimals show that the row is whole.
            cut = cut or not (header.rstrip().endswith("|") or _DEVIATION.search(cells.get("t/s", "")))
            try:
                yield sheets.Line(place, cells if cut else _table_cells(cells) | build, cut)
            except ValueError as error:
                raise ValueError(f"{place}: {error}") from error
