"""Asks where charts should go, sends them there, and says how that went."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication, QWidget

from ...core.system import paths
from ...core.system.errors import UserError
from ..bridge import Bridge
from ..job import Job
from ..language import tr
from ..widgets.notices import Banner
from . import chart_data, export
from .chart import Chart
from .sketch import Panel


class Exporter(QObject):
    said = Signal(str)

    def __init__(self, bridge: Bridge, banner: Banner, window: QWidget) -> None:
        super().__init__(window)
        self._bridge, self._banner, self._window = bridge, banner, window

    def send(self, charts: Sequence[Chart], name: str, form: str) -> None:
        """`name` goes into the file's, and `form` is one of `EXPORTS`. "data" is for a single chart."""
        if not (charts := [chart for chart in charts if chart.results() or any(chart.rows())]):
            return self._say_nothing_is_drawn()
        if form == "copy":
            return self._gather(charts, [], form, None)
        name, suffix = (f"{name}-data", "csv") if form == "data" else (name, form)
        if not (path := export.ask_where(self._window, f"llamascope-{name}", suffix)):
            return
        if form == "csv":
            self._write(path, export.measurements(charts, self._bridge.machine.caption))
        else:
            self._gather(charts, [], form, path)

    def _say_nothing_is_drawn(self) -> None:
        self._banner.say(tr("There is nothing to export yet. Run something first."))

    def _write(self, path: Path, text: str) -> None:
        try:
            paths.write_text(path, text)
            self.said.emit(tr("Saved {path}", path=path))
        except UserError as error:
            self._banner.say(str(error), "problem")

    def _gather(self, charts: Sequence[Chart], panels: list[Panel], form: str, path: Path | None) -> None:
        """Charts can be read only on this thread, so the window gets a turn after each."""
        if panel := charts[0].panel(self._bridge.machine.caption):
            panels = [*panels, panel]
        if charts[1:]:
            QTimer.singleShot(10, self, partial(self._gather, charts[1:], panels, form, path))
        elif not panels:
            self._say_nothing_is_drawn()
        elif path and form == "data":
            self._write(path, chart_data.csv(panels[0]))
        else:
            self._print(panels, form, path)

    def _print(self, panels: Sequence[Panel], form: str, path: Path | None) -> None:
        """The job is queued, so it is finished even if the window is closed meanwhile."""
        self.said.emit(tr("Drawing the figure…"))
        job = Job(self._bridge.threads, self._ended, queued=True)
        if path:
            job.call(
                lambda _: paths.write_whole(path, export.render(panels, form)[form]),
                lambda _: self.said.emit(tr("Saved {path}", path=path)),
            )
        else:
            job.call(lambda _: export.render(panels, "png")["png"], self._copy)

    def _copy(self, png: bytes) -> None:
        QApplication.clipboard().setImage(QImage.fromData(png))
        self.said.emit(tr("The picture is on the clipboard."))

    def _ended(self, problem: str | None) -> None:
        if problem:
            self.said.emit("")
            self._banner.say(problem, "problem")
