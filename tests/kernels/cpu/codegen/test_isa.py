"""The instruction-set paths: those that this processor can run are run, and the others are compiled."""

import ctypes
import functools
import re
from types import SimpleNamespace

import llvmlite.binding
import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_features__

from llamascope.core.backend.options import BackendOptions
from llamascope.core.model.quant import BLOCK, BLOCK_ENCODINGS, FLOAT_TYPES, Codes
from llamascope.core.system.errors import UserError
from llamascope.core.system.progress import quiet
from llamascope.kernels.cpu.codegen import build, isa, llvm, strips, vector_dsl
from llamascope.kernels.cpu.codegen.vector_dsl import I8, I16, I32, Bytes, Floats, Int, loop
from llamascope.kernels.cpu.fused.backend import load
from support.backends import assert_close, reference_logits, some_tokens
from support.networks import CONTEXT, NETWORKS, NEWER_NETWORKS, RandomCodes, quantised

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
MAC, WINDOWS_ARM = "arm64-apple-darwin24.0.0", "aarch64-pc-windows-msvc"
# What LLVM reports of a Neoverse N1 on Linux. The processor has dot products too.
LINUX_FEATURES = dict.fromkeys(["fp-armv8", "neon", "crc", "aes", "sha2", "lse"], True) | {"sve": False}
PATHS = {path.name: path for path in isa.PATHS}


@pytest.fixture(params=[path.name for path in isa.usable()])
def library(request, monkeypatch):
    monkeypatch.setenv(isa.OVERRIDE, request.param)
    return build.fused_library()


