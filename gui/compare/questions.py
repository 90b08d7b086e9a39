"""The questions that Compare opens with. A click on one runs the sweep that answers it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QPushButton, QSizePolicy, QWidget

from ...core.bench.experiments import EXPERIMENTS
from ...core.bench.survey import Survey
from ...core.bench.sweep import Sweep
from ...core.formats.shapes import PREFIX
from ..language import tr
from ..widgets import files
from ..widgets.basics import Elided, as_tooltip, column, label, row
from .planner import Planner

REPORT = "classic"  # the experiment that makes a whole report
_STAND_IN = PREFIX + "135M"  # while no model is open, so that no question starts a download


def _names(models: Sequence[str]) -> str:
    if all(model.startswith(PREFIX) for model in models):
        return tr("{sizes}, random weights", sizes=", ".join(model.removeprefix(PREFIX) for model in models))
    return ", ".join(map(files.model_name, models))


class Question(QPushButton):
    """A button the size of a card: the question, what is measured to answer it, and what that costs."""

    def __init__(self, question: str) -> None:
        super().__init__(autoDefault=False)
        self.subject, self.cost = Elided("small"), label("", "small")
        action = label(tr("Measure ›"), "title")
        action.setStyleSheet("QLabel:enabled { color: palette(link); }")
        layout = column(
            label(question, "title", wrap=True), self.subject, row(self.cost, None, action), spacing=2
        )
        layout.setContentsMargins(11, 9, 11, 9)
        self.setLayout(layout)
        self._layout = layout
        self.setAccessibleName(question)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)

    def sizeHint(self) -> QSize:
        return self._layout.sizeHint()

    def minimumSizeHint(self) -> QSize:
        return self._layout.minimumSize()


class Questions(QWidget):
    asked = Signal(object, str)  # a `Sweep`, and the name of its run

    def __init__(self, planner: Planner, added_models: Callable[[], Sequence[str]]) -> None:
        """`added_models` gives those that the user has ticked for a custom sweep."""
        super().__init__()
        self._planner, self._added_models = planner, added_models
        self._waiting: str | None = None  # asked before the machine had answered
        self.buttons = {name: Question(one.question) for name, one in EXPERIMENTS.items()}
        single = [one for name, one in self.buttons.items() if name != REPORT]
        report = column(label(tr("Or make a whole report"), "muted"), self.buttons[REPORT], spacing=5)
        report.setContentsMargins(0, 6, 0, 0)
        self.setLayout(column(*single, report, None, spacing=6))
        for name, one in self.buttons.items():
            one.clicked.connect(partial(self.ask, name))
        planner.changed.connect(self._update)

    def showEvent(self, event: QShowEvent) -> None:
        self._update()

    def ask(self, name: str) -> None:
        """Run the experiment called `name`, as soon as the machine has said what it can run."""
        if machine := self._planner.machine:
            self.asked.emit(self._sweep(name, machine), EXPERIMENTS[name].title)
        else:
            self._waiting = name
            self._planner.survey_once()

    def _sweep(self, name: str, machine: Survey) -> Sweep:
        """On the experiment's own models, or else the open one, unless that is a file the host lacks."""
        planner, experiment = self._planner, EXPERIMENTS[name]
        model = planner.open_model or _STAND_IN
        if planner.host and Path(model).is_absolute():
            model = next((one for one in self._added_models() if one != model), _STAND_IN)
        listing = None if experiment.models else planner.listings.get(model)
        return experiment.sweep(experiment.models or [model], machine, listing and listing.max_context)

    def _update(self) -> None:
        planner, machine = self._planner, self._planner.machine
        if self._waiting and not planner.surveying:
            name, self._waiting = self._waiting, None
            if machine:
                self.ask(name)
        if not self.isVisible():
            return
        for name, one in self.buttons.items():
            one.setEnabled(machine is not None and not planner.busy)
            if machine is None:
                one.cost.setText("")
                continue
            sweep = self._sweep(name, machine)
            planner.look_up(sweep.models)
            one.subject.setText(_names(sweep.models))
            one.cost.setText(planner.cost(sweep, machine))
            tip = tr(
                "A click measures it. The same in a terminal:\n{command}", command=sweep.command(planner.host)
            )
            one.setToolTip(as_tooltip(tr("Wait for the measurement, or cancel it.") if planner.busy else tip))
