"""Speed, or one stage's time, against the size of the model: a line for each backend, on log-log axes."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from PySide6.QtCore import Qt

from ...core import figures
from ...core.results.records import Record
from ...core.stages import STAGES
from .. import theme
from ..history import History
from ..verdict import stage_us
from ..widgets.basics import button, choice
from . import scales
from .chart import Chart, Row
from .legend import Key

SYMBOLS = ("o", "s", "t1", "d", "t", "p", "star")
_STYLES = (Qt.PenStyle.SolidLine, Qt.PenStyle.DashLine, Qt.PenStyle.DotLine, Qt.PenStyle.DashDotLine)


def _value(record: Record, stage: str | None) -> float:
    """Zero if it was not measured."""
    return (stage_us(record.kernel_us).get(stage) if stage else record.avg_ts) or 0


def _describe(record: Record, stage: str | None) -> str:
    value = _value(record, stage)
    figure = f"{stage} takes {figures.duration(value)}" if stage else f"{figures.number(value)} tok/s"
    return (
        f"{record.variant}, {record.precision}: {figure}\n"
        f"{figures.model_name(record.model, record.random_weights)}, "
        f"{figures.count(record.model_n_params)} parameters"
    )


def draw_sizes(chart: Chart, records: Sequence[Record], stage: str | None = None) -> list[Key]:
    """Colour is the backend, shape is the precision, and random weights are hollow. Gives the legend."""
    records = [record for record in records if record.model_n_params and _value(record, stage)]
    if not records:
        return []
    colours, sizes = theme.current(), [record.model_n_params or 0 for record in records]
    values = [_value(record, stage) for record in records]
    x = scales.logarithmic(
        min(*sizes, max(sizes) / 2), max(*sizes, 2 * min(sizes)), "parameters (log)", figures.count
    )
    y = scales.logarithmic(min(values), max(values), "µs a token (log)" if stage else "tok/s (log)")
    symbols = dict(zip(dict.fromkeys(record.precision for record in records), itertools.cycle(SYMBOLS)))
    variants: dict[str, list[str]] = defaultdict(list)
    lines: dict[tuple[str, str, str], list[tuple[int, float, Record]]] = defaultdict(list)
    for size, value, record in zip(sizes, values, records, strict=True):
        lines[record.backend, record.variant, record.precision].append((size, value, record))
    keys: dict[str, Key] = {}
    plot = chart.plot
    with plot.drawing(x, y):
        for (backend, variant, precision), points in lines.items():
            colour = colours.backend(backend)
            if variant not in variants[backend]:
                variants[backend].append(variant)
            style = _STYLES[variants[backend].index(variant) % len(_STYLES)]
            keys[variant] = Key(variant, colour, "o" if style == _STYLES[0] else style)
            points.sort(key=lambda point: point[0])
            plot.line([point[0] for point in points], [point[1] for point in points], colour, 1.6, style)
            for size, value, record in points:
                if spread := not stage and record.stddev_ts:
                    plot.line([size, size], [max(value - spread, 10**y.low), value + spread], colour, 1)
            for random in (True, False):
                if some := [point for point in points if bool(point[2].random_weights) == random]:
                    plot.dots(
                        [one[0] for one in some], [one[1] for one in some], colour, symbols[precision], random
                    )
        spots = list(zip(sizes, values, records, strict=True))
        plot.hint_with(
            lambda: ((plot.spot(size, value), _describe(one, stage)) for size, value, one in spots)
        )
    shapes = [Key(precision, colours.muted, symbol) for precision, symbol in symbols.items()]
    hollow = [Key("random weights", colours.muted, hollow=True)] * any(one.random_weights for one in records)
    return [*keys.values(), *shapes, *hollow]


class SizeChart(Chart):
    name = "sizes"
    period_s = 2.0

    def __init__(self, history: History, backends: Sequence[str]) -> None:
        metric = choice({"tok/s": None} | {stage: stage for stage in STAGES}, "quiet")
        sweep = button("Sweep sizes", "quiet", "Measure 15M, 42M and 110M random weights on every backend")
        super().__init__("Model size", metric, sweep)
        self.shown, self.sweep, self._history, self._backends = metric, sweep, history, list(backends)

    def revision(self) -> Hashable:
        return self._history.token_revision, self.shown.currentIndex()

    def draw(self) -> None:
        records = sorted(self._history.results(), key=lambda record: self._backends.index(record.backend))
        stage = self.shown.currentData()
        keys = draw_sizes(self, records, stage)
        self.subject.setText(f"time in {stage}" if stage else "")
        empty = (
            "Each model and backend that you run adds a point. Sweep sizes measures three sizes on them all."
        )
        if records and stage:
            empty = f"No backend that has run has a kernel of its own for {stage}."
        self.explain(keys, empty="" if keys else empty)

    def rows(self) -> Iterator[Row]:
        for record in self._history.results():
            for metric, value in (("speed", record.avg_ts), ("speed_stddev", record.stddev_ts)):
                if value is not None:
                    yield Row(metric, value, "tok/s").of(record)
            for kernel, us in record.kernel_us.items():
                yield Row("kernel_time", us, "us/token", kernel=kernel).of(record)
