"""Profiles and benchmarks of models with experts, windows and recurrent layers."""

import pytest

from llamascope.core.backend.loader import Loader
from llamascope.core.backend.options import BackendOptions
from llamascope.core.bench.plan import Work
from llamascope.core.bench.runners import BackendRunner
from llamascope.core.hub.opening import open_model
from llamascope.core.profile import wording
from llamascope.core.profile.measuring import ProfilePlan, measure_profile
from llamascope.core.profile.rows import by_stage, profile_of_totals
from llamascope.core.system.progress import quiet
from llamascope.kernels.registry import REGISTRY
from support.newer_shapes import as_shape

EXPERT_BYTES = 2 * 3 * 45 * 96 * 4  # of one kind of matrix in "experts": layers, used, rows, columns, f32


@pytest.fixture
def profiled(monkeypatch):
    monkeypatch.setattr("llamascope.core.profile.measuring._SECONDS", 0)
    monkeypatch.setattr("llamascope.core.profile.measuring._ROUTED_TOKENS", 20)
    monkeypatch.setattr("llamascope.kernels.cpu.roofs.measure_roofs", lambda *_: [])

    def profiled(network, backend="cpu", depth=0):
        plan = ProfilePlan(as_shape(monkeypatch, network), BackendOptions(backend, threads=1), 4, depth)
        return measure_profile(REGISTRY, plan, quiet)

    return profiled


def benched(model, backend, depth=0):
    loader = Loader(REGISTRY, open_model(model), depth + 4)
    loaded, work = loader.load(BackendOptions(backend, threads=1), quiet), Work(0, 4, depth)
    try:
        runner = BackendRunner(loader, loaded, work.positions)
        runner.deepen(depth, quickly=True)
        return runner.record(work, [runner.repeat(work)])
    finally:
        loaded.close()


def bytes_of(profile):
    return {row.name: row.bytes for row in profile.kernels}


@pytest.mark.parametrize("network", ["delta-net-experts", "sandwich", "convolution"])
def test_the_kernels_bytes_add_up_to_what_the_token_read(profiled, network):
    profile = profiled(network, "numpy", depth=6)
    read = profile.record.gb_s * 1e9 / profile.record.avg_ts
    assert sum(bytes_of(profile).values()) == pytest.approx(read)
    assert bool(profile.routing) == ("experts" in bytes_of(profile))


def test_kernels_that_share_a_stage_share_its_bytes(profiled):
    fused, simple = profiled("experts"), profiled("experts", "numpy")
    own = bytes_of(fused)
    assert (own["experts+gate_up"], own["experts+down"]) == (2 * EXPERT_BYTES, EXPERT_BYTES)
    assert own["norm+router"] == 2 * 9 * 96 * 4
    assert bytes_of(simple)["experts"] == by_stage(fused.kernels)["experts"].bytes == 3 * EXPERT_BYTES
    both_us = sum(row.us for row in fused.kernels if row.name.startswith("experts"))
    (row,) = (row for row in wording.side_by_side(fused, simple).rows if row[0].text == "experts")
    assert row[1].text == f"{wording.duration(both_us)} +"
    assert by_stage(fused.kernels)["experts"].gb_s == pytest.approx(3 * EXPERT_BYTES / both_us / 1000)
    assert fused.routing.choices == simple.routing.choices
    assert "".join(fused.routing.texts).strip().startswith("The ferry left")


def test_a_window_caps_attention_and_recurrent_state_counts(profiled):
    positions = 5 + 2 * (21 + 22 + 23 + 24) / 4  # in a window of 5, and in two layers that see everything
    assert bytes_of(profiled("windows", depth=20))["attention"] == positions * 2 * 2 * 16 * 4
    history, memory = 3 * (2 * 48 + 80), 4 * 24 * 20
    assert bytes_of(profiled("delta-net"))["delta_net"] == 2 * (history + memory) * 4


def test_a_benchmark_keeps_the_active_parameters_and_each_matmuls_bytes(monkeypatch):
    record = benched(as_shape(monkeypatch, "experts"), "cpu")
    assert record.model_n_params - record.model_n_active_params == 2 * (9 - 3) * 3 * 45 * 96
    assert bytes_of(profile_of_totals(record))["experts+down"] == EXPERT_BYTES
    assert record.is_sparse and record.window_us is None


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_benchmark_tells_windows_from_full_attention(monkeypatch, backend):
    record = benched(as_shape(monkeypatch, "windows"), backend, depth=40)
    assert 0 < record.window_us < record.kernel_us["attention"] and not record.is_sparse
