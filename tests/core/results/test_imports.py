import csv
import io
import re
from dataclasses import fields

import pandas as pd
import pytest

from llamascope.core import paths
from llamascope.core.errors import UserError
from llamascope.core.results import exports
from llamascope.core.results.imports import import_file
from llamascope.core.results.records import Record
from llamascope.core.results.store import Store
from support.results import LLAMA_BENCH_ROWS, llama_bench_row, llama_bench_text, record

CSV = llama_bench_text("csv")


@pytest.fixture
def take(tmp_path):
    """Imports text or bytes, and gives how many results were new."""

    def take(content, store=None):
        (tmp_path / "in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return sum(import_file(store or Store(), tmp_path / "in.csv").added.values())

    return take


def everything(store=None):
    return [result.record for result in exports.stored(store or Store())]


def resaved(text, delimiter=";", number=lambda cell: cell.replace(".", ",")):
    """As a spreadsheet writes it back: no needless quotes, its own numbers and truths, CRLF, blank rows."""
    truths = {"True": "WAHR", "False": "FALSCH"}
    rows = [
        [number(cell) if re.fullmatch(r"[\d.]+(e-\d+)?", cell) else truths.get(cell, cell) for cell in row]
        for row in csv.reader(io.StringIO(text))
    ]
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([*rows[:2], [""] * len(rows[0]), *rows[2:], []])
    return out.getvalue()


def grouped(cell):
    return f"{float(cell):,.{2 * ('.' in cell)}f}"


SAVED = {
    "csv": CSV,
    "json": llama_bench_text("json"),
    "jsonl": llama_bench_text("jsonl"),
    "semicolons, decimal commas and a BOM": resaved(CSV).encode("utf-8-sig"),
    "a Windows code page": resaved(CSV).encode("cp1252"),
    "tabs in UTF-16": resaved(CSV, "\t", str).encode("utf-16"),
    "quoted decimal commas": resaved(CSV, ","),
    "rounded, with thousands commas": resaved(CSV, ",", grouped),
    "rounded, with thousands points": resaved(
        CSV, ";", lambda cell: grouped(cell).translate({44: 46, 46: 44})
    ),
    "a title and a total": f"sep=;\nMy runs\n\n{resaved(CSV)}Total{';' * 19}11412,39;\n",
    "a log and two headers": "ggml_cuda_init: found 1 CUDA devices:\n"
    + "".join(llama_bench_text("csv", [row]) for row in LLAMA_BENCH_ROWS),
    "a log and two lists": "".join(
        f"[info] loading\n{llama_bench_text('json', [row])}\n" for row in LLAMA_BENCH_ROWS
    ),
    "local times": CSV.replace("2026-03-04T05:06:07Z", "04.03.2026 05:06:07"),
}


@pytest.mark.parametrize("form", SAVED)
def test_llama_bench_is_read_however_it_was_saved_and_never_twice(take, form):
    assert take(SAVED[form]) == 2
    prompt, generation = everything()
    assert (prompt.test, generation.test) == ("pp512", "tg128")
    assert (prompt.avg_ts, generation.avg_ts) == pytest.approx((11238.114684, 174.278569), abs=0.005)
    assert generation.stddev_ts == pytest.approx(2.543992, abs=0.005)
    assert (prompt.model, prompt.precision, prompt.variant) == ("café Q4_K_M", "Q4_K_M", "llama-bench ×8")
    assert (prompt.model_n_params, prompt.test_time) == (6738415616, "2026-03-04T05:06:07Z")
    assert prompt.machine == "AMD Ryzen™ 9, 16-Core; NVIDIA GeForce RTX 4090"
    assert take(SAVED[form]) == take(CSV) == 0
    assert len(Store().runs()) == 1


def test_a_file_that_has_grown_adds_only_its_new_rows(take):
    take(CSV)
    other_batch = llama_bench_row(512, 0, 11238.114684, n_batch=512)
    assert take(llama_bench_text("csv", [*LLAMA_BENCH_ROWS, other_batch])) == 1
    assert everything()[-1].settings["n_batch"] == "512"


@pytest.mark.parametrize(
    ("model_type", "precision"),
    [
        ("llama ?B all F32", "F32"),
        ("qwen2 7B Q2_K - Medium", "Q2_K"),
        ("llama 8B IQ4_XS - 4.25 bpw", "IQ4_XS"),
    ],
)
def test_the_precision_has_the_name_that_a_gguf_gives_it(take, model_type, precision):
    take(llama_bench_text("jsonl", [llama_bench_row(512, 128, 50, model_type=model_type, n_depth=64)]))
    assert [(one.precision, one.test) for one in everything()] == [(precision, "pp512+tg128 @ d64")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no results"),
        ("| model | t/s |\n| llama | 5 ± 1 |", "-o json"),
        (b"PK\x03\x04\0\0", "zero bytes"),
        (CSV.replace("174.278569", "#DIV/0!"), "line 3: avg_ts, '#DIV/0!'"),
        (CSV.replace("174.278569", "-5"), "line 3: avg_ts"),
        (CSV.replace("174.278569", "0"), "line 3: a speed"),
        (CSV.replace("174.278569", "174.278.569"), "thousands mark"),
        (re.sub(r"\d+\.\d+", "1,234", CSV), "decimal or a thousands"),
        (CSV.replace("2026-03-04T05:06:07Z", "03/04/2026 05:06"), "day or the month"),
        (CSV[:-30], "line 3: it has no avg_ts"),
        (CSV.replace("n_batch", "n_gen"), "twice"),
        (CSV + "a," * 30, "line 4: it has more cells"),
        (llama_bench_text("json")[:-2], "cut short"),
        (llama_bench_text("json").replace("174.278569", "NaN"), "item 2 of the list"),
        (llama_bench_text("jsonl").replace('"n_threads": 8', '"n_threads": [8]'), "line 1: n_threads"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_whole(take, content, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        take(content)
    assert Store().runs() == []


NAMES = ["=1+1", "+a", "-b", "@c", "'d", 'é "x", y; z']
OURS = [
    *(record(model=name, model_filename=name, kernel_us={"norm+qkv": 1.5}, gb_s=1e-05) for name in NAMES),
    record(None, error="It did not fit.\nAt all.", n_depth=4096),
    record(
        backend="cuda", gpu_clock_mhz=1980, gpu_throttling="", on_battery=False, sample_text=" Once\n\nupon "
    ),
]


@pytest.mark.parametrize("form", ["csv", "json", "jsonl", "spreadsheet"])
def test_an_export_comes_back_whole_on_another_machine(take, tmp_path, form):
    Store().keep("bench", OURS[:3], "=SUM(A1)", command="llamascope bench 'a b'")
    Store().keep("live", OURS[3:])
    text = exports.to_text(exports.stored(Store()), form.replace("spreadsheet", "csv"))
    text = resaved(text) if form == "spreadsheet" else text
    other = Store(tmp_path / "other.sqlite")
    assert take(text, other) == len(OURS)
    assert exports.to_text([exports.Result(one) for one in everything(other)], "json") == exports.to_text(
        [exports.Result(one) for one in OURS], "json"
    )
    assert [(run.name, run.command) for run in other.runs()] == [
        ("", ""),
        ("=SUM(A1)", "llamascope bench 'a b'"),
    ]
    assert take(text, other) == take(text) == 0


def test_csv_loads_in_pandas_and_holds_no_formula(tmp_path):
    Store().keep("bench", OURS, "@home")
    paths.write_text(tmp_path / "a.csv", exports.to_text(exports.stored(Store()), "csv"))
    frame = pd.read_csv(tmp_path / "a.csv")
    assert list(frame.columns) == [
        *(field.name for field in fields(Record)),
        "run_uid",
        "run_name",
        "run_command",
    ]
    assert (len(frame), frame.avg_ts.sum(), frame.n_gen.dtype.kind) == (len(OURS), 700, "i")
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))]
