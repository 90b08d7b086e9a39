"""What each precision loses, against the speed that it buys."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from PySide6.QtCore import Qt

from ...core.bench.quality import Quality
from ...core.system import figures
from .. import glossary, theme
from ..charts import scales
from ..charts.captions import Caption
from ..charts.chart import Chart, CsvRow
from ..charts.legend import Key
from ..charts.marks import SYMBOLS
from ..language import QT_TR_NOOP, tr
from ..widgets.basics import as_tooltip

_LOWER, _HIGHER = QT_TR_NOOP("lower is better"), QT_TR_NOOP("higher is better")


class _Metric(NamedTuple):
    title: str
    column: str  # of the table
    better: str
    axis: str
    unit: str  # in the CSV


METRICS = {
    "perplexity": _Metric(
        QT_TR_NOOP("Perplexity"), "Perplexity", _LOWER, QT_TR_NOOP("perplexity"), "perplexity"
    ),
    "kl": _Metric(QT_TR_NOOP("KL divergence"), "KL, nats", _LOWER, QT_TR_NOOP("nats a token"), "nats/token"),
    "top1_agreement": _Metric(
        QT_TR_NOOP("Top-1 agreement"), "Top-1 agreement", _HIGHER, QT_TR_NOOP("of tokens"), "share"
    ),
}


def written(metric: str, value: float) -> str:
    return {"perplexity": f"{value:,.3f}", "kl": f"{value:.2g}", "top1_agreement": f"{value:.1%}"}[metric]


class QualityChart(Chart):
    def __init__(self, metric: str, results: Sequence[Quality]) -> None:
        """`results` belongs to the page, which adds to it."""
        super().__init__(tr(METRICS[metric].title))
        self.name, self._results = metric, results
        self.subject.setText(tr(METRICS[metric].better))
        self.title.setToolTip(as_tooltip(glossary.of_column(METRICS[metric].column)))
        self.setMinimumWidth(280)

    def revision(self) -> Hashable:
        return tuple(self._results)

    def method(self) -> str:
        first = self._results[0]
        scored = tr(
            "Each precision predicted the same {count:,} tokens, and the reference is {reference}.",
            count=first.n_tokens,
            reference=first.reference,
        )
        return f"{tr(METRICS[self.name].title)}: {glossary.of_column(METRICS[self.name].column)} {scored}"

    def _y(self, values: list[float]) -> scales.Scale:
        label = tr(METRICS[self.name].axis)
        if self.name == "top1_agreement":
            scale = scales.linear(min(*values, 0.99), 1, label, lambda share: f"{100 * share:.4g}%")
            ticks = tuple(tick for tick in scale.ticks if tick[0] <= 1 + 1e-9)
            return scales.Scale(scale.low, 1 + (1 - scale.low) * 0.08, ticks, label)
        if self.name == "kl" and min(values) > 0:
            return scales.logarithmic(
                min(values), max(values), scales.log_label(label), lambda value: f"{value:.2g}"
            )
        return scales.linear(min(values), max(values), label)

    def draw(self) -> None:
        if not (results := self._results):
            meaning = glossary.of_column(METRICS[self.name].column)
            return self.explain([], empty=f"{meaning}\n\n" + tr("Press Measure."))
        colours, values = theme.current(), [getattr(result, self.name) for result in results]
        baseline = [results[0].reference_perplexity] if self.name == "perplexity" else []
        x = scales.linear(0, 1.1 * max(result.tok_s for result in results), "tok/s")
        y = self._y(values + baseline)
        models = list(dict.fromkeys(result.model for result in results))
        keys, captions = {}, []
        with self.plot.drawing(x, y):
            if baseline:
                self.plot.line([x.low, x.high], baseline * 2, colours.muted, 1, Qt.PenStyle.DashLine)
                keys[None] = Key(tr("reference"), colours.muted, Qt.PenStyle.DashLine)
            for result, value in zip(results, values, strict=True):
                colour = colours.backend(result.backend)
                symbol = SYMBOLS[models.index(result.model) % len(SYMBOLS)]
                self.plot.dots([result.tok_s], [value], colour, symbol, result.random_weights)
                captions.append(
                    Caption(result.tok_s, float(y.place(value)), [result.precision], colours.text)
                )
                model = figures.model_name(result.model, result.random_weights)
                name = tr("{model} on {backend}", model=model, backend=result.backend)
                keys[name] = Key(name, colour, symbol, result.random_weights)
            self.plot.captions(captions)
            self.plot.hint_with(
                lambda: (
                    (
                        self.plot.spot(one.tok_s, value),
                        f"{one.model}, {one.precision}: {written(self.name, value)}",
                    )
                    for one, value in zip(results, values, strict=False)
                )
            )
        self.explain(list(keys.values()))

    def rows(self) -> Iterator[CsvRow]:
        for result in self._results:
            measured = [
                (self.name, getattr(result, self.name), METRICS[self.name].unit),
                ("speed", result.tok_s, "tok/s"),
            ]
            if self.name == "perplexity":
                measured.append(("reference_perplexity", result.reference_perplexity, "perplexity"))
                measured.append(("tokens", result.n_tokens, "tokens"))
                measured.append(("model_size", result.model_size, "bytes"))
            yield from (CsvRow(*one).of(result) for one in measured)
