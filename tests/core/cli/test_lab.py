"""`llamascope lab`"""

import json
import os
import re
import subprocess
import sys

import pytest

from llamascope.core.lab import storage
from llamascope.core.lab.studies import FOLDER
from llamascope.core.results.store import Store
from llamascope.core.system import paths
from support.data import data_file, oracle
from support.lab import GOOD
from support.results import record


@pytest.fixture
def mine(tmp_path):
    (path := tmp_path / "my kernel.py").write_text(GOOD)
    return path


def test_the_users_kernel_runs_beside_the_ladder_under_its_stem(cli, mine, tmp_path):
    (wrong := tmp_path / "wrong.py").write_text(GOOD.replace("@ x", "@ -x"))
    rows = cli.json("lab", "matvec", "--kernel", mine, "--kernel", wrong, "--size", "64x48", "--json")
    found = {row["variant"]: row for row in rows}
    assert list(found) == [
        "scalar",
        "simd",
        "simd-threads",
        "blas",
        "tuned",
        "tuned-threads",
        "my kernel",
        "wrong",
    ]
    assert [(row["size"], row["correct"]) for row in rows] == [("64×48", True)] * 7 + [("64×48", False)]
    assert found["my kernel"]["speedup"] == pytest.approx(found["blas"]["us"] / found["my kernel"]["us"])
    assert found["wrong"]["us"] is found["wrong"]["speedup"] is None


def test_a_kernel_is_kept_even_if_its_table_cannot_be_printed(mine):
    reading, writing = os.pipe()
    os.close(reading)
    words = ["lab", "matvec", "--kernel", mine, "--variant", mine.stem, "--size", "8x8", "--use-as", "mine"]
    subprocess.run([sys.executable, paths.PACKAGE / "main.py", *words], stdout=writing)
    os.close(writing)
    assert [source.name for source in storage.backends()] == ["mine"]


def test_a_kernel_that_passed_writes_the_story_until_it_is_forgotten(cli, mine):
    cli.output("lab", "matvec", "--kernel", mine, "--variant", "blas", "--size", "8x8", "--use-as", "mine")
    mine.unlink()
    story = (
        "generate",
        data_file("stories260K.bin"),
        "-n",
        20,
        "--temperature",
        0,
        "--json",
        "--backend",
        "numpy",
    )
    switched = cli.json(*story, "--switch", "5:mine")
    assert switched["tokens"] == cli.json(*story)["tokens"] and switched["backends"][4:6] == ["numpy", "mine"]
    cli.output("lab", "matvec", "--forget", "mine")
    assert "no backend 'mine'" in cli.refusal(*story[:-1], "mine")


def test_the_study_in_the_manual_runs(cli, tmp_path):
    manual = (paths.PACKAGE / "docs" / "lab.md").read_text("utf-8")
    for text, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", manual, re.S):
        (tmp_path / name).write_text(text, "utf-8")
    rows = cli.json(
        "lab", tmp_path / "saxpy.py", "--kernel", tmp_path / "fused.py", "--size", "1000", "--json"
    )
    assert [(row["variant"], row["size"], row["correct"]) for row in rows] == [("fused", "1000", True)]
    assert rows[0]["gb_s"] * 1e3 * rows[0]["us"] == pytest.approx(3 * 4 * 1000)


def test_with_or_without_a_gpu_a_cubin_is_saved_and_listed_again(cli, tmp_path):
    oracle("cupy")
    cli.output("lab", "matvec", "--variant", "float4", "--arch", "sm_86", "--save", tmp_path / "k.cubin")
    assert "lab: grid" in (tmp_path / "k.launch").read_text()
    code, out, err = cli.run("lab", "matvec", "--kernel", tmp_path / "k.cubin", "--show", "sass")
    assert code == 0 and "LDG.E.EF.128" in out and "Stall" in out and "matvec on sm_86" in err
    naive = (FOLDER / "matvec" / "thread-a-row.cu").read_text()
    (tmp_path / "bad.cu").write_text(naive.replace("sum = 0;", "sum = zero;"))
    line = naive.partition("sum = 0;")[0].count("\n") + 1
    assert f'bad.cu:{line}: identifier "zero"' in cli.refusal(
        "lab", "matvec", "--kernel", tmp_path / "bad.cu"
    )


