"""The Compare page: a sweep on the left, and on the right the charts and tables of the chosen runs."""

import contextlib
from collections.abc import Generator, Sequence
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from ...core.bench import isolation
from ...core.bench.sweep import RunWriter, Sweep
from ...core.results import difference
from ...core.results.exports import Result
from ...core.results.imports import Imported, import_file
from ...core.results.records import Record
from ...core.results.selection import Selection
from ...core.system.progress import Progress
from ...core.system.settings import Settings
from ..bridge import Bridge, RunsChanged
from ..charts.chart import refresh_one
from ..charts.results import ResultChart
from ..language import QT_TR_NOOP, tr
from ..widgets import files
from ..widgets.basics import Card, Elided, Splitter, button, column, row, tab_bar
from ..widgets.table import Table
from .chart_grid import ChartGrid
from .exports import ExportMenu
from .form import SweepForm
from .runs import RunList
from .tables import DIFFERENCES, RESULTS

_MOST_OVERLAID = 12


class ComparePage(QWidget):
    said = Signal(str)
    wanted = Signal()  # it has something to show
    name, heading, manual = "compare", QT_TR_NOOP("Compare"), "compare.md"

    def __init__(self, bridge: Bridge, settings: Settings) -> None:
        super().__init__()
        self._bridge = bridge
        self.selection = Selection()
        self._loaded: dict[int, list[Record]] = {}  # of the chosen runs
        self._swept: list[Record] = []  # the latest sweep's, which are shown even if the store fails
        self._swept_id: int | None = None
        self.form = SweepForm(bridge, settings)
        self.grid = ChartGrid(self.selection)
        self.history = RunList(bridge)
        self.table = Table(RESULTS, lambda one: id(one.record))
        self.differences = Table(DIFFERENCES)
        self.table.empty = tr("Results appear here as they are measured.")
        self.main, self.summary = self.form.run, Elided("small")
        self.tabs = tab_bar((tr("Results"), tr("Runs"), tr("Differences")), "small")
        self.importer = button(
            tr("Import…"), "quiet", tr("llama-bench's table, CSV, JSON or JSONL, or an export of ours")
        )
        self.exporter = button(tr("Export"), "quiet", tr("The chosen runs, as a report or a table"))
        self.exporter.setMenu(menu := ExportMenu(bridge, lambda: self.selection.results, self))
        self._lay_out()

        menu.said.connect(self.said)
        self.form.asked.connect(self._sweep)
        self.history.chosen.connect(self._load)
        self.importer.clicked.connect(self.ask_import)
        bridge.listeners.append(self._hear)
        bridge.frame.connect(self._draw_frame)
        self._show()

    @property
    def charts(self) -> Sequence[ResultChart]:
        """The charts in view."""
        return self.grid.shown

    def _lay_out(self) -> None:
        stack = QStackedWidget()
        for table in (self.table, self.history, self.differences):
            stack.addWidget(table)
        self.tabs.currentChanged.connect(stack.setCurrentIndex)
        stack.currentChanged.connect(
            lambda: self.history.tools.setVisible(stack.currentWidget() is self.history)
        )
        self.history.tools.hide()
        tools = row(self.history.tools, self.importer, self.exporter, spacing=2)
        tables = column(row(self.tabs, self.summary, tools, spacing=12), stack, spacing=2)
        tables.setContentsMargins(6, 3, 8, 4)
        right = Splitter("compare.tables", down=True).hold(self.grid, Card(tables), [6600, 3400])
        self.setLayout(row(self.form, right))

    def showEvent(self, event: QShowEvent) -> None:
        if not event.spontaneous():
            self.history.reload(or_latest=not self.selection.results)

    def _hear(self, event: object) -> None:
        if isinstance(event, RunsChanged) and self.isVisible():
            self.history.reload()

    def _sweep(self, sweep: Sweep, name: str) -> None:
        assert self.form.machine
        bridge, host = self._bridge, self.form.picker.host
        plan = sweep.plan(bridge.registry, self.form.machine)
        writer = RunWriter(bridge.store, bridge.complain, name, host, sweep.command(host))
        records = list[Record]()

        def work(progress: Progress) -> Generator[Result, None, None]:
            with contextlib.closing(writer.keep(isolation.sweep(plan, progress, host))) as kept:
                yield from (Result(record, writer.run) for record in kept)

        def found(result: Result) -> None:
            records.append(result.record)
            run_id = result.run and result.run.id
            if self._swept is not records or run_id != self._swept_id:
                self._swept, self._swept_id = records, run_id
                self.history.choose_only(result.run)
                self.tabs.setCurrentIndex(0)
            self._show()

        bridge.measure(work, found)

    def _load(self) -> None:
        ids = [run.id for run in self.history.runs[-_MOST_OVERLAID:]]

        def loaded(records: dict[int, list[Record]]) -> None:
            afresh, self._loaded = records.keys() != self._loaded.keys(), records
            self._show(afresh)

        self._bridge.with_store(lambda store: {one: store.records(one) for one in ids}, loaded)

    def _show(self, afresh: bool = False) -> None:
        chosen = self.history.runs
        runs = {
            run: max(self._loaded.get(run.id, []), self._swept * (run.id == self._swept_id), key=len)
            for run in chosen[-_MOST_OVERLAID:]
        }
        results = [Result(record, run) for run, records in runs.items() for record in records]
        if not chosen and self._swept_id is None:
            results = [Result(record) for record in self._swept]
        self.selection.show(results)
        self.grid.follow(afresh)
        self.table.setColumnHidden(0, len(runs) < 2)
        self.table.setColumnHidden(RESULTS.names.index("tok/J"), not any(one.record.tok_j for one in results))
        self.table.fill(results)
        self.exporter.setEnabled(bool(results))
        first = next(iter(runs), None)
        self.differences.fill(
            [
                (f"{first.id} → {run.id}", one)
                for run, records in runs.items()
                if first and run != first
                for one in difference.differences(runs[first], records)
            ]
        )
        overlay = tr("Pick two or more under Runs, with Ctrl or Shift, to overlay and compare them.")
        self.differences.empty = difference.NO_PAIRS if len(runs) > 1 else overlay
        titles = ", ".join(run.title for run in runs)
        if len(chosen) > len(runs):
            titles = tr("The latest {some} of {all:,}: {runs}", some=len(runs), all=len(chosen), runs=titles)
        self.summary.setText(titles)

    def ask_import(self) -> None:
        self.import_files(files.ask_files(self, tr("Import results"), files.RESULTS))

    def import_files(self, paths: Sequence[str]) -> None:
        """The imported runs are overlaid on those that are already chosen."""
        added = set[int]()

        def imported(outcome: Imported) -> None:
            self.wanted.emit()
            self.said.emit(str(outcome))
            added.update(outcome.added)
            self.history.reload(added | {run.id for run in self.history.runs})

        for path in paths:
            self._bridge.with_store(lambda store, path=path: import_file(store, Path(path)), imported)

    def _draw_frame(self) -> None:
        if self.isVisible() and self._bridge.can_plot:
            refresh_one(self.charts)
