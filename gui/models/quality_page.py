"""The Quality page: what lower precision costs the open model, beside the speed that it buys."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QWidget

from ...core.backend.options import BackendOptions
from ...core.bench import jobs
from ...core.bench.quality import Quality, QualityPlan
from ...core.engine import events
from ...core.model.model import Model
from ...core.model.quant import PRECISIONS
from ...core.system import figures
from ...core.system.errors import UserError
from ...core.text.files import read_text
from .. import glossary
from ..bridge import Bridge, Measuring
from ..charts.chart import refresh_one
from ..language import QT_TR_NOOP, tr
from ..widgets import files
from ..widgets.basics import Card, Elided, button, choice, column, label, row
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
        self._lay_out()

        self.add_other.clicked.connect(self._add_other)
        self.forget_others.clicked.connect(lambda: self._list_files([]))
        self.choose_text.clicked.connect(self._choose_text)
        self.measure.clicked.connect(self._measure)
        bridge.listeners.append(self._hear)
        bridge.frame.connect(self._draw_frame)

    def _lay_out(self) -> None:
        for box in (self.reference, self.text):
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
        layout = column(Card(column(what, how, margin=12)), row(*self.charts), self.summary, self.table)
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
        with self._bridge.complaining():
            self._bridge.measure(partial(jobs.sweep_quality, self._plan()), self._add)
            self._replacing = True

    def _start_afresh(self) -> None:
        self._replacing = False
        self.results.clear()
        self.table.fill([])
        self.summary.setText(
            tr("Each precision predicts the same text, and is compared with the reference's predictions.")
        )

    def _add(self, result: Quality) -> None:
        if self._replacing:  # only now, so that a run that fails loses nothing
            self._start_afresh()
        self.results.append(result)
        self.table.fill(self.results)
        self.summary.setText(
            tr(
                "{count:,} tokens predicted. The reference, {model} in f32 arithmetic, has a perplexity of "
                "{perplexity}.",
                count=result.n_tokens,
                model=result.reference,
                perplexity=written("perplexity", result.reference_perplexity),
            )
        )

    def _draw_frame(self) -> None:
        if self.isVisible() and self._bridge.can_plot:
            refresh_one(self.charts)
