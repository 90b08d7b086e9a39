"""Profiles of the CUDA backends: their diagnoses, their kernels' facts, and CUPTI's word on their times."""

import runpy

import pytest

from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.traces import COPY, HOST, KERNEL
from llamascope.core.profile.measuring import ProfilePlan, measure_profile
from llamascope.core.system import paths
from llamascope.core.system.progress import quiet
from llamascope.kernels.registry import BACKENDS, REGISTRY
from support.backends import available
from support.data import oracle
from support.load import others_use

script = runpy.run_path(str(paths.PACKAGE / "scripts" / "check_profile.py"))
# On any GPU: the simple backends on a small model, and the fused ones on 5 GB of f32 weights.
CAUSES = {"cuda-naive": "bus", "cuda-cublas": "launches", "cuda": "memory", "cuda-persistent": "memory"}
every_gpu_backend = pytest.mark.parametrize("spec", [available(spec) for spec in BACKENDS if spec.on_gpu])


@every_gpu_backend
def test_a_profile_accounts_for_the_token_and_names_its_limit(spec, monkeypatch):
    others_use(monkeypatch, 0)
    plan = ProfilePlan(
        "shape:15M" if spec.dequantises else "shape:1B",
        BackendOptions(spec.id),
        8 if spec.dequantises else 64,
    )
    profile = measure_profile(REGISTRY, plan, quiet)
    assert 0.9 <= profile.named_share <= 1.05
    assert profile.diagnosis.cause == CAUSES[spec.id]
    assert {span.lane for timeline in profile.timelines for span in timeline.spans} == {HOST, COPY, KERNEL}
    assert {row.name.split()[0] for row in profile.calls} == {"launch", "copy", "synchronise"}
    rates = {roof.kind: roof.rate for roof in profile.roofs}
    assert rates["bus"] < rates["memory"] < rates["arithmetic"]
    assert 0 < profile.timer_tick_ns <= 1024
    assert bool(profile.resources) == (spec.id != "cuda-cublas")
    for kernel in profile.resources:
        assert 0 < kernel.occupancy <= 1 and 0 < kernel.registers * kernel.block_threads <= 1 << 16


@every_gpu_backend
def test_times_agree_with_cupti_launch_by_launch(spec):
    if not oracle("torch").cuda.is_available():
        pytest.skip("this build of PyTorch has no CUPTI")
    tokens, pair = script["PAIRINGS"][spec.id]
    pairs = pair(*script["under_cupti"](spec, "15M", tokens))
    apart = [one for one in pairs if not one.agrees]
    assert pairs and len(apart) <= len(pairs) // 100, apart  # A display can take the GPU for a moment.
