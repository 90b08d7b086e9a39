"""What leaves the Compare page: the chosen runs as a table, on the clipboard, or as a report folder."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QApplication, QMenu, QWidget

from ...core.bench.experiments import QUESTIONS
from ...core.results.exports import Result, to_text
from ...core.results.report import require_room, write_report
from ...core.system import paths
from ..bridge import Bridge
from ..charts import export
from ..charts.gallery import every_chart
from ..job import Job
from ..language import tr

_TABLES = {"csv": "CSV", "json": "JSON", "md": "Markdown"}


class ExportMenu(QMenu):
    said = Signal(str)
    reporting = Signal(bool)  # whether a report is being written
    reported = Signal(object)  # the `Path` of a report's page, once it is written

    def __init__(self, bridge: Bridge, results: Callable[[], Sequence[Result]], parent: QWidget) -> None:
        super().__init__(parent)
        self._bridge, self._results, self._parent = bridge, results, parent
        self.addAction(tr("Report folder…"), self.save_report)
        self.addSeparator()
        for form, name in _TABLES.items():
            self.addAction(f"{name}…", partial(self._save, form))
        self.addSeparator()
        for form, name in _TABLES.items():
            self.addAction(tr("Copy as {format}", format=name), partial(self._copy, form))

    def _copy(self, form: str) -> None:
        QApplication.clipboard().setText(to_text(self._results(), form))
        self.said.emit(tr("The results are on the clipboard."))

    def _save(self, form: str) -> None:
        if path := export.ask_where(self._parent, "llamascope-results", form):
            with self._bridge.complaining():
                paths.write_text(path, to_text(self._results(), form))
                self.said.emit(tr("Saved {path}", path=path))

    def save_report(self) -> None:
        if folder := export.ask_where(self._parent, "llamascope-report", ""):
            self._step(self._write_report(folder, self._results()))

    def _write_report(self, folder: Path, results: Sequence[Result]) -> Iterator[str]:
        require_room(folder)
        pictures = []
        for number, chart in enumerate(every_chart(results), 1):
            yield tr("Drawing chart {number}", number=number)
            pictures.append(export.for_print(chart, number))
            chart.deleteLater()
        self.reporting.emit(True)
        Job(self._bridge.threads, self._ended, queued=True).call(
            lambda progress: write_report(folder, results, pictures, QUESTIONS), self._written
        )
        yield tr("Writing the report…")

    def _written(self, page: Path) -> None:
        self.said.emit(tr("Saved {path}", path=page))
        self.reported.emit(page)

    def _ended(self, problem: str | None) -> None:
        self.reporting.emit(False)
        if problem:
            self.said.emit("")
            self._bridge.complain(problem)

    def _step(self, steps: Iterator[str]) -> None:
        """Charts can be drawn only on this thread, so the window gets a turn after each."""
        with self._bridge.complaining():
            if words := next(steps, None):
                self.said.emit(words)
                QTimer.singleShot(10, self, partial(self._step, steps))
