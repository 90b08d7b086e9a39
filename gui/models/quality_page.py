"""The Quality page: what lower precision costs the open model, beside the speed that it buys."""

from collections.abc import Callable, Generator
from pathlib import Path

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QMessageBox, QWidget

from ...core.backend.options import BackendOptions
from ...core.bench import jobs, quality_history
from ...core.bench.quality import Quality, QualityPlan
from ...core.bench.quality_history import QualityDocument
from ...core.engine import events
from ...core.model.model import Model
from ...core.model.quant import PRECISIONS
from ...core.results.store import Run
from ...core.system import figures
from ...core.system.errors import UserError
from ...core.system.progress import Progress
from ...core.text.files import read_text
from .. import glossary
from ..bridge import Bridge, Measuring, RunsChanged
from ..charts.chart import refresh_one
from ..language import QT_TR_NOOP, tr
from ..widgets import files
from ..widgets.basics import Card, Elided, button, choice, column, holding, label, row
from ..widgets.table import plain_table
from .quality_chart import METRICS, QualityChart, written

_TEXTS = QT_TR_NOOP("Text (*.txt *.md);;All files (*)")
_COLUMNS = (
    "Model",
    "Precision",
    "Backend",
    "Size",
    "tok/s",
    "Perplexity",
    "Change",
    "KL, nats",
    "Top-1 agreement",
)


def _cells(result: Quality) -> tuple[str, ...]:
    return (
        figures.model_name(result.model, result.random_weights),
        result.precision,
        result.backend,
        figures.size(result.model_size),
        figures.number(result.tok_s),
        written("perplexity", result.perplexity),
        f"{result.perplexity / result.reference_perplexity - 1:+z.2%}",
        written("kl", result.kl),
        written("top1_agreement", result.top1_agreement),
    )


