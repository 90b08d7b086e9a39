"""The Tour tab: each backend's idea as its turn comes, and then what it gained."""

from functools import partial

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QScrollArea, QWidget

from ...core.backend.spec import BackendSpec
from .. import theme
from ..language import tr
from ..widgets.basics import Elided, button, column, holding, label, row, tab_through
from .tour_log import BASELINE, Step, TourLog


class StepView(QWidget):
    def __init__(self, spec: BackendSpec) -> None:
        super().__init__()
        self.spec = spec
        self.title, name = label(spec.idea.title, "title"), Elided("small")
        name.setText(spec.id)
        self.code = button(tr("See its code"), "quiet")
        self.why, self.result = label(spec.idea.why, "muted", wrap=True), Elided()
        self.setback = label("", "muted", wrap=True)
        layout = column(row(self.title, name, self.code), self.why, self.result, self.setback, spacing=2)
        layout.setContentsMargins(14, 0, 2, 2)
        self.setLayout(layout)

    def show_progress(self, step: Step | None, reached: bool, running: bool) -> None:
        """A step that is still to come shows only its title."""
        self.setEnabled(reached)
        if step is None:
            result = tr("Loading…") if running else tr("It could not run, so it was left out.")
        elif running:
            result = tr("Running: {verdict}", verdict=step.verdict())
        elif step.spec.id == BASELINE:
            result = tr("{verdict}: the baseline", verdict=step.verdict())
        else:
            result = step.verdict()
        self.result.setText(result)
        self.setback.setText(step.setback() if step and not running else "")
        self.setback.setVisible(bool(self.setback.text()))
        for part in (self.why, self.result, self.code):
            part.setVisible(reached)

    def paintEvent(self, event: QPaintEvent) -> None:
        colours = theme.current()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colours.backend(self.spec.id) if self.isEnabled() else colours.border))
            painter.drawRoundedRect(2, 1, 4, self.height() - 2, 2, 2)


class TourView(QWidget):
    code_asked = Signal(str)  # a backend's id

    def __init__(self, log: TourLog) -> None:
        super().__init__()
        self._log, self._drawn = log, -1
        self.steps: dict[str, StepView] = {}
        self.status = label("", "muted", wrap=True)
        self.status.setContentsMargins(2, 2, 0, 0)
        self._list = column(spacing=12)
        self._scroll = QScrollArea(widgetResizable=True)
        self._scroll.setFrameShape(QFrame.Shape.NoFrame)
        self._scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._scroll.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._scroll.setWidget(content := holding(column(self._list, None, spacing=0)))
        content.setAutoFillBackground(False)
        self._scroll.viewport().setAutoFillBackground(False)
        self.setLayout(column(self.status, self._scroll, spacing=10))
        self._followed: StepView | None = None

    def refresh(self) -> None:
        log = self._log
        if self._drawn == log.revision:
            return
        self._drawn = log.revision
        self._list_steps([*log.visited, *(log.ahead if log.touring else ())])
        measured = {step.spec.id: step for step in log.steps()}
        running = self.steps.get(log.visited[-1]) if log.touring and log.visited else None
        for backend, view in self.steps.items():
            view.show_progress(measured.get(backend), backend in log.visited, view is running)
        if running and running is not self._followed:
            self._followed = running
            QTimer.singleShot(50, running, partial(self._scroll.ensureWidgetVisible, running, 0, 60))
        elif not log.touring:
            self._scroll.verticalScrollBar().setValue(0)
        self.status.setText(self._status())

    def _list_steps(self, backends: list[str]) -> None:
        specs = [spec for backend in backends if (spec := self._log.spec(backend))]
        if [spec.id for spec in specs] == list(self.steps):
            return
        for view in self.steps.values():
            view.hide()
            view.deleteLater()
        self.steps = {spec.id: StepView(spec) for spec in specs}
        for backend, view in self.steps.items():
            view.code.clicked.connect(partial(self._ask_code, backend))
            self._list.addWidget(view)
        tab_through(self._scroll, [view.code for view in self.steps.values()])

    def _ask_code(self, backend: str) -> None:
        self.code_asked.emit(backend)

    def _status(self) -> str:
        log = self._log
        if not log.touring:
            return tr("Your text is as you left it. Text and Code bring back the live charts.")
        if not log.visited:
            return tr("The tour starts when the model is open.")
        return tr(
            "Step {number} of {count}. Each backend writes from the same prompt, and adds one idea.",
            number=len(log.visited),
            count=len(log.visited) + len(log.ahead),
        )
