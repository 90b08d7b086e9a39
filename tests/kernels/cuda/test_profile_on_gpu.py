"""Profiles of the CUDA backends: their diagnoses, their kernels' facts, and CUPTI's word on their times."""

import contextlib
import runpy
import subprocess
import sys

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


HOG = """
import cupy
x = cupy.ones((4096, 4096), "f4")
print((x @ x).sum(), flush=True)
while True:
    (x @ x).sum().item()
"""


@pytest.mark.parametrize("spec", [available(REGISTRY.spec("cuda"))])
def test_other_programs_on_the_gpu_are_named_as_the_cause(spec, monkeypatch):
    others_use(monkeypatch, 0)
    with contextlib.ExitStack() as stack:
        for _ in range(2):  # NVML takes few samples, and could miss one.
            hog = stack.enter_context(subprocess.Popen([sys.executable, "-c", HOG], stdout=subprocess.PIPE))
            stack.callback(hog.kill)
            hog.stdout.readline()
        profile = measure_profile(REGISTRY, ProfilePlan("shape:1B", BackendOptions(spec.id), 256), quiet)
    if profile.gpu.others_percent is None:
        pytest.skip("NVML did not list this process's utilisation")
    assert profile.diagnosis.finding.startswith("The GPU is busy")


@every_gpu_backend
def test_times_agree_with_cupti_launch_by_launch(spec):
    if not oracle("torch").cuda.is_available():
        pytest.skip("this build of PyTorch has no CUPTI")
    tokens, pair = script["PAIRINGS"][spec.id]
    pairs = pair(*script["under_cupti"](spec, "15M", tokens))
    apart = [one for one in pairs if not one.agrees]
    assert pairs and len(apart) <= len(pairs) // 100, apart  # A display can take the GPU for a moment.
