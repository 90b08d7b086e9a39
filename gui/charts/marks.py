"""The two ways in which measured figures are drawn, each with its spread and its limit: curves and bars."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor

from ...core.system.figures import count
from .. import theme
from ..language import tr
from . import scales
from .legend import Key
from .scales import Scale

if TYPE_CHECKING:
    from .plot import Plot

SYMBOLS = ("o", "s", "t1", "d", "t", "p", "star")
_DASHED = Qt.PenStyle.DashLine


class Figure(NamedTuple):
    value: float
    hint: str
    spread: float | None = None  # one standard deviation
    limit: float | None = None

    def reach(self) -> list[float]:
        """The values that its axis must span."""
        return [self.value, self.value + (self.spread or 0), self.limit or self.value]

    def whisker(self, scale: Scale) -> list[float]:
        floor, spread = 10**scale.low if scale.log else 0, self.spread or 0
        return [max(self.value - spread, floor), self.value + spread]


class Point(NamedTuple):
    x: float
    figure: Figure
    hollow: bool = False


class Curve(NamedTuple):
    points: Sequence[Point]
    colour: str
    symbol: str = "o"
    style: Qt.PenStyle = Qt.PenStyle.SolidLine


class Bar(NamedTuple):
    name: str
    figure: Figure
    written: str
    colour: str | QColor


def limit_keys(figures: Sequence[Figure]) -> list[Key]:
    return [Key(tr("limit"), theme.current().muted, _DASHED)] * any(figure.limit for figure in figures)


def size_scale(sizes: Sequence[float]) -> Scale:
    low, high = min(*sizes, max(sizes) / 2), max(*sizes, 2 * min(sizes))
    return scales.logarithmic(low, high, tr("parameters (log)"), count)


def draw_curves(
    plot: "Plot", curves: Sequence[Curve], x: Scale, y: Scale, beneath: Callable[[], None] = lambda: None
) -> None:
    """`beneath` draws whatever else belongs on the plot."""
    curves = [one._replace(points=sorted(one.points, key=lambda point: point.x)) for one in curves]
    with plot.drawing(x, y):
        beneath()
        for points, colour, *_ in curves:
            limited = [(point.x, point.figure.limit) for point in points if point.figure.limit]
            if len(limited) == 1:  # a short dash
                (at, limit), half = limited[0], 14 * plot.pixel_width()
                ends = (at / 10**half, at * 10**half) if x.log else (at - half, at + half)
                limited = [(end, limit) for end in ends]
            if limited:
                across, limits = zip(*limited, strict=True)
                plot.line(across, limits, theme.faded(colour, 0.65), 1, _DASHED)
        for points, colour, symbol, style in curves:
            plot.line([one.x for one in points], [one.figure.value for one in points], colour, 1.6, style)
            if spread := [one for one in points if one.figure.spread]:  # one line, with gaps
                ends = [end for one in spread for end in (*one.figure.whisker(y), None)]
                plot.line([one.x for one in spread for _ in range(3)], ends, colour, 1)
            for hollow in (True, False):
                if some := [one for one in points if one.hollow == hollow]:
                    plot.dots(
                        [one.x for one in some], [one.figure.value for one in some], colour, symbol, hollow
                    )
        every = [point for curve in curves for point in curve.points]
        plot.hint_with(lambda: ((plot.spot(one.x, one.figure.value), one.figure.hint) for one in every))


def draw_bars(plot: "Plot", bars: Sequence[Bar], label: str, least: int) -> None:
    """The plot has room for at least `least` rows, so that a few bars are not drawn too thick."""
    colours, x = theme.current(), scales.fitting([end for bar in bars for end in bar.figure.reach()], label)
    names, written = (
        scales.rows(words, least) for words in zip(*((b.name, b.written) for b in bars), strict=True)
    )
    left, ends = x.low if x.log else 0, x.place([bar.figure.value for bar in bars])
    boxes = [QRectF(left, -row - 0.33, end - left, 0.66) for row, end in enumerate(ends)]
    with plot.drawing(x, names, written):
        plot.boxes(boxes, [bar.colour for bar in bars])
        for row, (_, figure, *_) in enumerate(bars):
            if figure.spread:
                plot.line(figure.whisker(x), [-row, -row], colours.text, 1.5)
            if figure.limit:
                plot.line([figure.limit] * 2, [-row - 0.44, -row + 0.44], colours.muted, 1.3, _DASHED)
        plot.hint_with(lambda: ((box, bar.figure.hint) for box, bar in zip(boxes, bars, strict=True)))
