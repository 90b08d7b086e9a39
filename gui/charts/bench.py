"""One test of `bench`: speed against model size, or a bar for each backend if there is one model."""

from collections.abc import Sequence

from PySide6.QtCore import QRectF

from ...core import figures
from ...core.results.records import Record
from .. import theme
from . import scales
from .chart import Chart
from .legend import Key
from .sizes import draw_sizes


class BenchChart(Chart):
    def __init__(self, records: Sequence[Record]) -> None:
        """`records` are of one test, and all have a speed."""
        super().__init__(f"{'Generation' if records[0].n_gen else 'Prompt'} speed, {records[0].test}")
        self._records = records
        self._one_model = len({record.model_filename for record in records}) == 1
        self.resize(640, max(220, 130 + 26 * len(records)) if self._one_model else 420)

    def draw(self) -> None:
        keys = self._draw_bars() if self._one_model else draw_sizes(self, self._records)
        spread = any(record.stddev_ts is not None for record in self._records)
        self.explain(keys, "Whiskers reach one standard deviation each way." if spread else "")

    def _draw_bars(self) -> list[Key]:
        colours, records = theme.current(), self._records
        means, spreads = [one.avg_ts or 0 for one in records], [one.stddev_ts or 0 for one in records]
        x = scales.fitting(
            [*means, *(mean + spread for mean, spread in zip(means, spreads, strict=True))], "tok/s"
        )
        y = scales.rows([f"{one.variant} {one.precision}" for one in records], least=2)
        written = [
            figures.number(one.avg_ts) + (f" ± {figures.number(one.stddev_ts)}" if one.stddev_ts else "")
            for one in records
        ]
        with self.plot.drawing(x, y, scales.rows(written)):
            bars = [QRectF(x.low, -row - 0.33, end - x.low, 0.66) for row, end in enumerate(x.place(means))]
            self.plot.boxes(bars, [colours.backend(record.backend) for record in records])
            for row, (mean, spread) in enumerate(zip(means, spreads, strict=True)):
                if spread:
                    self.plot.line(
                        [max(mean - spread, mean / 1e6), mean + spread], [-row, -row], colours.text, 1.5
                    )
        self.subject.setText(figures.model_name(records[0].model, records[0].random_weights))
        return [
            Key(name, colours.backend(name), "s") for name in dict.fromkeys(one.backend for one in records)
        ]