class QualityPage(QWidget):
    name, heading, manual = "quality", QT_TR_NOOP("Quality"), "window.md"

    def __init__(self, bridge: Bridge, setup: Callable[[], BackendOptions]) -> None:
        super().__init__()
        self._bridge, self._setup = bridge, setup
        self._model: Model | None = None
        self.results: list[Quality] = []
        self.charts = tuple(QualityChart(metric, self.results) for metric in METRICS)
        self.table, self.summary = plain_table(_COLUMNS, 3, _cells), Elided("muted")
        self.table.empty = tr("Results appear here as they are measured.")
        self.precisions = {
            name: button(glossary.precision_name(name), tip=glossary.of_precision(name), checkable=True)
            for name in PRECISIONS
        }
        for name in ("file", "q8_0", "q4_0"):
            self.precisions[name].setChecked(True)
        self.others = Elided("muted")
        self.add_other = button(
            tr("Add a file…"), tip=tr("Another file of the same model, such as a Q4_K_M download")
        )
        self.forget_others = button(tr("Clear"), "quiet")
        self.reference = choice({}, tip=tr("Its weights, as stored, go through the f32 reference pass"))
        self.text, self.choose_text = choice({tr("Bundled text"): None}), button(tr("Your text…"))
        self.tokens = choice(
            {tr("up to {count:,} tokens", count=count): count for count in (256, 512, 2048, 8192)}
        )
        self.tokens.setCurrentIndex(1)
        self.main = self.measure = button(
            tr("Measure"), "primary", tr("On the backend that is selected above. Live pauses meanwhile.")
        )
        self.runs = choice({}, "quiet", tr("Every measurement is kept. Choose one to see it again."))
        self.delete = button(tr("Delete…"), "quiet")
        self._history = holding(row(self.runs, self.delete, spacing=2))
        self._latest = 0  # the id of the latest run that has been listed
        self._unstored = False  # The results in view are being measured, or the store has refused them.
        self._lay_out()

        self.runs.activated.connect(self._show_run)
        self.delete.clicked.connect(self._ask_delete)
        self.add_other.clicked.connect(self._add_other)
        self.forget_others.clicked.connect(lambda: self._list_files([]))
        self.choose_text.clicked.connect(self._choose_text)
        self.measure.clicked.connect(self._measure)
        bridge.listeners.append(self._hear)
        bridge.frame.connect(self._draw_frame)

    def _lay_out(self) -> None:
        for box in (self.reference, self.text, self.runs):
            box.setMaximumWidth(260)
        what = row(label(tr("Precisions"), "muted"), *self.precisions.values(), spacing=6)
        what.addSpacing(14)
        what.addLayout(
            row(label(tr("Other files"), "muted"), self.add_other, self.forget_others, self.others), 1
        )
        how = row(label(tr("Reference"), "muted"), self.reference, spacing=6)
        how.addSpacing(14)
        text = label(tr("Text"), "muted"), self.text, self.choose_text, self.tokens
        how.addLayout(row(*text, None, self.measure, spacing=6), 1)
        controls, found = Card(column(what, how, margin=12)), row(self.summary, self._history)
        layout = column(controls, row(*self.charts), found, self.table)
        self._history.hide()
        layout.setStretch(1, 4)
        layout.setStretch(3, 2)
        self.table.setMinimumHeight(100)
        self.setLayout(layout)
        self._start_afresh()
        for chart in self.charts:
            chart.refresh()

    def _hear(self, event: object) -> None:
        match event:
            case events.ModelOpened():
                self._model = event.model
                self._list_files([])
            case Measuring():
                self.measure.setEnabled(event.message is None)
                self._history.setEnabled(event.message is None)
            case RunsChanged() if self.isVisible():
                self._recall()

    def showEvent(self, event: QShowEvent) -> None:
        if not event.spontaneous():
            self._recall()

    def _recall(self) -> None:
        self._bridge.with_store(lambda store: store.document_runs(quality_history.KIND), self._list_runs)

    def _list_runs(self, runs: list[Run]) -> None:
        """The chosen run stays in view, until there is a new one."""
        if self._bridge.measuring:
            return
        chosen, is_new = self.runs.currentData(), bool(runs) and runs[0].id > self._latest
        self._latest = runs[0].id if is_new else self._latest
        self.runs.clear()
        for run in runs:
            model = run.models.partition("\n")[0]
            self.runs.addItem(tr("Run {id}: {name}", id=run.id, name=run.name or model), run.id)
        self.runs.setCurrentIndex(0 if is_new else max(0, self.runs.findData(chosen)))
        self._history.setVisible(bool(runs))
        if is_new or not self._unstored:
            self._show_run()

    def _show_run(self) -> None:
        def loaded(document: QualityDocument) -> None:
            if not self._unstored:
                self._start_afresh()
                for result in document.rows:
                    self._add(result, document.text)

        self._unstored = False
        if run_id := self.runs.currentData():
            self._bridge.with_store(lambda store: store.document(run_id, QualityDocument), loaded)
        else:
            self._start_afresh()

    def _ask_delete(self) -> None:
        run_id = self.runs.currentData()
        answer = QMessageBox.question(self, "Llamascope", tr("Delete run {id} for good?", id=run_id))
        if answer == QMessageBox.StandardButton.Yes:
            self._bridge.with_store(lambda store: store.delete([run_id]), changes=True)

    def _files(self) -> list[str]:
        return [self.reference.itemData(index) for index in range(self.reference.count())]

    def _list_files(self, others: list[str]) -> None:
        assert self._model
        self.reference.clear()
        self.reference.addItem(self._model.name, self._model.source)
        for path in others:
            self.reference.addItem(Path(path).name, path)
        self.others.setText(", ".join(Path(path).name for path in others))
        self.forget_others.setVisible(bool(others))

    def _add_other(self) -> None:
        path = files.ask_file(self, tr("Another file of the same model"), files.MODELS)
        if path and path not in self._files():
            self._list_files([*self._files()[1:], path])

    def _choose_text(self) -> None:
        if path := files.ask_file(self, tr("A text to score"), _TEXTS):
            self.text.addItem(Path(path).name, path)
            self.text.setCurrentIndex(self.text.count() - 1)

    def _plan(self) -> QualityPlan:
        precisions = [name for name, toggle in self.precisions.items() if toggle.isChecked()]
        if not precisions:
            raise UserError(tr("Choose at least one precision to measure."))
        setup, path = self._setup(), self.text.currentData()
        return QualityPlan(
            models=self._files(),
            precisions=precisions,
            reference=self.reference.currentData(),
            backend=setup.backend,
            threads=setup.threads,
            device=setup.device,
            text=read_text(Path(path), unicode_only=True) if path else None,
            max_tokens=self.tokens.currentData(),
        )

    def _measure(self) -> None:
        bridge, text, begun = self._bridge, self.text.currentText() if self.text.currentData() else "", False

        def found(result: Quality) -> None:
            nonlocal begun
            if not begun:  # only now, so that a run that fails loses nothing
                begun = self._unstored = True
                self._start_afresh()
            self._add(result, text)

        with bridge.complaining():
            plan = self._plan()

            def work(progress: Progress) -> Generator[Quality, None, None]:
                measured = jobs.sweep_quality(plan, progress)
                return quality_history.recorded(measured, text, bridge.store, bridge.complain)

            bridge.measure(work, found)

    def _start_afresh(self) -> None:
        self.results.clear()
        self.table.fill([])
        self.summary.setText(
            tr("Each precision predicts the same text, and is compared with the reference's predictions.")
        )

    def _add(self, result: Quality, text: str) -> None:
        """`text` names the file that was scored, or is empty for the bundled text."""
        self.results.append(result)
        self.table.fill(self.results)
        self.summary.setText(
            tr(
                "{count:,} tokens of {text} predicted. The reference, {model} in f32 arithmetic, has a "
                "perplexity of {perplexity}.",
                count=result.n_tokens,
                text=text or tr("the bundled text"),
                model=result.reference,
                perplexity=written("perplexity", result.reference_perplexity),
            )
        )

    def _draw_frame(self) -> None:
        if self.isVisible() and self._bridge.can_plot:
            refresh_one(self.charts)
