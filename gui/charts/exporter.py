"""Asks where charts should go, sends them there, and says how that went."""

from collections.abc import Sequence

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from ...core.system.errors import UserError
from ..bridge import Bridge
from ..language import tr
from ..widgets.notices import Banner
from . import export
from .chart import Chart


class Exporter(QObject):
    said = Signal(str)

    def __init__(self, bridge: Bridge, banner: Banner, window: QWidget) -> None:
        super().__init__(window)
        self._bridge, self._banner, self._window = bridge, banner, window

    def send(self, charts: Sequence[Chart], name: str, form: str) -> None:
        """`name` goes into the file's, and `form` is one of `EXPORTS`."""
        if not any(chart.results() or any(chart.rows()) for chart in charts):
            return self._banner.say(tr("There is nothing to export yet. Run something first."))
        try:
            if form == "copy":
                export.ChartImage(charts, self._bridge.machine.caption).copy()
                self.said.emit(tr("The picture is on the clipboard."))
            elif path := export.ask_where(self._window, f"llamascope-{name}", form):
                export.ChartImage(charts, self._bridge.machine.caption).save(path, form)
                self.said.emit(tr("Saved {path}", path=path))
        except UserError as error:
            self._banner.say(str(error), "problem")
