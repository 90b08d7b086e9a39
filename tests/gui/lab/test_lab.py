"""The Lab page, worked as a user would, on kernels that run on the processor and CUDA that only compiles."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QInputDialog

from llamascope.core.engine import events
from llamascope.core.lab import storage
from llamascope.core.lab.rows import LabResult
from llamascope.core.lab.sources import read_source
from llamascope.core.lab.studies import open_study
from llamascope.gui.bridge import Measuring
from llamascope.kernels.lab.registry import with_lab
from llamascope.kernels.registry import REGISTRY
from support.data import oracle
from support.lab import GOOD, python


@pytest.fixture
def user(launch):
    return at_the_lab(launch)


def at_the_lab(launch):
    user = launch(with_lab(REGISTRY))
    if user.window.welcome.isVisible():  # A second launch is there already.
        user.click(user.window.welcome.lab)
    user.lab, user.editor_pane = user.window.lab, user.window.lab.editor_pane
    user.wait(lambda: user.lab.bar.bench)
    user.lab.bar.sweep.setCurrentText("odd")
    user.lab.bar.sweep.activated.emit(0)
    return user


def pick(user, name):
    user.editor_pane.list.setCurrentRow(list(user.editor_pane.study_state.sources).index(name))
    user.wait(lambda: user.editor_pane.source.name == name)


def turn_to(views, words):
    views.tabs.setCurrentIndex(list(map(views.tabs.tabText, range(views.tabs.count()))).index(words))


def run(user, button):
    before = user.heard.count(Measuring(None))
    user.wait(button.isEnabled)
    user.click(button)
    user.wait(lambda: user.heard.count(Measuring(None)) > before and button.isEnabled())


def type_after(user, place, text):
    editor = user.editor_pane.editor
    editor.moveCursor(QTextCursor.MoveOperation.Start)
    assert editor.find(place)
    editor.moveCursor(QTextCursor.MoveOperation.EndOfBlock)
    user.qtbot.keyClicks(editor, text)


def test_an_edit_is_run_fails_is_mended_and_then_writes_the_story(
    user, launch, stories, tmp_path, monkeypatch
):
    lab, editor_pane = user.lab, user.editor_pane
    pick(user, "blas")
    type_after(user, "out=out)", "; out[0] += oops")
    assert editor_pane.source.name == "my-blas" and "oops" not in open_study("matvec").variant("blas").text
    run(user, editor_pane.run)
    assert editor_pane.faults.text().startswith("Line 6: NameError") and not editor_pane.use.isEnabled()

    for _ in "oops":
        user.qtbot.keyClick(editor_pane.editor, Qt.Key.Key_Backspace)
    user.qtbot.keyClicks(editor_pane.editor, "0")
    run(user, editor_pane.run)
    rows = [row for row in lab.results.table.items if row.variant == "my-blas"]
    assert [(row.correct, row.peer) for row in rows] == [
        (True, "blas")
    ] * 6 and not editor_pane.faults.isVisible()
    user.wait(lambda: [key.text for key in lab.views.variants.legend.keys] == ["blas", "my-blas", "limit"])
    exported = [row for row in user.exported_rows(tmp_path / "lab.csv") if row["metric"] == "us"]
    assert [float(row["value"]) for row in exported if row["kernel"] == "my-blas"] == [row.us for row in rows]

    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("mine", True))
    user.click(editor_pane.use)
    user.qtbot.keyClicks(editor_pane.editor, " # unsaved")
    user.wait(lambda: "mine" in user.window.controls.buttons and not editor_pane.use.isEnabled())
    user.window.close()

    again = at_the_lab(launch)
    assert "+= 0 # unsaved" in again.editor_pane.study_state.sources["my-blas"].text
    again.window.turn_to(again.live)
    again.open(stories)
    told = again.live.text_view.toPlainText()
    again.use("mine")
    again.until_ended(again.composer.start)
    assert again.live.text_view.toPlainText() == told and not again.all(events.Problem)
    again.window.controls.buttons["mine"].actions()[0].trigger()
    again.wait(lambda: not again.window.controls.buttons["mine"].isVisible())
    assert not storage.backends() and not again.all(events.Problem)


def test_a_kernel_that_crashes_in_mid_story_hands_it_to_another(launch, stories):
    body = "out[:] = weights @ x; next(calls) == 400 and os.abort()"
    crashing = python("k", body, "import os; calls = iter(range(9999))")
    storage.keep_backend(crashing, "mine", [LabResult("k", "", 1.0, True)], [])
    user = launch(with_lab(REGISTRY))
    user.open(stories)
    told = user.live.text_view.toPlainText()
    user.use("mine")
    user.until_ended(user.composer.start)
    assert "mine failed" in user.problem() and "goes on with numpy" in user.problem()
    assert user.live.text_view.toPlainText() == told


def test_cuda_is_listed_linked_patched_and_marked_where_it_is_wrong(user, tmp_path):
    oracle("cupy")
    editor_pane, views = user.editor_pane, user.lab.views
    views.architecture.setCurrentText("sm_86")
    views.architecture.activated.emit(0)
    pick(user, "thread-a-row")
    turn_to(views, "SASS")
    user.wait(lambda: views.listing.architecture == 86 and views.sass.table.items)
    editor_pane.editor.find("out[row] = sum")
    (store,) = (one for one in views.sass.table.selected() if one.opcode.startswith("STG"))
    assert any("st.global" in views.listing.ptx.split("\n")[line - 1] for line in views.ptx.linked)
    views.sass.table.setCurrentIndex(views.sass.table.model().index(views.sass.table.items.index(store), 0))
    assert list(editor_pane.editor.linked) == [editor_pane.editor.line]

    views.sass.stall.setValue(9)
    user.click(views.sass.patch)
    user.wait(lambda: editor_pane.source.filename == "thread-a-row-patched.cubin")
    assert [one.control.stall for one in views.sass.table.items if one.offset == store.offset] == [9]
    user.will_save(tmp_path / "out.cubin")
    user.click(views.save_cubin)
    assert read_source(tmp_path / "out.cubin").digest == editor_pane.source.digest

    pick(user, "thread-a-row")
    type_after(user, "float sum = 0;", " nonsense")
    user.wait(lambda: editor_pane.editor.faults)
    assert (
        editor_pane.editor.faults[0].line == editor_pane.editor.line
        and "nonsense" in editor_pane.faults.text()
    )


def test_the_users_own_study_and_kernel_are_opened_and_a_bad_one_is_explained(user, tmp_path):
    (study := tmp_path / "my own.py").write_text(
        'DIMENSIONS = "n"\nSWEEPS = {"one": [8]}\n'
        "def inputs(rng, n): return rng.random((n, n)), rng.random(n)\n"
        "def reference(a, x): return a @ x\ndef flops(a, x): return 1\n"
    )
    (kernel := tmp_path / "k.py").write_text(GOOD)
    user.lab.bar.open_study(str(kernel))
    assert "is not a study" in user.problem() and user.lab.bar.study.currentText() == "matvec"
    user.lab.bar.open_study(str(study))
    user.will_pick(kernel)
    user.click(user.editor_pane.open)
    run(user, user.lab.bar.run_all)
    user.wait(lambda: [(row.variant, row.correct) for row in user.lab.results.table.items] == [("k", True)])
    study.write_text(study.read_text().replace("a @ x", "-a @ x"))
    run(user, user.editor_pane.run)
    user.wait(lambda: "8 of 8 outputs are wrong" in user.editor_pane.faults.text())


def test_a_search_and_a_register_sweep_are_charted_from_their_rows(user):
    study_state, views = user.editor_pane.study_state, user.lab.views
    for tile, us in ((8, 30.0), (16, 12.0), (32, None)):
        study_state.note("tune", LabResult("k", "4×4", us, us is not None, parameters={"TILE": tile}))
    turn_to(views, "Tuning")
    user.wait(lambda: views.search.note.text() == "Best: TILE=16, 12.0 µs. 1 failed.")
    for cap, spilled in ((32, 96), (64, 0)):
        facts = {"max_registers": cap, "registers": cap, "spilled_bytes": spilled, "occupancy": 16 / cap}
        study_state.note("registers", LabResult("k", "4×4", 5.0, True, **facts))
    turn_to(views, "Registers")
    user.wait(lambda: all(chart.prepared and chart.plot.isVisible() for chart in user.lab.charts))
    drawn = [[row.value for row in chart.rows()] for chart in user.lab.charts]
    assert drawn == [[32, 64], [96, 0], [50, 25], [5, 5]]