def test_watch_runs_again_on_each_save_and_outlives_a_broken_one(mine):
    command = [
        sys.executable,
        paths.PACKAGE / "main.py",
        "lab",
        "matvec",
        "--kernel",
        mine,
        "--watch",
        "--json",
    ]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    with subprocess.Popen([*command, "--variant", "blas", "--size", "8x8"], **options) as process:

        def line(start):
            return next(line for line in process.stdout if line.startswith(start))

        try:
            assert json.loads(line("["))[-1]["correct"] is True
            mine.write_text("\ndef kernel(:")
            assert line("my kernel.py").startswith("my kernel.py:2:")
            mine.write_text(GOOD.replace("@ x", "@ -x"))
            assert json.loads(line("["))[-1]["correct"] is False
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("matmul", "no study 'matmul'"),
        ("absent.py", "Could not read absent.py"),
        ("matvec --kernel absent.cu", "Could not read absent.cu"),
        ("matvec --kernel notes.txt", "is not a kernel"),
        ("matvec --variant fast", "no variant 'fast'"),
        ("matvec --sweep huge", "no sweep 'huge'"),
        ("matvec --size big", "not a size"),
        ("matvec --timeout 0", "--timeout"),
        ("matvec --tune", "Name one kernel"),
        ("matvec --variant blas --tune", "need its .cu"),
        ("matvec --variant blas --input m.npz", "reads no file"),
        ("matvec --variant blas --use-as cuda", "is taken"),
        ("sgemm --variant blas --use-as mine", "matvec"),
        ("matvec --forget nobody", "No kernel is kept"),
    ],
)
def test_a_mistake_gets_one_message(cli, arguments, cause):
    assert cause in cli.refusal("lab", *arguments.split())


def test_a_run_is_stored_shown_exported_only_by_name_and_deleted(cli, mine, tmp_path):
    bench = Store().keep("bench", [record()])
    rows = cli.json("lab", "matvec", "--kernel", mine, "--variant", "blas", "--size", "8x8", "--json")
    latest = cli.json("runs", "list", "--json")[0]
    assert (latest["kind"], latest["models"], latest["backends"]) == ("lab", ["matvec"], ["blas", mine.stem])
    run_id = latest["id"]
    assert "| my kernel | 8×8" in cli.output("runs", "show", run_id)

    cli.output("runs", "export", path := tmp_path / "out.json", run_id)
    of_run = {"run_uid": latest["uid"], "run_name": "", "run_command": ""}
    assert json.loads(path.read_text("utf-8")) == [row | of_run for row in rows]
    assert "out.json" in cli.refusal("runs", "import", path)
    cli.output("runs", "export", path)
    assert [row["backend"] for row in json.loads(path.read_text("utf-8"))] == [record().backend]
    assert "different columns" in cli.refusal("runs", "export", path, bench, run_id)
    assert f"runs show {run_id}" in cli.refusal("runs", "compare", bench, run_id)
    cli.output("runs", "delete", run_id)
    assert [run["id"] for run in cli.json("runs", "list", "--json")] == [bench]


def test_a_store_that_cannot_be_written_costs_no_results(cli, mine):
    Store().path.write_bytes(b"not a database" * 500)
    (row,) = cli.json("lab", "matvec", "--kernel", mine, "--variant", mine.stem, "--size", "8x8", "--json")
    assert row["correct"]


def test_a_cpu_kernels_assembly_is_printed_and_a_gpu_kernels_is_refused(cli):
    assert cli.output("lab", "matvec", "--variant", "scalar", "--show", "asm").startswith("kernel:\n    ")
    assert "for a CPU kernel" in cli.refusal("lab", "matvec", "--variant", "float4", "--show", "asm")
