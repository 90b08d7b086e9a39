"""The tour's conclusion: each step from the naive loop on, with its factor, its reason and its limit."""

import textwrap
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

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
_AROUND_PLOT_PIXELS = 150
_REASON_SHARE, _LEADING = 0.45, 1.25  # of the chart's width, and of the text's size
_PRINTED_LETTERS, _MOST_LINES = 46, 5
_HEADINGS = (
    QT_TR_NOOP("backend"),
    QT_TR_NOOP("weights"),
    QT_TR_NOOP("idea"),
    QT_TR_NOOP("tok/s"),
    QT_TR_NOOP("compared with"),
    QT_TR_NOOP("factor"),
    QT_TR_NOOP("memory limit (tok/s)"),
    QT_TR_NOOP("reason"),
)


def _data_row(step: Step) -> tuple[object, ...]:
    name, before = step.record.variant, step.before and step.before.record.variant
    idea, reason = step.spec.idea.title, step.reason()
    return name, step.precision, idea, step.tok_s, before, step.factor, step.limit_tok_s, reason


class _Type(NamedTuple):
    """How the words beside the rows are set."""

    pixels: int
    letters: int  # in a line
    lines: int  # in a row
    line_height: float  # in rows

    def axis(self, rows: Sequence[Sequence[str]]) -> scales.Scale:
        """Each row's lines are centred on it."""
        ticks = tuple(
            (-row + self.line_height * ((len(lines) - 1) / 2 - number), line)
            for row, lines in enumerate(rows)
            for number, line in enumerate(lines)
        )
        return scales.Scale(0.5 - len(rows), 0.5, ticks, grid=False, text_pixels=self.pixels)

    def explanation(self, step: Step) -> list[str]:
        verdict = textwrap.wrap(step.verdict(), self.letters)
        room = max(1, self.lines - len(verdict))
        reason = step.reason()
        if len(textwrap.wrap(reason, self.letters)) > room:  # The row's name gives the precision too.
            reason = step.setback() or step.spec.idea.why
        return verdict + textwrap.wrap(reason, self.letters, max_lines=room, placeholder="…")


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
                row = CsvRow("speed_up", step.factor, "times", reference=step.before.spec.id)
                yield row.of(step.record)

    def draw(self) -> None:
        if not (steps := self._steps()):
            return self.explain([], empty=tr("The tour ended before it had measured anything."))
        first, colours = steps[0].record, theme.current()
        self.subject.setText(figures.model_name(first.model, first.random_weights))
        reach = [speed for step in steps for speed in (step.tok_s, step.limit_tok_s) if speed]
        x = scales.logarithmic(min(reach) / 1.2, max(reach), scales.log_label("tok/s"))
        words = self._type(len(steps))
        names = words.axis([[step.record.variant, step.precision] for step in steps])
        plot = self.plot
        with plot.drawing(x, names, words.axis(list(map(words.explanation, steps)))):
            with plot.standing_for(()):
                for row, step in enumerate(steps):
                    self._draw_step(step, -row, 0.8 * words.line_height)
            plot.captions(
                [
                    Caption(
                        float(x.place(max(step.tok_s, before.tok_s))), -row, [times(factor)], colours.text
                    )
                    for row, step in enumerate(steps)
                    if (before := step.before) and (factor := step.factor)
                ]
            )
            plot.tabulate([tr(heading) for heading in _HEADINGS], map(_data_row, steps))
            plot.hint_with(
                lambda: (
                    (plot.spot(step.tok_s, -row), f"{step.verdict()}\n{step.reason()}")
                    for row, step in enumerate(steps)
                )
            )
        keys = [
            Key(tr("measured"), colours.muted),
            Key(tr("the backend that it builds on"), colours.muted, hollow=True),
            Key(tr("memory limit"), colours.muted, _DASHED),
        ]
        self.explain(keys, self._log.conclusion())

    def _type(self, rows: int) -> _Type:
        """As large as the room allows."""
        if self.printing:
            return _Type(10, _PRINTED_LETTERS, _MOST_LINES, 1 / (_MOST_LINES + 1))
        row_pixels = max(26, (self.height() - _AROUND_PLOT_PIXELS) / rows)
        pixels = int(min(13, max(10, min(row_pixels / 6, self.width() / 64))))
        letters = int(_REASON_SHARE * self.width() / (0.53 * pixels))
        line_pixels = _LEADING * pixels
        return _Type(pixels, letters, int(row_pixels / line_pixels), line_pixels / row_pixels)

    def _draw_step(self, step: Step, y: float, half_height: float) -> None:
        colours, plot = theme.current(), self.plot
        colour = colours.backend(step.spec.id)
        if limit := step.limit_tok_s:
            plot.line([limit, limit], [y - half_height, y + half_height], colours.muted, 1.3, _DASHED)
        if before := step.before:
            plot.line([before.tok_s, step.tok_s], [y, y], colour, 3)
            plot.dots([before.tok_s], [y], colours.backend(before.spec.id), hollow=True)
        plot.dots([step.tok_s], [y], colour)
