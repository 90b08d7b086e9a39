"""The Live page: the generated text on the left, and on the right what it costs."""

import time
from collections.abc import Callable

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QApplication

from ...core.backend.options import BackendOptions
from ...core.engine import events
from ...core.results.records import Record
from ...core.system import figures
from ...core.system.settings import Settings
from ..bridge import Bridge, Measuring
from ..language import QT_TR_NOOP, tr
from ..widgets.basics import Card, Elided, Splitter, button, column, holding, label, row
from .composer import Composer
from .history import History
from .kernel_chart import KernelChart
from .size_chart import SizeChart
from .speed_chart import SpeedChart
from .text_view import TextView
from .tiles import Tiles
from .transcript import Transcript
from .utilisation_chart import UtilisationChart

_TOO_QUICK_S = 1.0
_TEXT_PERIOD_S, _TILE_PERIOD_S = 0.09, 0.3
_FLOOD = 200  # characters in a frame: more than anyone reads, so the text is drawn less often
_FLOOD_PERIOD_S = 0.2
_ENDINGS = {
    "length": QT_TR_NOOP("reached the length"),
    "eos": QT_TR_NOOP("the model ended it"),
    "context": QT_TR_NOOP("the context is full"),
    "stop": QT_TR_NOOP("stopped"),
    "tour": QT_TR_NOOP("the tour is over"),
}


class LivePage(Splitter):
    token_picked = Signal(object)  # its serial
    name, heading, manual = "live", QT_TR_NOOP("Live"), "window.md"

    def __init__(
        self, bridge: Bridge, settings: Settings, setups: Callable[[], list[BackendOptions]]
    ) -> None:
        super().__init__("live.story")
        self._bridge = bridge
        self.history, self.transcript = History(), Transcript()
        self.text_view, self.tiles = TextView(self.transcript), Tiles(self.history)
        self.composer = Composer(bridge, settings)
        self.main = self.composer.run
        self.progress, self.hint = Elided("small"), label("", "small", wrap=True)
        self.copy = button(tr("Copy"), "quiet", tr("Copy the whole story, however long"))
        backends = [spec.id for spec in bridge.registry.specs]
        self.size_chart = SizeChart(self.history, backends)
        self.speed_chart = SpeedChart(self.history)
        self.charts = (
            self.speed_chart,
            UtilisationChart(self.history),
            KernelChart(self.history, backends),
            self.size_chart,
        )
        self._due_s = dict.fromkeys((*self.charts, self.tiles, self.text_view), 0.0)
        self._state = events.StateChanged("idle")
        self._made = self._generation_ns = self._text_end = 0
        self._lay_out()

        self.text_view.token_picked.connect(self.token_picked)
        self.speed_chart.token_picked.connect(self.token_picked)
        self.composer.asked.connect(self._expect_start)
        self.composer.cleared.connect(self.transcript.clear)
        self.copy.clicked.connect(lambda: QApplication.clipboard().setText(self.transcript.text()))
        self.size_chart.sweep.clicked.connect(lambda: bridge.sweep_sizes(setups(), self._add_swept))
        bridge.listeners += [self.history.hear, self.transcript.hear, self._hear]
        bridge.frame.connect(self._draw_frame)

    def _lay_out(self) -> None:
        composer = self.composer
        header = row(composer.mode, None, composer.restart, self.copy, spacing=2)
        left = column(header, self.text_view, self.progress, self.hint, composer, spacing=6)
        left.setContentsMargins(12, 7, 12, 12)
        left.setStretch(1, 1)
        top, bottom = holding(row(*self.charts[:2])), holding(row(*self.charts[2:]))
        grid = Splitter("live.charts", down=True).hold(top, bottom, [4500, 5500])
        for chart in self.charts:
            chart.refresh()
        right = column(self.tiles, grid)
        right.setStretch(1, 1)
        self.hold(Card(left), holding(right), [2700, 7300])
        self.hint.hide()
        composer.restart.hide()

    def _expect_start(self) -> None:
        self.transcript.expect_start()
        if not self.composer.chatting:
            self.setFocus()  # so that the number keys switch backend

    def _add_swept(self, record: Record) -> None:
        if record.error:
            self._bridge.announce(
                events.Problem(
                    tr(
                        "{model} on {backend}: {error}",
                        model=record.model,
                        backend=record.backend,
                        error=record.error,
                    )
                )
            )
        else:
            self.history.add_swept(record)

    def _hear(self, event: object) -> None:
        match event:
            case events.Tokens():
                self._made = event.first + len(event.texts)
                self._generation_ns += int(event.chunk.elapsed_ns.sum())
            case events.GenerationBegan():
                self._made = self._generation_ns = 0
            case events.StateChanged():
                self._state = event
                self._point_to_pace()
            case Measuring():
                self.size_chart.sweep.setEnabled(event.message is None)

    def _point_to_pace(self) -> None:
        over = self._state.reason in ("length", "eos", "context")
        quick = self._generation_ns < _TOO_QUICK_S * 1e9 and not self.composer.reading.isChecked()
        self.hint.setText(
            tr(
                "That took {time}. For time to switch backend, turn on Keep going or Reading pace.",
                time=figures.duration(self._generation_ns / 1000),
            )
        )
        self.hint.setVisible(over and quick)

    def _draw_frame(self) -> None:
        """Draw the text and at most one other thing, because drawing holds the GIL and stalls the engine."""
        if not self.isVisible() or self.window().isMinimized():
            return
        now, due_s = time.monotonic(), self._due_s
        flooding, self._text_end = self.transcript.end - self._text_end > _FLOOD, self.transcript.end
        if now >= due_s[self.text_view]:
            self.text_view.refresh(self._state.state == "running")
            due_s[self.text_view] = now + (_FLOOD_PERIOD_S if flooding else _TEXT_PERIOD_S)
            if flooding:
                return
        if now >= due_s[self.tiles]:
            due_s[self.tiles] = now + _TILE_PERIOD_S
            self.tiles.refresh(self.composer.reading.isChecked())
            self.progress.setText(self._progress())
            return
        if unprepared := [chart for chart in self.charts if not chart.prepared]:
            if self._bridge.can_plot:
                unprepared[0].prepare()
            return
        waiting = [chart for chart in self.charts if chart.stale]
        if self._state.state == "running":
            waiting = [chart for chart in waiting if now >= due_s[chart] or chart.miscoloured]
        if chart := min(waiting, key=due_s.__getitem__, default=None):
            due_s[chart] = now + chart.period_s
            chart.refresh()

    def _progress(self) -> str:
        if self.transcript.seed is None:
            return ""
        state = self._state
        how = tr("paused") if state.state == "paused" else tr("touring") if state.touring else ""
        parts = (
            tr("{count:,} tokens", count=self._made),
            tr("seed {seed}", seed=self.transcript.seed),
            tr(_ENDINGS[state.reason]) if state.reason in _ENDINGS else how,
        )
        return " · ".join(filter(None, parts))
