"""The lab on a real GPU: every variant, the harness's guards, patched cubins and generation."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.protocols import Request
from llamascope.core.backend.validation import kernel_fault
from llamascope.core.lab import storage
from llamascope.core.lab.listing import patched, unverified
from llamascope.core.lab.sources import Source, encoded
from llamascope.core.lab.studies import BUILT_IN, open_study
from llamascope.core.system.progress import quiet
from llamascope.core.worker.supervisor import Notice
from llamascope.kernels.cuda.runtime import driver
from llamascope.kernels.lab import counters
from llamascope.kernels.lab.registry import with_lab
from llamascope.kernels.registry import REGISTRY
from support.lab import here, in_child, listing
from support.networks import NETWORKS

pytestmark = pytest.mark.skipif(bool(driver.unavailable_reason()), reason=driver.unavailable_reason() or "")

NAIVE = open_study("matvec").variant("thread-a-row")
STORE = "out[row] = sum;"


def edited(name, store):
    assert STORE in NAIVE.text
    return Source(name, "cu", NAIVE.text.replace(STORE, store))


def dawdling(seconds):
    """It ends by itself."""
    clock = 'asm volatile("mov.u64 %0, %%globaltimer;" : "=l"({}));'
    wait = f"do {{ {clock.format('now')} }} while (now - start < {seconds}000000000ull);"
    return edited("slow", f"unsigned long long start, now; {clock.format('start')} {wait} {STORE}")


def test_an_illegal_address_and_a_time_out_end_only_their_own_kernel():
    wild = edited("wild", "out[row + (1ull << 40)] = sum;")
    rows = in_child("matvec", [wild, dawdling(4), "float4"], ["64x64", "96x64"], timeout_s=2)
    assert [(row.variant, row.correct) for row in rows] == [
        ("wild", False),
        ("slow", False),
        ("float4", True),
        ("float4", True),
    ]
    assert "illegal" in rows[0].error.lower() and "timed out" in rows[1].error


@pytest.mark.parametrize(("study", "name"), [("matvec", "int8"), ("matvec", "warp-a-row")])
def test_a_kernel_that_passed_generates(study, name):
    source, weights = open_study(study).variant(name), NETWORKS["qk-norm"]
    storage.keep_backend(source, "mine", here(study, [source], ["64x64"]), [])
    registry = with_lab(REGISTRY)
    if name == "int8":
        assert kernel_fault(registry, BackendOptions("mine"), weights, quiet) is None
        return
    stories = []
    for spec in map(registry.spec, ("numpy", "mine")):
        with contextlib.closing(spec.load(weights, BackendOptions(spec.id), 16, quiet)) as backend:
            chunks = list(backend.generate(Request(1, np.zeros(8, np.float32))))
            assert backend.measure_read_gb_s(0.01) > 1 and backend.export_state().length == 8
        stories.append([int(chunk.tokens[0]) for chunk in chunks])
    assert stories[0] == stories[1]
    assert any(chunk.kernel_ns.get("gate_up") for chunk in chunks)


@pytest.mark.parametrize("kind", ["py", "cu"])
@pytest.mark.parametrize("study", BUILT_IN)
def test_every_variant_is_right_at_awkward_sizes(study, kind):
    sources = [source for source in open_study(study).variants if source.kind == kind]
    rows = here(study, sources, "odd")
    assert not [(row.variant, row.size, row.error) for row in rows if row.correct is False]
    optional = {source.name for source in sources if source.launch_spec.word("needs")}
    assert {row.variant for row in rows if row.us} | optional == {source.name for source in sources}
    if kind == "cu":
        assert all(row.registers and 0 < row.occupancy <= 1 for row in rows if row.us)


def test_the_check_fails_what_it_should():
    faults = {
        "past the end": f"{STORE} if (row == 0) out[rows] = 0;",
        "never written": f"if (row != 5) {STORE}",
        "NaN": "out[row] = row == 5 ? sqrtf(-1 - sum * sum) : sum;",
        "wrong": "out[row] = sum * 1.001f;",
        "expected a": "out[row] = sum",
    }
    sources = [edited(f"k{number}", store) for number, store in enumerate(faults.values())]
    mistyped = Source("mistyped", "cu", NAIVE.text.replace("int rows", "size_t rows"))
    for row, words in zip(
        here("matvec", [*sources, mistyped], ["70x64"]), [*faults, "do not fit"], strict=True
    ):
        assert (row.correct, row.us) == (False, None) and words in row.error


def test_edited_ptx_and_a_patched_cubin_go_through_the_same_check():
    found = listing("matvec", NAIVE, "128x2048")
    if reason := unverified(found.architecture):
        pytest.skip(reason)
    ptx, cubin = (found.as_source(NAIVE, kind) for kind in ("ptx", "cubin"))
    biased = replace(ptx, text=ptx.text.replace("0f00000000", "0f3F800000"))
    code = cubin.machine_code
    for one in found.instructions:
        if one.opcode == "FFMA" or one.opcode.startswith("LDG"):
            code = patched(
                code, found.architecture, one, one.control._replace(stall=15, yields=True, reuse=0)
            )
    stalled = replace(cubin, cubin=encoded(code))
    rows = here("matvec", [ptx, biased, cubin, stalled], ["1x2048"])
    assert [row.correct for row in rows] == [True, False, True, True]
    assert rows[3].us > 1.1 * rows[2].us


def test_the_tuned_winner_is_what_later_runs_use():
    searched = in_child("matvec", ["warp-a-row"], ["2048x512"], mode="tune")
    assert sorted(row.parameters["WARPS"] for row in searched if row.correct) == [1, 2, 4, 8, 16]
    (later,) = here("matvec", ["warp-a-row"], ["2048x512"])
    assert later.parameters == min(searched, key=lambda row: row.us).parameters


def test_a_cap_on_registers_trades_spills_for_occupancy():
    rows = here("sgemm", ["double-buffer"], ["128x128x128"], mode="registers")
    assert all(row.correct and row.registers <= row.max_registers for row in rows)
    assert rows[0].spilled_bytes > rows[-1].spilled_bytes == 0 and rows[0].occupancy > rows[-1].occupancy


def test_ncu_agrees_with_the_calculated_efficiency_or_says_why_not():
    if not counters.program():
        pytest.skip("ncu is not installed")
    *before, last = in_child("matvec", ["warp-a-row"], ["256x1024"], counters=True)
    assert (before[0].efficiency_from, before[0].load_efficiency) == ("calculated", 1)
    if isinstance(last, Notice):
        pytest.skip(last.words)
    assert last.efficiency_from == "ncu"
    assert (last.load_efficiency, last.store_efficiency) == pytest.approx((1, 0.125), abs=0.01)