def product(library, encoding, rows, x, picks=None):
    """`x`, or its rows `picks`, × one strip of `rows`, by the compiled kernels."""
    count, columns = x.shape
    strip = np.zeros((1, strips.strip_bytes(encoding, columns)), np.uint8)
    strips.write_strips(rows, strip)
    inputs, out = np.zeros((count, 2 * columns), np.float32), np.full((count + 1, 32), np.nan, np.float32)
    inputs[:, :columns] = x
    first = inputs.ctypes.data
    if encoding in BLOCK_ENCODINGS:
        for row in inputs:
            library.function("quantise", 3)(row.ctypes.data + 4 * columns, row.ctypes.data, columns // BLOCK)
        first += 4 * columns
    multiply = library.function(f"multiply_{encoding}", 8)
    listed = 0 if picks is None else picks.ctypes.data
    multiply(strip.ctypes.data, columns, first, inputs.strides[0], count, out.ctypes.data, 32, listed)
    assert np.isnan(out[count]).all()
    return out[:count]


@pytest.mark.parametrize("encoding", strips.ENCODINGS)
def test_every_tile_multiplies_exactly(library, encoding):
    rng = np.random.default_rng(0)
    if encoding in FLOAT_TYPES:
        rows = rng.normal(size=(32, 67)).astype(FLOAT_TYPES[encoding])
        weights = rows.astype(np.float64)
    else:
        rows = RandomCodes(32, 96, encoding, seed=1).read(0, 32)
        weights = rows.floats().astype(np.float64)
    for count in (*range(1, 19), 33):
        x = rng.integers(-127, 128, (count, weights.shape[1])).astype(np.float32)
        x[:, ::BLOCK] = 127  # so that rounding to int8 loses nothing
        np.testing.assert_allclose(product(library, encoding, rows, x), x @ weights.T, rtol=1e-5, atol=2e-3)
        picks = rng.integers(0, count, count, np.int32)
        picked = product(library, encoding, rows, x, picks)
        np.testing.assert_allclose(picked, x[picks] @ weights.T, rtol=1e-5, atol=2e-3)


@pytest.mark.parametrize("blocks", [64, 65, 67])
@pytest.mark.parametrize("encoding", BLOCK_ENCODINGS)
def test_a_long_strip_gives_an_input_the_same_bits_in_any_company(library, encoding, blocks):
    """It is long enough to be read as several streams, of equal lengths or not."""
    rows = RandomCodes(32, blocks * BLOCK, encoding, seed=2).read(0, 32)
    x = np.random.default_rng(0).normal(size=(19, blocks * BLOCK)).astype(np.float32)
    alone = np.concatenate([product(library, encoding, rows, one[None]) for one in x])
    expected = x @ rows.floats().T
    assert np.linalg.norm(alone - expected) < 0.01 * np.linalg.norm(expected)
    for count in (2, 3, 8, 13, 19):
        assert np.array_equal(product(library, encoding, rows, x[:count]), alone[:count])


@pytest.mark.parametrize("core", ["intel", "zen3", "other-amd"])
@pytest.mark.parametrize("name", [path.name for path in isa.usable() if isinstance(path, isa.Avx2)])
def test_each_core_s_way_of_streaming_reads_the_whole_strip(name, core):
    every = build.traced_kernels(type(PATHS[name])(core))
    kernels = {one: every[one] for one in ("quantise", "multiply_q8_0")}
    library = llvm.Library(llvm.object_code([vector_dsl.trace(kernels)], kernels, llvm.host()))
    rows = RandomCodes(32, 67 * BLOCK, "q8_0", seed=2).read(0, 32)
    x = np.random.default_rng(0).integers(-127, 128, (3, 67 * BLOCK)).astype(np.float32)
    x[:, ::BLOCK] = 127
    for some in (x[:1], x):
        expected = some @ rows.floats().T.astype(np.float64)
        np.testing.assert_allclose(product(library, "q8_0", rows, some), expected, rtol=1e-5, atol=2e-3)


@pytest.mark.parametrize("encoding", BLOCK_ENCODINGS)
def test_extreme_codes_and_inputs_do_not_saturate(library, encoding):
    kind = BLOCK_ENCODINGS[encoding]
    codes = np.repeat(np.uint8([0, 2**kind.bits - 1]), 16 * BLOCK).reshape(32, BLOCK)
    scales = np.ones((32, BLOCK // kind.group), np.float32)
    rows = Codes(encoding, codes, scales, -scales if kind.has_minimum else None)
    x = np.float32([[127] * BLOCK, [-127] * BLOCK] * 5)
    assert np.array_equal(product(library, encoding, rows, x), x @ rows.floats().T)


def test_each_path_runs_a_whole_model(library):
    weights = quantised(NETWORKS["qk-norm"], *strips.ENCODINGS)
    tokens = some_tokens(weights, 30)
    backend = load(weights, BackendOptions("threads", threads=2), CONTEXT, quiet)
    backend.prefill(tokens[:25])
    assert_close(reference_logits(weights, tokens)[25:], backend.logits(tokens[25:]), exact=False)
    backend.close()


@pytest.mark.parametrize("name", ["delta-net-experts", "sandwich", "sinks", "convolution"])
def test_each_path_runs_the_newer_layers(library, name):
    weights = NEWER_NETWORKS[name]
    tokens = some_tokens(weights, 40)
    backend = load(weights, BackendOptions("threads", threads=2), CONTEXT, quiet)
    backend.prefill(tokens[:37])
    assert_close(reference_logits(weights, tokens)[37:], backend.logits(tokens[37:]), exact=True)
    backend.close()


class I8mmAnywhere(isa.NeonI8mm):
    """Arm's three instructions as its manual defines them, so that all around them runs on any processor."""

    look_up, from_half = isa.Isa.look_up, isa.Isa.from_half

    def add_signed_dot(self, total, a, b):
        products = a.view(I8).to(I32) * b.view(I8).to(I32)
        return sum((products[byte::4] for byte in range(4)), total)

    def add_matrix_product(self, total, a, b):
        for quad in range(2):
            rows, columns = [quad, quad, 2 + quad, 2 + quad], [quad, 2 + quad, quad, 2 + quad]
            total = self.add_signed_dot(total, a[rows], b[columns])
        return total


@pytest.mark.parametrize("encoding", ["q8_0", "q6_0"])
def test_i8mm_gives_pairs_of_inputs_the_bits_that_each_has_alone(encoding):
    traced = build.traced_kernels(I8mmAnywhere())
    kernels = {name: traced[name] for name in ("quantise", f"multiply_{encoding}")}
    library = llvm.Library(llvm.object_code([vector_dsl.trace(kernels)], kernels, llvm.host()))
    rows = RandomCodes(32, 96, encoding, seed=1).read(0, 32)
    x = np.random.default_rng(0).integers(-127, 128, (19, 96)).astype(np.float32)
    x[:, ::BLOCK] = 127
    alone = np.concatenate([product(library, encoding, rows, one[None]) for one in x])
    np.testing.assert_allclose(alone, x @ rows.floats().T.astype(np.float64), rtol=1e-5, atol=2e-3)
    for count in (2, 3, 8, 19):
        assert np.array_equal(product(library, encoding, rows, x[:count]), alone[:count])


def test_portable_half_floats_match_numpy():
    portable = PATHS["portable"]

    def widen(out: Floats, halves: Bytes, count: Int) -> None:
        for i in loop(count):
            (out + i).store(portable.from_half((halves.view(I16) + i).load(1)))

    def narrow(out: Bytes, numbers: Floats, count: Int) -> None:
        for i in loop(count):
            (out.view(I16) + i).store(portable.to_half((numbers + i).load(1)))

    kernels = {"widen": widen, "narrow": narrow}
    library = llvm.Library(llvm.object_code([vector_dsl.trace(kernels)], kernels, llvm.host()))

    def convert(name, values, kind):
        out = np.empty(len(values), kind)
        library.function(name, 3)(out.ctypes.data, values.ctypes.data, len(values))
        return out

    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert np.array_equal(convert("widen", every, np.float32), every.astype(np.float32), equal_nan=True)
    finite = np.sort(every[np.isfinite(every)]).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    numbers = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert np.array_equal(convert("narrow", numbers, np.float16), numbers.astype(np.float16))


def assembly_of(path, target):
    # Between them, these encodings use every instruction of a path.
    skipped = tuple(set(strips.ENCODINGS) - {"f16", "q4_1", "iq4_nl"})
    kernels = {
        name: kernel
        for name, kernel in build.traced_kernels(path).items()
        if not name.endswith(tuple(f"_{each}" for each in skipped))
    }
    assembly = target.machine().emit_assembly(llvm.optimised([vector_dsl.trace(kernels)], kernels, target))
    assert not re.search(r"__\w+hf\w*|__gnu_\w+|\b_?fmaf?\b", assembly), (
        "it calls a library that is not linked"
    )
    return assembly


@pytest.mark.parametrize(
    ("path", "instruction"),
    [
        ("avx512-vnni", r"vpdpbusd.*zmm"),
        ("avx512", r"vpmaddubsw.*zmm"),
        ("avx-vnni", r"\{vex\}\s+vpdpbusd.*ymm"),
        ("avx2", r"vpmaddubsw.*ymm"),
        ("portable", r"pmullw"),
    ],
)
def test_each_x86_path_compiles_for_the_least_processor_that_it_asks_for(path, instruction):
    target = llvm.Target(X86, "generic", frozenset(PATHS[path].needs))
    assert re.search(instruction, assembly_of(PATHS[path], target))


@pytest.fixture
def arm_machine(monkeypatch):
    """Stands in for what LLVM, NumPy and the system say about the processor, and for nothing of ours."""

    def become(triple, cpu, system_reports_dot_products, has_i8mm=False):
        def llvm_features():
            if triple != ARM:
                raise RuntimeError("failed to get host cpu features.")
            return LINUX_FEATURES

        monkeypatch.delenv(isa.OVERRIDE, raising=False)
        monkeypatch.setattr(llvmlite.binding, "get_process_triple", lambda: triple)
        monkeypatch.setattr(llvmlite.binding, "get_host_cpu_name", lambda: cpu)
        monkeypatch.setattr(llvmlite.binding, "get_host_cpu_features", llvm_features)
        assert "ASIMDDP" in __cpu_features__
        monkeypatch.setitem(__cpu_features__, "ASIMDDP", system_reports_dot_products and triple == ARM)

        def sysctlbyname(name, found, size, new, new_size):
            found.contents.value = has_i8mm and name == b"hw.optional.arm.FEAT_I8MM"

        present = {43: system_reports_dot_products, 66: has_i8mm}  # PF_ARM_V82_DP_... and PF_ARM_V82_I8MM_...
        hardware_bits = {26: 0x1FFF | has_i8mm << 13}  # AT_HWCAP2
        systems = {
            ARM: {None: SimpleNamespace(getauxval=lambda entry: hardware_bits[entry.value])},
            MAC: {None: SimpleNamespace(sysctlbyname=sysctlbyname)},
            WINDOWS_ARM: {"kernel32": SimpleNamespace(IsProcessorFeaturePresent=present.get)},
        }
        monkeypatch.setattr(ctypes, "CDLL", systems[triple].get)
        for name in ("host", "_host_features"):
            monkeypatch.setattr(llvm, name, functools.cache(getattr(llvm, name).__wrapped__))
        monkeypatch.setattr(isa, "host", llvm.host)

    return become


@pytest.mark.parametrize(
    ("triple", "cpu", "reported", "path"),
    [
        (ARM, "neoverse-n1", True, "neon-dot"),
        (ARM, "cortex-a72", False, "portable"),
        (ARM, "neoverse-n1", False, "portable"),  # under a hypervisor that hides them
        (MAC, "apple-m1", False, "neon-dot"),
        (WINDOWS_ARM, "generic", True, "neon-dot"),
        (WINDOWS_ARM, "generic", False, "portable"),
    ],
)
def test_an_arm_processor_picks_its_path_by_itself(arm_machine, triple, cpu, reported, path):
    arm_machine(triple, cpu, reported)
    assert isa.chosen().name == path


@pytest.mark.parametrize("triple", [ARM, MAC, WINDOWS_ARM])
def test_an_arm_processor_with_i8mm_uses_it(arm_machine, triple):
    arm_machine(triple, "generic", True, has_i8mm=True)
    assert isa.chosen().name == "neon-i8mm"


@pytest.mark.parametrize(("triple", "dot_products"), [(ARM, True), (MAC, True), (ARM, False)])
def test_what_is_found_of_an_arm_processor_reaches_the_code_generator(arm_machine, triple, dot_products):
    arm_machine(triple, "generic", dot_products)  # LLVM's name for one that it does not know
    assembly = assembly_of(isa.chosen(), llvm.host())
    assert ("fmla" in assembly, "sdot" in assembly, "smmla" in assembly) == (True, dot_products, False)


def test_the_fastest_path_that_a_processor_has_comes_first():
    def first(*features):
        return next(path.name for path in isa.PATHS if path.runs_on(llvm.Target("", "", frozenset(features))))

    haswell = "avx2", "fma", "f16c"
    skylake = *haswell, "avx512f", "avx512bw", "avx512vl"
    assert first("sse4.2", "avx") == "portable"
    assert first(*haswell) == first(*haswell, "avx512f") == "avx2"
    assert first(*haswell, "avxvnni") == "avx-vnni"
    assert first(*skylake) == "avx512"
    assert first(*skylake, "avxvnni", "avx512vnni") == "avx512-vnni"


def test_the_environment_can_choose_a_path_but_not_an_unusable_one(monkeypatch):
    monkeypatch.setenv(isa.OVERRIDE, "portable")
    assert isa.describe().startswith("portable")
    monkeypatch.setenv(isa.OVERRIDE, next(path.name for path in isa.PATHS if path not in isa.usable()))
    with pytest.raises(UserError, match=r"cannot run.*portable"):
        isa.chosen()
