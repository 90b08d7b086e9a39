"""The tour's conclusion: each step from the naive loop on, with its factor, its reason and its limit."""

import textwrap
from collections.abc import Hashable, Iterator, Sequence

from PySide6.QtCore import Qt

from ...core.system import figures
from .. import theme
from ..charts import scales
from ..charts.captions import Caption
from ..charts.chart import Chart, CsvRow
from ..charts.legend import Key
from ..language import QT_TR_NOOP, tr
from .tour_log import BASELINE, Step, TourLog, times

_DASHED = Qt.PenStyle.DashLine
_LINE_PIXELS, _LETTER_PIXELS, _AROUND_PLOT_PIXELS = 13, 5.4, 150
_REASON_SHARE, _MOST_LETTERS = 0.44, 72  # of the chart's width, and in a line


def _lines_beside_rows(rows: Sequence[Sequence[str]], line_height: float) -> scales.Scale:
    """An axis with several lines of text centred on each row."""
    ticks = tuple(
        (-row + line_height * ((len(lines) - 1) / 2 - number), line)
        for row, lines in enumerate(rows)
        for number, line in enumerate(lines)
    )
    return scales.Scale(0.5 - len(rows), 0.5, ticks, grid=False)


class TourChart(Chart):
    name = "tour"
    lesson = QT_TR_NOOP(
        "Each line runs from the speed of the backend that a step builds on to its own. The axis is "
        "logarithmic, so equal lengths are equal factors. The dashed mark is what memory would allow it."
    )

    def __init__(self, log: TourLog) -> None:
        super().__init__(tr("What each idea bought"))
        self._log = log
        self.note.setProperty("role", "")  # The conclusion is no small print.

    def revision(self) -> Hashable:
        return self._log.revision

    def _steps(self) -> list[Step]:
        """The naive loop first. The reference runs before it, but is no step from it, so it goes last."""
        steps = self._log.steps()
        first = next((index for index, step in enumerate(steps) if step.spec.id == BASELINE), 0)
        return steps[first:] + steps[:first]

    def rows(self) -> Iterator[CsvRow]:
        for step in self._steps():
            yield CsvRow("speed", step.tok_s, "tok/s").of(step.record)
            if step.limit_tok_s:
                yield CsvRow("speed_limit", step.limit_tok_s, "tok/s").of(step.record)
            if step.before and step.factor:
                row = CsvRow("speed_up", step.factor, "times", reference=step.before.backend)
                yield row.of(step.record)

    def draw(self) -> None:
        if not (steps := self._steps()):
            return self.explain([], empty=tr("The tour ended before it had measured anything."))
        first, colours = steps[0].record, theme.current()
        self.subject.setText(figures.model_name(first.model, first.random_weights))
        reach = [speed for step in steps for speed in (step.tok_s, step.limit_tok_s) if speed]
        x = scales.logarithmic(min(reach) / 1.2, max(reach), scales.log_label("tok/s"))
        row_pixels = max(2 * _LINE_PIXELS, (self.height() - _AROUND_PLOT_PIXELS) / len(steps))
        names = [[step.record.variant, step.record.precision] for step in steps]
        reasons = [self._wrapped(step, int(row_pixels // _LINE_PIXELS) - 1) for step in steps]
        left, right = (_lines_beside_rows(rows, _LINE_PIXELS / row_pixels) for rows in (names, reasons))
        with self.plot.drawing(x, left, right):
            for row, step in enumerate(steps):
                self._draw_step(step, -row, min(0.3, 11 / row_pixels))
            self.plot.captions(
                [
                    Caption(float(x.place(step.tok_s)), -row, [times(step.factor)], colours.text)
                    for row, step in enumerate(steps)
                    if step.factor
                ]
            )
            self.plot.hint_with(
                lambda: (
                    (self.plot.spot(step.tok_s, -row), f"{step.verdict()}\n{step.reason()}")
                    for row, step in enumerate(steps)
                )
            )
        keys = [
            Key(tr("measured"), colours.muted),
            Key(tr("the backend that it builds on"), colours.muted, hollow=True),
            Key(tr("memory limit"), colours.muted, _DASHED),
        ]
        self.explain(keys, self._log.conclusion())

    def _wrapped(self, step: Step, most_lines: int) -> list[str]:
        letters = min(_MOST_LETTERS, int(_REASON_SHARE * self.width() / _LETTER_PIXELS))
        reason = textwrap.wrap(step.reason(), letters, max_lines=max(1, most_lines), placeholder="…")
        return [step.verdict(), *reason]

    def _draw_step(self, step: Step, y: float, half_height: float) -> None:
        colours, plot = theme.current(), self.plot
        colour = colours.backend(step.spec.id)
        if limit := step.limit_tok_s:
            plot.line([limit, limit], [y - half_height, y + half_height], colours.muted, 1.3, _DASHED)
        if step.before and step.before.avg_ts:
            plot.line([step.before.avg_ts, step.tok_s], [y, y], colour, 3)
            plot.dots([step.before.avg_ts], [y], colours.backend(step.before.backend), hollow=True)
        plot.dots([step.tok_s], [y], colour)
