import csv
import io
import re
from dataclasses import fields

import pandas as pd
import pytest

from llamascope.core.results import exports
from llamascope.core.results.imports import import_file, read_runs
from llamascope.core.results.records import Record
from llamascope.core.results.store import Store
from llamascope.core.system import paths
from llamascope.core.system.decoding import decode
from llamascope.core.system.errors import UserError
from support.results import LLAMA_BENCH_ROWS, llama_bench_row, llama_bench_text, record

CSV = llama_bench_text("csv")
TABLE = r"""My pp512 is 2.5 times yours | see below.
ggml_cuda_init: found 1 CUDA devices:
| model                  |     size | params | backend | ngl | fa | ot             |          test |            t/s |
| ---------------------- | -------: | -----: | ------- | --: | -: | -------------- | ------------: | -------------: |
| llama 8B Q4_K - Medium | 4.58 GiB | 8.03 B | CUDA    |  99 |  1 | \.(1|2)\.=CPU  |         pp512 | 2100.50 ± 9.10 |
| llama 8B Q4_K - Medium | 4.58 GiB | 8.03 B | CUDA    |  99 |  1 | \.(1|2)\.=CPU  | tg128 @ d4096 |   61.25 ± 0.20 |

build: 0a1b2c3d (7000)
"""  # noqa: E501
LOG = (
    "llama-bench: benchmark 2/2: starting",
    'llama_model_loader: - kv  30: tokenizer.ggml.tokens arr[str,49152] = ["<a>", "<b>", "<...',
    f"print_info: n_head_kv = {list(range(60))}",
    '0.01.234.567 I template: {"name": <function-name>}',
    "[info] loading",
    "........",
)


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


@pytest.mark.parametrize("form", ["csv", "json", "jsonl"])
def test_a_log_may_stand_between_any_two_lines(take, form):
    log = "".join(f"{line}\n" for line in LOG)
    text = "".join(f"{log}{line}\n" for line in llama_bench_text(form).splitlines()) + log
    assert (
        take(text.replace("  },", f"  }}{log},")) == 2
    )  # llama-bench prints the comma with the next result.
    assert [one.avg_ts for one in everything()] == [11238.114684, 174.278569]


PASTED = {
    "as printed": TABLE,
    "quoted in a reply": "".join(f"> {line}\n" for line in ["```", *TABLE.splitlines(), "```"]),
    "copied from a page": re.sub(r"(?m)^\| | \|$", "", TABLE).replace(" | ", "\t"),
    "through a Windows console": TABLE.encode().decode("cp437").encode("utf-16"),
    "with no-break spaces": TABLE.replace(" ", "\xa0"),
    "with no padding in its rows": re.sub(r" *\| *", "|", TABLE).replace("(1|2)", "(1\\|2)"),
    "by an old build": TABLE.replace("pp512 |", "pp 512 |").replace("8B Q4", "8B mostly Q4"),
    "with progress": TABLE.replace("9.10 |\n", "9.10 |\n" + "\n".join(LOG) + "\n"),
    "above another table": TABLE + "\n| GPU | pp512 | tg128 |\n|-|-|-|\n| 4090 | 1.5 ± 1 | 2.5 ± 1 |\n",
}


@pytest.mark.parametrize("how", PASTED)
def test_the_markdown_table_is_read_from_the_text_around_it(take, how):
    assert take(PASTED[how]) == 2
    assert [(one.test, one.avg_ts, one.stddev_ts) for one in everything()] == [
        ("pp512", 2100.5, 9.1),
        ("tg128 @ d4096", 61.25, 0.2),
    ]
    one = everything()[0]
    assert (one.model, one.precision, one.model_n_params) == ("llama 8B Q4_K_M", "Q4_K_M", 8_030_000_000)
    assert (one.model_size, one.versions) == (4_917_737_554, {"llama.cpp": "7000 0a1b2c3d"})
    assert one.settings == {
        "backends": "CUDA",
        "n_gpu_layers": "99",
        "flash_attn": "1",
        "tensor_buft_overrides": r"\.(1|2)\.=CPU",
    }
    assert take(PASTED[how]) == take(exports.to_text(exports.stored(Store()), "csv")) == 0


def test_a_second_table_with_nearly_the_same_speeds_is_a_second_run(take):
    take(TABLE)
    assert take(TABLE.replace("2100.50", "2101.17").replace("61.25", "61.31")) == 2


