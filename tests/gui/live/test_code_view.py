import inspect

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QApplication

from llamascope.core.backend.instructions import classify
from llamascope.core.lab import storage
from llamascope.core.lab.rows import LabResult
from llamascope.core.system import figures
from llamascope.core.system.errors import UserError
from llamascope.gui.live import code_machine
from llamascope.gui.live.code_source import Shares
from llamascope.gui.widgets.highlighting import Span
from llamascope.gui.widgets.listing import Line, Listing
from llamascope.kernels.cpu.simple.scalar import multiply_rows
from llamascope.kernels.lab.build import NO_TOOLS
from llamascope.kernels.lab.registry import with_lab
from llamascope.kernels.reference.forward import rms_norm
from llamascope.kernels.registry import REGISTRY
from support.lab import python


def shown(user, backend, stage=None):
    view = user.live.code_view
    user.live.show_code(stage, backend)
    user.wait(lambda: view.backend_id == backend and view.source.lines)
    return view


def in_view(listing):
    return "\n".join(listing.lines[index].text for index in listing.lines_in_view())


def new_code(view):
    return "\n".join(line.text for line in view.source.lines if line.marks and line.marks[0].text == "+")


def notes(view):
    return [note.text for line in view.source.notes.values() for note in line]


def test_it_follows_the_backend_with_its_real_source_its_gain_and_its_shares(user, stories):
    user.open(stories)
    view = shown(user, "cpu-naive")
    assert "Not measured" in view.gain.text() and not notes(view)
    user.click(view.back)
    assert view.backend_id == "numpy" and not view.back.isVisible()

    user.use("cpu-naive")
    user.until_ended(user.composer.start)
    user.wait(lambda: view.backend_id == "cpu-naive" and notes(view))
    view.refresh()
    assert new_code(view) == inspect.getsource(multiply_rows).rstrip()
    assert inspect.getsource(rms_norm) in view.source.text()
    old, new = (run.tally for run in user.live.history.runs())
    assert view.gain.text().startswith(f"{figures.number(new.tok_s / old.tok_s)}× the speed of numpy")
    spent = new.kernel_us()
    for stage in ("gate_up", "attention", "embed"):
        assert f"{stage} {figures.percent(spent[stage] / sum(spent.values()))}" in notes(view)

    user.window.open_model("shape:15M", run=False)
    user.wait(lambda: "Not measured" in view.gain.text() and not notes(view))


def test_a_fused_stage_has_no_share_of_its_own_and_names_the_kernels_that_do_it():
    shares = Shares({"norm+qkv": 10, "rope+attention": 20, "norm+gate_up+swiglu": 70})
    assert shares.total(["qkv", "gate_up", "down"]) == pytest.approx(0.8)
    assert shares.total(["norm"]) is None and shares.hosts(["norm"]) == ["qkv", "gate_up"]


def test_a_stage_opens_at_its_code_on_every_backend_even_one_that_cannot_run(user, stories):
    user.open(stories)
    for spec in REGISTRY.specs:
        view = shown(user, spec.id, "rope+attention")
        assert view.part.title.startswith("Attention") and spec.idea.title in view.title.text()
        assert "attend" in in_view(view.source)
        assert ("cannot run here" in view.gain.text()) == bool(spec.unavailable_reason())
    assert "decode(" in new_code(view) and "attend_part(" not in new_code(view)

    view = shown(user, "numpy", "embed")
    assert 'lap("embed")' in view.source.lines[max(view.source.tinted)].text
    view.show_stage("copy_in")
    assert "no stage" in view.key.text()
    view.show_backend("llama-bench")
    assert view.backend_id == "numpy"


def test_the_machine_code_and_the_lab_kernel_are_those_of_the_part_in_view(user, stories, monkeypatch):
    user.open(stories)
    view = shown(user, "cpu", "down")
    view.tabs.setCurrentIndex(1)
    user.wait(lambda: view.machine.code)
    assert list(view.machine.code.functions) == ["multiply_f32"]
    first = [view.machine.lines[index] for index in view.machine.lines_in_view()]
    assert any(line.bar and line.marks[1].text == "L" for line in first)
    products = [
        line for line in view.machine.lines[1:] if classify(line.text, view.machine.code.language).multiply
    ]
    assert {line.marks[0].text for line in products} == {"V"}

    def refuse(request, progress):
        raise UserError(NO_TOOLS)

    monkeypatch.setattr(code_machine, "machine_code", refuse)
    view.show_stage("norm")
    user.wait(lambda: view.machine.empty == NO_TOOLS and view.install.isVisible())
    shown(user, "cpu-naive", "attention")
    assert not view.machine.lines and "Choose “The matmul”" in view.machine.empty
    assert not view.install.isVisible()

    view.tabs.setCurrentIndex(0)
    view.parts.setFocus()
    user.qtbot.keyClick(view.parts, Qt.Key.Key_Down)
    assert "def rms_norm" in in_view(view.source)
    view.source.verticalScrollBar().triggerAction(
        view.source.verticalScrollBar().SliderAction.SliderToMinimum
    )
    assert view.part.title == "The matmul"
    with user.qtbot.waitSignal(view.lab_asked) as asked:
        user.click(view.lab)
    assert asked.args == ["matvec", "scalar"]


def test_a_kept_kernel_shows_the_text_that_was_kept(launch, stories):
    kernel = python("draft", "out[:] = weights @ x  # <b>mine</b>")
    storage.keep_backend(kernel, "mine", [LabResult("draft", "", 1.0, True)], [])
    user = launch(with_lab(REGISTRY))
    user.open(stories)
    view = shown(user, "mine")
    assert new_code(view).startswith(kernel.text.rstrip()) and "def forward" not in new_code(view)
    assert "def forward" in view.source.text()
    view.tabs.setCurrentIndex(1)
    user.wait(lambda: "no assembly of its own" in view.machine.empty)
    user.click(view.fold)
    assert not view.idea.isVisible()
    user.click(view.lab)
    user.wait(lambda: user.window.lab.bar.bench)
    assert user.window.lab.editor_pane.source.text == kernel.text


@pytest.mark.parametrize("text", ["word " * 60, "x" * 300])
def test_a_listing_wraps_a_long_line_and_copies_it_whole(qtbot, text):
    qtbot.addWidget(listing := Listing())
    listing.resize(300, 400)
    listing.show()
    listing.show_lines([Line([Span(text)]), Line([Span("next")])])
    with qtbot.waitSignal(listing.line_picked) as picked:
        qtbot.mouseClick(listing.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(20, 70))
    assert picked.args == [0]
    listing.copy.trigger()
    assert QApplication.clipboard().text() == f"{text}\nnext"
