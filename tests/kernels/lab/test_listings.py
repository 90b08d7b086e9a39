"""Compiling, disassembling and patching, none of which needs a GPU."""

import itertools
import re
from dataclasses import replace

import pytest

from llamascope.core.lab import tables
from llamascope.core.lab.listing import VERIFIED, patched
from llamascope.core.lab.sources import Source, encoded
from llamascope.core.lab.studies import BUILT_IN, open_study
from llamascope.core.system.errors import UserError
from llamascope.kernels.lab.build import build
from support.data import oracle
from support.lab import listing

CHAIN = Source(
    "chain",
    "cu",
    """// lab: define SCALE = rows
#include "lab.cuh"
__global__ void matvec(float* out, const float4* weights, const float* x, int rows) {
  __shared__ float staged[96];
  const float4 w = weights[threadIdx.x];
  float sum = staged[rows] = w.x;
  UNROLL for (int i = 0; i < 6; i++) sum = sum * sum + w.y;
  __syncthreads();
  out[threadIdx.x] = warp_sum(sum) + staged[threadIdx.x] + w.z + w.w + SCALE;
}
""",
)
TILES = open_study("sgemm").variant("double-buffer")


@pytest.fixture(autouse=True)
def compiler():
    oracle("cupy")


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_variant_compiles_cleanly_and_takes_the_arguments_of_its_study(name):
    study = open_study(name)
    odd, largest = study.sizes("odd")[0], study.sizes("")[-1]
    for source in (source for source in study.variants if source.kind == "cu"):
        for architecture, size in ((75, odd), (90, largest), (120, largest)):
            plan = source.launch_spec.plan({**size, "multiprocessors": 132, "shared_limit": 64 << 10})
            built = build(source, architecture, plan.defines)
            assert not built.warnings and b"__cuda_syscall" not in built.cubin.data
            for launch in plan.launches:
                widths = "".join(map(str, built.cubin.parameter_bytes(built.cubin.function(launch.function))))
                assert re.fullmatch(f"8{{3,5}}4{{0,{len(size)}}}" + "8" * bool(plan.scratch), widths)


def test_ptx_and_sass_are_tied_to_their_lines_even_through_a_header():
    found = listing("matvec", CHAIN, "4x4", 90)
    lines = {
        opcode: {one.line for one in found.instructions if one.opcode.startswith(opcode)}
        for opcode in ("LDG", "FFMA", "SHFL")
    }
    assert lines == {"LDG": {5}, "FFMA": {7}, "SHFL": {9}}
    assert {
        line for line, text in zip(found.ptx_lines, found.ptx.split("\n"), strict=True) if "fma." in text
    } == {7}
    mix = found.mix()
    assert (mix["FFMA"], mix["global loads"], mix["of them 128-bit"], mix["local"]) == (6, 1, 1, 0)
    assert (found.architecture, found.usage[0].shared_bytes) == (90, 96 * 4)


@pytest.mark.parametrize("architecture", VERIFIED)
def test_control_codes_agree_with_nvdisasm_and_with_what_the_hardware_needs(architecture):
    tiles = listing("sgemm", TILES, "128x128x128", architecture).instructions
    products = [one for one in tiles if one.opcode == "FFMA"]
    for one in products:
        operands = one.text.split(",")[1:]
        assert one.control.reuse == sum((".reuse" in text) << slot for slot, text in enumerate(operands))
    assert any(one.control.reuse for one in products)
    assert not any(one.control.yields for one in products if one.control.reuse)  # A switch empties the cache.

    chain = listing("matvec", CHAIN, "4x4", architecture).instructions
    load, *fmas = (n for n, one in enumerate(chain) if one.opcode.startswith(("LDG", "FFMA")))
    barrier = chain[load].control.write_barrier
    assert any(one.control.waits >> barrier & 1 for one in chain[load + 1 : fmas[0] + 1])
    latencies = [sum(one.control.stall for one in chain[a:b]) for a, b in itertools.pairwise(fmas)]
    assert min(latencies) == 4  # cycles, from one FFMA to the next that depends on it


def test_a_patch_changes_one_control_code_and_nothing_else():
    before = listing("sgemm", TILES, "128x128x128", 90)
    target = next(one for one in before.instructions if one.opcode == "FFMA" and one.control.reuse)
    control, cubin = target.control._replace(stall=9, yields=True, reuse=0), before.as_source(TILES, "cubin")
    cubin = replace(cubin, cubin=encoded(patched(cubin.machine_code, 90, target, control)))
    after = listing("sgemm", cubin, "128x128x128")
    (changed,) = (
        new for old, new in zip(before.instructions, after.instructions, strict=True) if old.word != new.word
    )
    assert (changed.address, changed.control) == (target.address, control)
    assert changed.text == target.text.replace(".reuse", "")


def test_an_unverified_architecture_is_listed_but_not_patched():
    found = listing("matvec", CHAIN, "4x4", 120)
    text, first = tables.sass_text(found), found.instructions[0]
    assert "FFMA" in text and "Stall" not in text and "sm_120 has not been verified" in text
    with pytest.raises(UserError, match="not been verified"):
        patched(found.as_source(CHAIN, "cubin").machine_code, 120, first, first.control)


def test_edited_ptx_is_assembled():
    ptx = listing("matvec", CHAIN, "4x4", 86).as_source(CHAIN, "ptx")
    edited = replace(ptx, text=re.sub(r"fma\.rn\.f32(.*), %f\d+;", r"max.f32\1;", ptx.text, count=2))
    assert listing("matvec", edited, "4x4", 86).mix()["FFMA"] == 4
    broken = replace(ptx, text=ptx.text.replace("fma.rn", "fmx.rn", 1))
    assert (
        listing("matvec", broken, "4x4", 86).faults[0].line == broken.text.partition("fmx")[0].count("\n") + 1
    )


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("w.y;", "w.q;", 7, 'no member "q"'),
        ("lab.cuh", "absent.h", 2, "absent.h"),
        ("= rows\n", "= rowz\n", 1, "rowz"),
        ("__global__", "__device__", None, "no __global__ function"),
        ("[96]", "[96000]", None, "too much shared"),
    ],
)
def test_a_compile_error_is_at_its_line(old, new, line, cause):
    fault = listing("matvec", replace(CHAIN, text=CHAIN.text.replace(old, new)), "4x4", 90).faults[0]
    assert (fault.line, fault.fatal) == (line, True) and cause in fault.words


def test_a_cubin_that_is_cut_short_or_is_something_else_is_refused():
    whole = listing("matvec", CHAIN, "4x4", 90).as_source(CHAIN, "cubin")
    for data in (b"", b"<html>", whole.machine_code[:900], whole.machine_code[:-40]):
        assert "not a whole cubin" in listing("matvec", replace(whole, cubin=encoded(data)), "4x4").failure(
            ""
        )


def test_a_cap_on_registers_overrules_the_launch_bounds():
    free, capped = (build(TILES, 90, {"WHOLE": 1}, cap).cubin.usage[0] for cap in (None, 48))
    assert free.registers > 64 >= capped.registers and capped.spilled_bytes > free.spilled_bytes == 0
