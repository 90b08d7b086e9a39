"""No command, option, backend id, stage name or output field of release 258e38a is gone.

public.json lists what these tests found when they were run on that release. Never take a name out of it.
The charts' CSV files are checked in tests/gui/test_public_names.py.
"""

import json
from dataclasses import fields

import pytest

from llamascope.core.backend.inspection import Resources
from llamascope.core.model.stages import STAGES
from llamascope.core.profile.report import CallRow, GpuState
from llamascope.kernels.registry import REGISTRY
from support.data import data_file
from support.released import (
    FOLDER,
    commands_in,
    csv_rows,
    json_fields,
    options_in,
    public_names,
    require_public_names,
)

BENCH = ("bench", "shape:15M", "--threads", 1, "-p", 2, "-n", 2, "-r", 2)


def test_commands_and_their_options(llamascope):
    commands = [name for name in public_names() if name.split()[0] == "llamascope"]
    helps = {name: llamascope(*name.split()[1:], "--help") for name in commands}
    assert "llamascope runs export" in helps
    require_public_names({name: options_in(text) | commands_in(text) for name, text in helps.items()})


def test_backend_ids_and_stage_names():
    require_public_names({"backends": [spec.id for spec in REGISTRY.specs], "stages": STAGES})


@pytest.mark.parametrize(
    "command",
    [
        "generate shape:15M -n 2 --backend numpy",
        "tokenize STORIES --prompt Hello",
        "quality STORIES -n 32 --backend numpy --precision f32",
        "lab matvec --variant blas --size 8x8",
        "doctor",
    ],
)
def test_json_fields(llamascope, command):
    name, *arguments = (
        data_file("stories260K.bin") if word == "STORIES" else word for word in command.split()
    )
    require_public_names({f"{name} --json": json_fields(json.loads(llamascope(name, *arguments, "--json")))})


def test_fields_of_bench_of_stored_runs_and_of_exports(llamascope, tmp_path):
    def names(text, form):
        if form == "csv":
            return csv_rows(text)[0]
        return json_fields(json.loads(text) if form == "json" else [*map(json.loads, text.splitlines())])

    found = {}
    for form in ("csv", "json", "jsonl"):
        found[f"bench -o {form}"] = names(llamascope(*BENCH, "--backend", "numpy", "-o", form), form)
        llamascope("runs", "export", path := tmp_path / f"runs.{form}")
        found[f"runs export .{form}"] = names(path.read_text("utf-8"), form)
    found["runs list --json"] = names(llamascope("runs", "list", "--json"), "json")
    found["runs compare --json"] = names(llamascope("runs", "compare", 1, 2, "--json"), "json")
    require_public_names(found)


def test_csv_columns_keep_their_positions_and_new_ones_come_last(llamascope, tmp_path):
    exported = list(csv_rows((FOLDER / "exports" / "runs.csv").read_text("utf-8"))[0])
    printed = exported[: exported.index("run_uid")]  # `bench` names no run
    assert list(csv_rows(llamascope(*BENCH, "--backend", "numpy", "-o", "csv"))[0])[: len(printed)] == printed
    llamascope("runs", "export", path := tmp_path / "runs.csv")
    assert list(csv_rows(path.read_text("utf-8"))[0])[: len(exported)] == exported


@pytest.mark.parametrize("backend", ["numpy", "threads"])
def test_fields_of_a_profile_and_of_its_perfetto_trace(llamascope, tmp_path, backend):
    path = tmp_path / "trace.json"
    text = llamascope("profile", "shape:15M", "--backend", backend, "-n", 8, "--trace", path, "--json")
    trace = json.loads(path.read_bytes())
    require_public_names(
        {
            f"profile --json, on {backend}": json_fields(json.loads(text)),
            f"profile --trace, on {backend}": json_fields(trace),
            f"trace categories, on {backend}": {event.get("cat", "token") for event in trace["traceEvents"]},
        }
    )


def test_fields_of_a_profile_that_only_a_gpu_fills():
    parts = {"calls": CallRow, "resources": Resources, "gpu": GpuState}
    require_public_names(
        {f"profile --json, {name}": [field.name for field in fields(kind)] for name, kind in parts.items()}
    )
