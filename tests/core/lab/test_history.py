from dataclasses import replace

import pytest

from llamascope.core.lab import changes, history
from llamascope.core.lab.rows import LabResult, mean_speedup
from llamascope.core.lab.studies import open_study
from llamascope.core.lab.study_state import StudyState
from llamascope.core.results.store import Store
from llamascope.core.system.errors import Cancelled
from support.lab import lab_run


@pytest.fixture
def state():
    return StudyState(open_study("matvec"))


def store_run(state, source, us, sizes=("4x4",)):
    """Stores a run that is cancelled after its first row."""

    def rows():
        yield LabResult(source.name, sizes[0], us, True)
        raise Cancelled

    with pytest.raises(Cancelled):
        list(history.recorded(rows(), lab_run([source], [], sizes), state.study, Store(), pytest.fail))
    state.take_stored(history.load(Store(), "matvec", {}))


def shown(state):
    return [(row.variant, row.us) for row in state.rows()]


def test_earlier_edits_stay_beside_the_latest_while_the_sizes_are_the_same(state):
    draft = state.edit(state.study.variant("scalar"), "one")
    state.chosen = draft.name
    for text, us in (("one", 9.0), ("two", 3.0), ("one", 8.0), ("three", 1.0)):
        store_run(state, draft := state.edit(draft, text), us)
    assert shown(state) == [("my-scalar", 1), ("my-scalar (run 3)", 8), ("my-scalar (run 2)", 3)]
    assert [one.source.text for one in state.earlier(draft)] == ["one", "two", state.sources["scalar"].text]

    state.edit(draft, "two")
    assert shown(state) == [("my-scalar", 3), ("my-scalar (run 4)", 1), ("my-scalar (run 3)", 8)]

    store_run(state, draft := state.edit(draft, "three"), 5.0, ["8x8"])
    assert shown(state) == [("my-scalar", 5)]
    Store().delete([5, 3])
    state.take_stored(history.load(Store(), "matvec", {}))
    assert shown(state) == [("my-scalar", 1), ("my-scalar (run 2)", 3), ("my-scalar (run 1)", 9)]
    state.delete(draft.name)
    assert shown(state) == []


def test_going_back_keeps_an_edit_that_no_run_has(state):
    first = state.edit(state.study.variant("scalar"), "one")
    store_run(state, first, 1.0)
    restored, spare = state.go_back(state.edit(first, "two"), first)
    assert (restored, spare.text, state.verdict(restored)) == (first, "two", True)
    restored, spare = state.go_back(restored, state.study.variant("scalar"))
    assert (restored.name, restored.built_in, spare) == ("my-scalar", False, None)


def test_a_run_that_the_store_refused_stays_in_view(state):
    state.begin(lab_run([state.study.variant("blas")], [LabResult("blas", "4x4", 2.0, True)]))
    state.take_stored([])
    assert shown(state) == [("blas", 2)]


def test_the_mean_speedup_is_geometric_and_over_what_both_ran():
    before = [LabResult("k", size, us) for size, us in (("a", 8.0), ("b", 2.0), ("c", 5.0))]
    after = [LabResult("k", size, us) for size, us in (("a", 1.0), ("b", 1.0), ("c", None))]
    assert mean_speedup(after, before) == pytest.approx(4)
    assert mean_speedup(after, [replace(row, hardware="another") for row in before]) is None


def test_a_diff_of_machine_code_ignores_renumbering_but_not_wider_registers():
    before = [".LBB0_1:", "vaddps %xmm1, %xmm2, %xmm2", "addq $4, %rax", "jne .LBB0_1"]
    after = [".LBB0_7:", "vaddps %xmm3, %xmm0, %xmm0", "addq $4, %r9", "jne .LBB0_7"]
    assert changes.machine_changes(before, after) == []
    after[1] = after[1].replace("xmm", "ymm")
    assert changes.machine_changes(before, after) == [(" ", 0), ("-", 1), ("+", 1), (" ", 2), (" ", 3)]
