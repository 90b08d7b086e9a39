import json

import pytest

from llamascope.core.backend.loader import Loader
from llamascope.core.backend.options import BackendOptions
from llamascope.core.bench.plan import Work
from llamascope.core.bench.runners import BackendRunner
from llamascope.core.hub.opening import open_model
from llamascope.core.profile.report import Profile
from llamascope.core.results.store import Store
from llamascope.core.system.progress import quiet
from llamascope.kernels.registry import REGISTRY
from support.data import data_file
from support.load import others_use


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr("llamascope.core.profile.measuring._SECONDS", 0)
    monkeypatch.setattr("llamascope.kernels.cpu.roofs._SECONDS", 0)
    others_use(monkeypatch, 0)


@pytest.mark.parametrize("backend", [spec.id for spec in REGISTRY.specs if not spec.on_gpu])
def test_the_kernels_account_for_the_token_and_for_the_models_bytes(cli, backend, tmp_path):
    trace = tmp_path / "trace.json"
    found = cli.json(
        "profile", "shape:15M", "--backend", backend, "-n", 16, "--threads", 2, "--json", "--trace", trace
    )
    kernels = {row["name"]: row for row in found["kernels"]}
    named_us = sum(row["us"] for name, row in kernels.items() if name != "other")
    assert 0.9 <= named_us / found["token_us"] <= 1.05
    assert kernels["down"]["bytes"] == 6 * 288 * 768 * 4 and kernels["down"]["calls"] == 6
    assert kernels["down"]["gb_s"] == pytest.approx(kernels["down"]["bytes"] / kernels["down"]["us"] / 1000)
    assert kernels["attention"]["bytes"] == 8.5 * 6 * 2 * 288 * 4
    assert found["p50_us"] <= found["p95_us"] <= found["p99_us"]
    workers = {"threads": 2, "threads-condvar": 2, "cpu": 1}.get(backend, 0)
    assert len(found["threads"]) == 1 + workers and found["gpu"] is None

    events = json.loads(trace.read_text())["traceEvents"]
    assert [one["name"] for one in events if one.get("cat") == "token"] == [f"token {k}" for k in range(16)]
    (run,) = Store().runs()
    assert Profile.from_document(Store().profile(run.id)).token_us == found["token_us"]


def test_a_busy_machine_is_the_diagnosis_and_a_sweeps_records_say_so_too(cli, monkeypatch):
    others_use(monkeypatch, 1.6)
    model = data_file("stories260K.bin")
    found = cli.json("profile", model, "--backend", "cpu", "-n", 4, "--json")
    assert found["diagnosis"]["cause"] == "busy" and "40% of a core" in found["diagnosis"]["sentence"]
    assert (found["record"]["busy"], found["record"]["other_load"]) == (True, pytest.approx(1.6))

    loader = Loader(REGISTRY, open_model(str(model), None, quiet), 8)
    loaded, work = loader.load(BackendOptions("numpy"), quiet), Work(n_gen=4)
    for cores, busy in ((1.6, True), (0.9, False)):
        others_use(monkeypatch, cores)
        runner = BackendRunner(loader, loaded, 8)
        record = runner.record(work, [runner.repeat(work)])
        assert (record.busy, record.other_load) == (busy, pytest.approx(cores))


def test_the_plain_output_leads_with_the_diagnosis_and_depth_reaches_attention(cli):
    text = cli.output("profile", data_file("stories260K.bin"), "--backend", "cpu", "-n", 4, "-d", 400)
    assert text.startswith(("Bound by", "On battery")) and "| Thread" in text and "L1 cache" in text
    attention = next(line for line in text.splitlines() if line.startswith("| attention"))
    assert "515 kB" in attention  # 402.5 positions of 5 layers, 2 × 32 floats each


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--backend", "fast"], "no backend 'fast'"),
        (["--precision", "q3"], "no precision 'q3'"),
        (["-n", 500, "-d", 100], "needs 600 positions"),
        (["--trace", "no/such/folder/trace.json"], "a folder that exists"),
        (["-n", 0], "-n"),
    ],
)
def test_a_mistake_gets_one_message(cli, arguments, words):
    assert words in cli.refusal("profile", data_file("stories260K.bin"), *arguments)