@pytest.mark.parametrize("form", ["csv", "unquoted", "json", "jsonl", "md", "page"])
def test_wherever_a_run_died_its_finished_results_are_read_and_no_part_of_a_number_is(tmp_path, form):
    unquoted = resaved(CSV, ",", str).replace("\r", "").rstrip()
    text = {"md": TABLE, "page": PASTED["copied from a page"], "unquoted": unquoted}.get(form)
    text, path = text or llama_bench_text(form), tmp_path / "died"
    speeds = [2100.5, 61.25] if form in ("md", "page") else [11238.114684, 174.278569]
    last_speed = text.index(str(speeds[1]))
    first_row_ends = text.index("}" if "json" in form else "\n", text.index(str(speeds[0])))
    for length in range(first_row_ends + 1, len(text)):
        path.write_text(text[:length], "utf-8")
        runs, cut = read_runs(path)
        (found,) = ([one.avg_ts for one in records] for records in runs.values())
        assert found in (speeds[:1], speeds)
        if last_speed < length <= last_speed + len(str(speeds[1])):
            assert (found, len(cut)) == (speeds[:1], 1)
    assert found == speeds


def test_a_row_that_was_left_out_is_reported_and_added_once_it_is_whole(take, tmp_path):
    (tmp_path / "died.csv").write_text(CSV[:-16], "utf-8")
    assert "added 1 result as #1. The row on line 3 is cut" in str(
        import_file(Store(), tmp_path / "died.csv")
    )
    assert take(CSV) == 1


@pytest.mark.parametrize("form", ["csv", "json"])
def test_every_setting_is_kept_even_one_that_is_new(take, form):
    take(llama_bench_text(form, [llama_bench_row(0, 8, 50, no_host=True, warp_drive="on", stddev_ns=4)]))
    assert everything()[0].settings == {
        "backends": "CUDA",
        "n_batch": "2048",
        "n_gpu_layers": "-1",
        "no_kv_offload": "0",
        "tensor_split": "0",
        "no_host": "1",
        "warp_drive": "on",
    }


@pytest.mark.parametrize("settings", [{"n_gpu_layers": 0}, {"devices": "none"}, {"backends": "CPU"}])
def test_a_run_with_no_layer_on_the_gpu_is_no_gpu_result(take, settings):
    take(llama_bench_text("csv", [llama_bench_row(0, 8, 50, **settings)]))
    assert everything()[0].gpu_info is None


def test_what_the_first_release_imported_is_not_imported_again(take):
    """It kept only some settings, took IQ3_M for IQ3_S, and named the GPU at -ngl 0."""
    row = llama_bench_row(0, 8, 50, model_type="llama 8B IQ3_S mix - 3.66 bpw", n_gpu_layers=0, no_host=False)
    kept = {"backends": "CUDA", "n_gpu_layers": "0", "tensor_split": "0", "n_batch": "2048"}
    as_stored = {"model": "café IQ3_S", "precision": "IQ3_S", "backend": "llama-bench", "settings": kept}
    Store().keep("import", [decode(Record, row | as_stored)])
    assert take(llama_bench_text("csv", [row])) == 0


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
        ("llama 8B IQ3_S - 3.4375 bpw", "IQ3_S"),
        ("llama 8B IQ3_S mix - 3.66 bpw", "IQ3_M"),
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
        (CSV.replace('"174.278569"', '""'), "line 3: it has no avg_ts"),
        (llama_bench_text("csv", LLAMA_BENCH_ROWS[:1])[:-16], "line 2 is cut short"),
        ("INSERT INTO llama_bench (build_commit, avg_ts, stddev_ts) VALUES ('a', '5', '1');", "SQL"),
        (TABLE.replace("61.25", "n/a"), "line 6: avg_ts, 'n/a'"),
        (TABLE.replace("tg128", "tg128 x4"), "line 6: the test"),
        (CSV.replace("n_batch", "n_gen"), "twice"),
        (CSV + "a," * 30, "line 4: it has more cells"),
        (llama_bench_text("json").replace("2048,", "20x48,"), "line 12: the JSON is damaged"),
        (llama_bench_text("json").replace("174.278569", "NaN"), "avg_ts, 'nan'"),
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
    record(n_depth=8, busy=True, other_load=1.75, revision="0a1b2c"),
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
    assert set(frame.columns) == {
        *(field.name for field in fields(Record)),
        "run_uid",
        "run_name",
        "run_command",
    }  # tests/released holds their order
    assert (len(frame), frame.avg_ts.sum(), frame.n_gen.dtype.kind) == (len(OURS), 800, "i")
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))]
