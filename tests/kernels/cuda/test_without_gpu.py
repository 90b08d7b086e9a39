"""The CUDA backends with no GPU: that they compile, and what they say when they cannot run."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from llamascope.core.formats.shapes import open_shape
from llamascope.core.model.quant import BLOCK_ENCODINGS
from llamascope.core.model.weights import at_precision
from llamascope.core.system.environment import Gpu
from llamascope.kernels.cuda.fused.header import (
    decoding_sources,
    prefill_sources,
    step_sampler_source,
    step_sources,
)
from llamascope.kernels.cuda.fused.layout import Layout
from llamascope.kernels.cuda.fused.limits import persistent_unsupported_reason
from llamascope.kernels.cuda.fused.tuning import Hardware, StepTuning, tuning_for
from llamascope.kernels.cuda.runtime.driver import diagnose
from support.data import oracle
from support.networks import NETWORKS, NEWER_NETWORKS, quantised

MIXED = quantised(NETWORKS["qk-norm"], *BLOCK_ENCODINGS, "f16", "f32", "bf16")


@pytest.mark.parametrize(
    ("hardware", "weights"),
    [
        (Hardware(75, 22, 1 << 20, 64 << 10), MIXED),
        (Hardware(86, 28, 3 << 20, 99 << 10), NETWORKS["wide-heads-bias"]),
        (Hardware(89, 24, 24 << 20, 99 << 10), at_precision(open_shape("135M").weights, "q4_0")),
        (Hardware(90, 132, 50 << 20, 227 << 10), at_precision(open_shape("7B").weights, "f16")),
        (Hardware(120, 36, 32 << 20, 99 << 10), at_precision(open_shape("15M").weights, "q4_0")),
    ],
    ids=["sm_75", "sm_86", "sm_89", "sm_90", "sm_120"],
)
def test_every_source_compiles_within_the_cards_limits(hardware, weights):
    """The compiler itself refuses too many registers, and more than 48 KB of static shared memory."""
    oracle("cupy")
    from llamascope.kernels.cuda.runtime.compiler import FOLDER, translate_own

    layout, q8_cache = Layout(weights), hardware.architecture in (75, 86, 120)
    graph, persistent = (
        replace(tuning_for(hardware, layout, one), q8_cache=q8_cache) for one in (False, True)
    )
    sources = [*decoding_sources(layout, graph), *decoding_sources(layout, persistent)]
    sources += [*prefill_sources(layout, hardware, graph), step_sampler_source(layout, hardware)]
    shapes = dict(sources + step_sources(layout, hardware, StepTuning(), 16))

    def build(path):
        return translate_own(path.name, hardware.architecture, shapes.get(path.name, ""))

    with ThreadPoolExecutor(2) as pool:
        cubins, listings, _ = zip(*pool.map(build, FOLDER.glob("*.cu")), strict=True)
    assert {cubin[:4] for cubin in cubins} == {b"\x7fELF"}
    assert not any(b"__cuda_syscall" in cubin for cubin in cubins)
    assert max(map(int, re.findall(r"_shared_bytes = (\d+)", "".join(listings)))) <= hardware.shared_bytes
    assert ("SHARED_LAYER = 1" in shapes["persistent.cu"]) == (
        hardware.architecture == 120
    )  # which had the call


@pytest.mark.parametrize(
    ("architecture", "network"),
    [(75, "delta-net-experts"), (86, "sinks"), (89, "convolution"), (120, "sandwich")],
)
def test_the_kernels_of_the_newer_layers_compile(architecture, network, tmp_path, monkeypatch):
    oracle("cupy")
    from llamascope.kernels.cuda.runtime.compiler import compile_cubin

    monkeypatch.setenv("LLAMASCOPE_CACHE", str(tmp_path))
    layout = Layout(at_precision(NEWER_NETWORKS[network], "q4_0"))
    hardware = Hardware(architecture, 24, 4 << 20, 64 << 10)
    tuning = tuning_for(hardware, layout, persistent=False)
    for source, shape in (decoding_sources(layout, tuning)[0], prefill_sources(layout, hardware, tuning)[0]):
        cubin = compile_cubin(source, architecture, shape)
        assert cubin[:4] == b"\x7fELF" and b"__cuda_syscall" not in cubin


@pytest.mark.parametrize("precision", ["f16", "q4_0"])
def test_every_matmul_loads_weights_before_it_waits_for_the_kernel_before(precision):
    """The assembler is free to move those loads past the wait, which is ACQBULK in SASS."""
    oracle("cupy")
    from llamascope.kernels.cuda.runtime.compiler import translate_own
    from llamascope.kernels.lab.cubin import Cubin
    from llamascope.kernels.lab.disassembly import sass_functions

    layout = Layout(at_precision(open_shape("1B").weights, precision))
    hardware = Hardware(90, 132, 60 << 20, 227 << 10)
    decoding = decoding_sources(layout, tuning_for(hardware, layout, persistent=False))
    for source, shape in decoding + step_sources(layout, hardware, StepTuning(), 8):
        functions = sass_functions(Cubin(translate_own(source, 90, shape).cubin))
        for part in (*layout.layer(0), layout.lm_head):
            before, wait, _ = "\n".join(functions[part.kernel]).partition("ACQBULK")
            assert wait and re.search(r"LDG\S*\.NA\S*\.128", before), f"{part.kernel} of {source}"


def test_one_kernel_for_all_layers_declines_the_newer_layers():
    assert all("Llama's kind" in persistent_unsupported_reason(one) for one in NEWER_NETWORKS.values())


def test_a_cubin_that_was_cut_off_is_compiled_again(tmp_path, monkeypatch):
    oracle("cupy")
    from llamascope.kernels.cuda.runtime.compiler import compile_cubin

    monkeypatch.setenv("LLAMASCOPE_CACHE", str(tmp_path))
    whole = compile_cubin("gate.cu", 75)
    (entry,) = (tmp_path / "cuda").iterdir()
    entry.write_bytes(entry.read_bytes()[:200])
    assert compile_cubin("gate.cu", 75) == whole


def test_one_kernel_for_all_layers_declines_a_mix_of_types():
    assert "mixes types" in persistent_unsupported_reason(MIXED)
    assert persistent_unsupported_reason(at_precision(MIXED, "q8_0")) is None


GPU = Gpu("RTX 4060", "0000:01:00.0", (8, 9), 24, 8 << 30, "12.9")


@pytest.mark.parametrize(
    ("gpu", "packages", "cure"),
    [
        (None, [], "CUDA_VISIBLE_DEVICES"),
        (replace(GPU, compute_capability=(6, 1)), ["cupy-cuda12x"], "too old"),
        (replace(GPU, driver_cuda="11.8"), ["cupy-cuda12x"], "Update the driver"),
        (GPU, [], "[cuda12]"),
        (replace(GPU, driver_cuda="13.0"), [], "[cuda13]"),
        (GPU, ["cupy-cuda13x"], "pip uninstall cupy-cuda13x"),
        (GPU, ["cupy", "cupy-cuda12x"], "pip uninstall cupy cupy-cuda12x"),
    ],
)
def test_what_keeps_cuda_from_running_comes_with_its_cure(gpu, packages, cure):
    assert cure in diagnose(True, gpu, packages)
    assert diagnose(True, GPU, ["cupy-cuda12x"]) is None
