"""The Lab page, worked as a user would, on kernels that run on the processor and CUDA that only compiles."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QInputDialog

from llamascope.core.engine import events
from llamascope.core.lab import experiment, install, storage
from llamascope.core.lab.listing import CodeListing, Fault
from llamascope.core.lab.rows import LabResult
from llamascope.core.lab.sources import read_source
from llamascope.core.lab.studies import open_study
from llamascope.gui.bridge import Measuring
from llamascope.kernels.lab.registry import with_lab
from llamascope.kernels.registry import REGISTRY
from support.data import oracle
from support.lab import GOOD, lab_run, python

pytestmark = pytest.mark.usefixtures("two_small_sizes")


@pytest.fixture
def user(launch):
    return at_the_lab(launch)


def at_the_lab(launch):
    user = launch(with_lab(REGISTRY))
    if user.window.welcome.isVisible():  # A second launch is there already.
        user.click(user.window.welcome.lab)
    user.lab, user.editor_pane = user.window.lab, user.window.lab.editor_pane
    user.wait(lambda: user.lab.bar.bench)
    return user


def pick(user, name):
    user.editor_pane.kernels.setCurrentIndex(index := user.editor_pane.kernels.findData(name))
    user.editor_pane.kernels.activated.emit(index)
    user.wait(lambda: user.editor_pane.source.name == name)


def turn_to(views, words):
    views.tabs.setCurrentIndex(list(map(views.tabs.tabText, range(views.tabs.count()))).index(words))


def run(user, button):
    before = user.heard.count(Measuring(None))
    user.wait(button.isEnabled)
    user.click(button)
    user.wait(lambda: user.heard.count(Measuring(None)) > before and button.isEnabled())


def marked(views, mark):
    return [line.text for line in views.changes.listing.lines if line.marks and line.marks[0].text == mark]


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
    ] * 2 and not editor_pane.faults.isVisible()
    drawn = ["blas", "tuned", "tuned-threads", "my-blas", "limit"]
    user.wait(lambda: [key.text for key in lab.views.variants.legend.keys] == drawn)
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

    targets = {one.text.split()[-1] for one in views.sass.table.items if one.opcode == "BRA"}
    assert targets and {f"{name}:" for name in targets} <= {
        views.sass.table.columns.texts(one)[0] for one in views.sass.table.items
    }

    views.sass.stall.setValue(9)
    user.click(views.sass.patch)
    user.wait(lambda: editor_pane.source.filename == "thread-a-row-patched.cubin")
    assert [one.control.stall for one in views.sass.table.items if one.offset == store.offset] == [9]
    user.will_save(tmp_path / "out.cubin")
    user.click(views.save_cubin)
    assert read_source(tmp_path / "out.cubin").digest == editor_pane.source.digest
    turn_to(views, "Changes")
    views.changes.kind.setCurrentIndex(1)
    user.wait(lambda: marked(views, "+"))
    (added,) = marked(views, "+")
    assert "STG" in added and "stall 9" in added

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
    pick(user, "float4")
    study_state.begin(search := lab_run([], [], mode="tune"))
    for tile, us in ((8, 30.0), (16, 12.0), (32, None)):
        study_state.note(search.uid, LabResult("k", "4×4", us, us is not None, parameters={"TILE": tile}))
    turn_to(views, "Tuning")
    user.wait(lambda: views.search.note.text() == "Best: TILE=16, 12.0 µs. 1 failed.")
    study_state.begin(sweep := lab_run([], [], mode="registers"))
    for cap, spilled in ((32, 96), (64, 0)):
        facts = {"max_registers": cap, "registers": cap, "spilled_bytes": spilled, "occupancy": 16 / cap}
        study_state.note(sweep.uid, LabResult("k", "4×4", 5.0, True, **facts))
    turn_to(views, "Registers")
    user.wait(lambda: all(chart.prepared and chart.plot.isVisible() for chart in user.lab.charts))
    drawn = [[row.value for row in chart.rows()] for chart in user.lab.charts]
    assert drawn == [[32, 64], [96, 0], [50, 25], [5, 5]]


def test_each_run_of_an_edit_is_kept_compared_and_can_be_gone_back_to_after_a_restart(
    user, launch, monkeypatch
):
    monkeypatch.setattr(experiment, "variants_for", lambda study, _: [])  # no peers
    editor_pane = user.editor_pane
    type_after(user, "out[row] = total", "  # first")
    run(user, editor_pane.run)
    editor_pane.editor.moveCursor(QTextCursor.MoveOperation.Start)
    editor_pane.editor.find("cache=True")
    user.qtbot.keyClicks(editor_pane.editor, "fastmath=True")
    run(user, editor_pane.run)
    measured = user.editor_pane.study_state.rows()
    user.window.close()

    user = at_the_lab(launch)
    views, table = user.lab.views, user.lab.results.table
    pick(user, "my-scalar")
    user.wait(lambda: "as fast as my-scalar (run 1)" in views.variants.note.text())
    assert {"my-scalar", "my-scalar (run 1)"} <= {key.text for key in views.variants.legend.keys}
    assert [row.us for row in table.items] == [row.us for row in measured]
    assert table.items[table.indexAt(table.viewport().rect().topLeft()).row()].variant == "my-scalar"
    user.wait(lambda: user.editor_pane.vectorised.text().startswith("Vectorised"))
    turn_to(views, "Assembly")
    assert views.assembly.verdict.text().startswith("Vectorised")

    turn_to(views, "Changes")
    user.wait(lambda: marked(views, "+") == ["@numba.njit(fastmath=True)"])
    assert marked(views, "-") == ["@numba.njit(cache=True)"]
    views.changes.kind.setCurrentIndex(1)
    user.wait(lambda: "instructions" in views.changes.finding.text())
    assert len(marked(views, "+")) > len(marked(views, "-"))
    user.click(views.changes.go_back)
    text = user.editor_pane.editor.text()
    assert "# first" in text and "fastmath" not in text and storage.drafts("matvec")[0].text == text
    assert not user.all(events.Problem)


def test_the_editor_finds_indents_and_comments(user):
    editor, find, keys = user.editor_pane.editor, user.editor_pane.find_bar, user.qtbot
    control, shift = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier
    user.window.activateWindow()
    editor.setFocus()
    user.wait(editor.hasFocus)
    editor.selectAll()
    keys.keyClicks(editor, "if a:")
    keys.keyClick(editor, Qt.Key.Key_Return)
    keys.keyClicks(editor, "b = a + A")
    assert editor.text() == (plain := "if a:\n    b = a + A")
    keys.keyClick(editor, Qt.Key.Key_Slash, control)
    assert editor.text() == "if a:\n    # b = a + A"
    editor.undo()
    editor.selectAll()
    keys.keyClick(editor, Qt.Key.Key_Tab)
    keys.keyClick(editor, Qt.Key.Key_Slash, control)
    assert editor.text() == "    # if a:\n    #     b = a + A"
    keys.keyClick(editor, Qt.Key.Key_Slash, control)
    keys.keyClick(editor, Qt.Key.Key_Backtab, shift)
    assert editor.text() == user.editor_pane.source.text == plain

    keys.keyClick(editor, Qt.Key.Key_F, control)
    keys.keyClicks(find.words, "a")
    assert find.isVisible() and (find.count.text(), editor.line) == ("1 of 3", 1)
    keys.keyClick(find.words, Qt.Key.Key_Return, shift)
    assert (find.count.text(), editor.textCursor().selectedText()) == ("3 of 3", "A")
    keys.keyClicks(find.words, "x")
    assert find.count.text() == "Not found"
    keys.keyClick(find.words, Qt.Key.Key_Escape)
    assert not find.isVisible() and editor.hasFocus()
    type_after(user, "b = a", " +")
    user.wait(lambda: [fault.line for fault in editor.faults] == [2])


def test_a_kernel_that_is_asked_for_stays_and_has_room_and_a_missing_compiler_is_installed(
    launch, monkeypatch
):
    installed = []

    def inspect(*_):
        missing = CodeListing(90, [Fault(None, "No compiler.")], tools_missing=True)
        return CodeListing(90, ptx=".version 8.0") if installed else missing

    monkeypatch.setattr(experiment, "inspect", inspect)
    monkeypatch.setattr(install, "install_tools", lambda extra, progress: installed.append(extra))
    user = launch()
    lab, editor_pane = user.window.lab, user.window.lab.editor_pane
    user.window.turn_to(lab)
    lab.show_kernel("layernorm", "shaped")
    user.wait(editor_pane.install.isVisible)
    assert lab.bar.study.currentText() == "layernorm" and user.window.width() == 1280
    assert lab.views.tabs.width() >= lab.views.tabs.sizeHint().width()
    assert editor_pane.editor.document().lineCount() == editor_pane.editor.blockCount()  # None wraps.
    user.click(editor_pane.install)
    user.wait(lambda: lab.views.listing.ptx and not editor_pane.install.isVisible())
    assert len(installed) == 1 and editor_pane.source.filename == "shaped.cu"
