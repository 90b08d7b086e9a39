"""A pyqtgraph plot that is described anew for each drawing, and reuses its items.

It keeps each drawing as a `Sketch` too, from which the chart is printed.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import ArrayLike, NDArray
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetrics, QHelpEvent, QPainter
from PySide6.QtWidgets import QToolTip

from .. import theme
from ..style import font
from ..widgets.basics import as_tooltip
from .captions import Caption, along, place
from .legend import LINE_STYLES, rgba
from .scales import Scale
from .sketch import Boxes, Cells, Dots, Line, Series, Sketch, Table

_TICK_PIXELS = 10
_REACH_PIXELS = 14
_AXIS_PIXELS, _TALLEST = 42, (1 << 24) - 1

Hints = Callable[[], Iterable[tuple[QRectF, str]]]
"""Gives tooltips and their places on the axes. It is called only when the pointer rests."""


class _Captions(pg.GraphicsObject):
    def __init__(self) -> None:
        super().__init__()
        self.captions: Sequence[Caption] = ()
        self.area = QRectF()
        self.sketch: Sketch | None = None

    def boundingRect(self) -> QRectF:
        return self.area

    def paint(self, painter: QPainter, *_: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        to_pixels = painter.transform()
        painter.resetTransform()
        painter.setFont(font(_TICK_PIXELS))
        inked = None
        if self.sketch and any(caption.until is None for caption in self.captions):
            inked = along(
                (one.x * to_pixels.m11() + to_pixels.dx(), one.y * to_pixels.m22() + to_pixels.dy())
                for one in self.sketch.marks
                if isinstance(one, Line)
            )
        for box, text, colour in place(self.captions, to_pixels, self.area, painter.fontMetrics(), inked):
            painter.setPen(colour)
            painter.drawText(box, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextDontClip, text)


class _Axis(pg.AxisItem):
    def boundingRect(self) -> QRectF:
        """With a grid, pyqtgraph leaves no room for the labels at the two ends, and drops them."""
        across, down = (20, 0) if self.orientation == "bottom" else (0, 8)
        return super().boundingRect().adjusted(-across, -down, across, down)


class Plot(pg.GraphicsView):
    def __init__(self) -> None:
        super().__init__()
        self._item: Any = pg.PlotItem(
            enableMenu=False, axisItems={side: _Axis(side) for side in ("left", "bottom")}
        )
        self._item.setMouseEnabled(False, False)
        self._item.hideButtons()
        self._item.disableAutoRange()
        self._item.setContentsMargins(0, 6, 0, 0)
        self.setCentralItem(self._item)
        self.setMinimumHeight(70)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._axes: dict[str, tuple[Scale | None, bool]] = {}
        self._pools: dict[type, list[Any]] = {}
        self._used: list[Any] = []
        self._hints: Hints = list
        self._hint_of_place: Callable[[float, float], str] | None = None
        self._x = self._y = Scale(0, 1, ())
        self.density = 1.0  # device pixels per logical pixel; pen widths are in device pixels
        self.sketch = Sketch(self._x, self._y)
        self.printing = False  # The next drawing is only sketched, and the screen keeps the last.
        self._loose = True  # Each line and set of dots is a series of its own.

    @contextlib.contextmanager
    def drawing(self, x: Scale, y: Scale, right: Scale | None = None) -> Iterator[None]:
        """Marks added in this block replace the last drawing. Later marks lie on top."""
        self._x, self._y, self.sketch = x, y, Sketch(x, y, right)
        if self.printing:
            yield
            return
        self._used, self._hints, self._hint_of_place = [], list, None
        tallest = round(y.row_pixels * (y.high - y.low)) + _AXIS_PIXELS if y.row_pixels else _TALLEST
        self.setMaximumHeight(max(tallest, self.minimumHeight()))
        for side, scale in (("bottom", self._thinned(x) if x.crowded else x), ("left", y), ("right", right)):
            if self._axes.get(side) != (wanted := (scale, theme.current().dark)):
                self._axes[side] = wanted
                self._set_axis(side, scale or Scale(0, 1, (), grid=False))
                self._item.setRange(xRange=(x.low, x.high), yRange=(y.low, y.high), padding=0)
        yield
        for pool in self._pools.values():
            for item in pool:
                item.setVisible(item in self._used)

    def _thinned(self, x: Scale) -> Scale:
        """Words that would touch are pushed apart with spaces. If that is too far, the second is left out."""
        metrics, ticks, reached = QFontMetrics(font(_TICK_PIXELS)), list[tuple[float, str]](), -math.inf
        for at, words in x.ticks:
            middle, half = at / self.pixel_width(), metrics.horizontalAdvance(words) / 2 + 3
            overlap = max(0, reached - (middle - half))
            # A word that was already pushed one way cannot be pushed back.
            if overlap > 1.5 * half or (overlap and not ticks[-1][1][:1].strip()):
                ticks.append((at, ""))
                continue
            if padding := "\N{NO-BREAK SPACE}" * math.ceil(overlap / metrics.horizontalAdvance(" ")):
                ticks[-1] = ticks[-1][0], ticks[-1][1] + padding
            ticks.append((at, padding + words))
            reached = middle + half + overlap / 2
        return replace(x, ticks=tuple(ticks))

    @contextlib.contextmanager
    def standing_for(self, series: Iterable[Series]) -> Iterator[None]:
        """The marks of this block are parts of `series`, such as their whiskers, and mean nothing alone."""
        self.sketch.series += series
        self._loose = False
        try:
            yield
        finally:
            self._loose = True

    def tabulate(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Give the "Chart data", if it cannot be read off the axes. `rows` is read only on export."""
        if self.printing:
            self.sketch.table = Table(headings, list(rows))

    def _set_axis(self, side: str, scale: Scale) -> None:
        colours, axis = theme.current(), self._item.getAxis(side)
        self.setBackground(colours.card)
        axis.show()
        tick_font = font(scale.text_pixels or _TICK_PIXELS)
        axis.setStyle(tickFont=tick_font, tickLength=0, tickAlpha=255, hideOverlappingLabels=False)
        axis.setPen(colours.border if side == "bottom" else pg.mkPen(None))
        axis.setTickPen(colours.raised)
        axis.setTextPen(colours.text if scale.text_pixels else colours.muted)
        axis.setGrid(255 if scale.grid else False)
        axis.setTicks([list(scale.ticks)])
        axis.setZValue(-1000)
        axis.enableAutoSIPrefix(False)
        axis.setLabel(scale.label or None, color=colours.muted, **{"font-size": f"{_TICK_PIXELS}px"})
        if side == "bottom":
            axis.setHeight(34 if scale.label else 18)
        else:
            metrics = QFontMetrics(tick_font)
            widest = max((metrics.horizontalAdvance(text) for _, text in scale.ticks), default=8)
            axis.setWidth(max(58, widest + 26) if scale.label else widest + 10)

    def _next(self, kind: type, **options: Any) -> Any:
        pool = self._pools.setdefault(kind, [])
        index = sum(type(item) is kind for item in self._used)
        if index == len(pool):
            pool.append(kind(**options))
            self._item.getViewBox().addItem(pool[-1], ignoreBounds=True)
        pool[index].setZValue(len(self._used))
        self._used.append(pool[index])
        return pool[index]

    def line(
        self,
        x: ArrayLike,
        y: Sequence[float | None],
        colour: str | QColor,
        width: float = 2,
        style: Qt.PenStyle = Qt.PenStyle.SolidLine,
    ) -> None:
        """None in `y` is a gap."""
        line = Line(self._x.place(x), self._y.place(y), rgba(colour), width, LINE_STYLES.get(style, "-."))
        self.sketch.marks.append(line)
        if not self.printing:
            pen = pg.mkPen(colour, width=width * self.density, style=style)
            self._next(pg.PlotCurveItem).setData(line.x, line.y, pen=pen, connect="finite", antialias=True)
        elif self._loose:
            self.sketch.series.append(Series("", line.x, line.y, line.colour, line.style))

    def dots(
        self, x: ArrayLike, y: ArrayLike, colour: str | QColor, symbol: str = "o", hollow: bool = False
    ) -> None:
        dots = Dots(self._x.place(x), self._y.place(y), rgba(colour), symbol, hollow)
        if not self.printing:
            pen = pg.mkPen(colour, width=1.5 * self.density)
            brush = pg.mkBrush(theme.current().card if hollow else colour)
            self._next(pg.ScatterPlotItem, useCache=False).setData(
                dots.x, dots.y, pen=pen, brush=brush, symbol=symbol, size=7, antialias=True
            )
            return
        self.sketch.marks.append(dots)
        if self._loose:
            self.sketch.series.append(Series("", dots.x, dots.y, dots.colour, symbol=symbol))

    def boxes(
        self, boxes: Sequence[QRectF], colours: Sequence[str | QColor], outline: str | None = None
    ) -> None:
        """Draw rectangles, in axis coordinates."""
        if not boxes:
            return
        corners = np.array([box.getCoords() for box in boxes])
        if self.printing:
            self.sketch.marks.append(Boxes(corners, list(map(rgba, colours)), outline and rgba(outline)))
        else:
            x0, y0, x1, y1 = corners.T
            item = self._next(pg.BarGraphItem, x0=[0], x1=[0], y0=[0], y1=[0])
            item.setOpts(x0=x0, x1=x1, y0=y0, y1=y1, brushes=list(colours), pen=pg.mkPen(outline))

    def cells(self, colours: NDArray[np.uint8]) -> None:
        """Fill the plot with a grid of `colours` (row, column, RGB). As boxes, thousands would be slow."""
        if self.printing:
            return self.sketch.marks.append(Cells(colours))
        item, x, y = self._next(pg.ImageItem, axisOrder="row-major"), self._x, self._y
        item.setImage(np.ascontiguousarray(colours[::-1]), autoLevels=False)
        item.setRect(QRectF(x.low, y.low, x.high - x.low, y.high - y.low))

    def captions(self, captions: Sequence[Caption]) -> None:
        """Their positions are in axis coordinates."""
        self.sketch.captions += captions
        if self.printing:
            return
        item, x, y = self._next(_Captions), self._x, self._y
        item.prepareGeometryChange()
        item.captions, item.area = captions, QRectF(x.low, y.low, x.high - x.low, y.high - y.low)
        item.sketch = self.sketch
        item.update()

    def pixel_width(self) -> float:
        """The width of one pixel, in x-axis coordinates."""
        return (self._x.high - self._x.low) / max(100, self.width() - 80)

    def spot(self, x: float, y: float) -> QRectF:
        """The place of one point, for a hint."""
        return QRectF(float(self._x.place(x)), float(self._y.place(y)), 0, 0)

    def hint_with(self, hints: Hints) -> None:
        if not self.printing:
            self._hints = hints

    def hint_by_place(self, hint: Callable[[float, float], str]) -> None:
        """For `cells`: `hint` is given the pointer's place on the axes."""
        if not self.printing:
            self._hint_of_place = hint

    def hint_at(self, pointer: QPointF) -> str:
        if self._hint_of_place:
            place = self._item.getViewBox().mapSceneToView(pointer)
            return self._hint_of_place(place.x(), place.y())
        to_pixels = self._item.getViewBox().childGroup.sceneTransform()
        nearest, best = _REACH_PIXELS, ""
        for where, text in self._hints():
            box, x, y = to_pixels.mapRect(where), pointer.x(), pointer.y()
            away = math.hypot(
                max(box.left() - x, x - box.right(), 0), max(box.top() - y, y - box.bottom(), 0)
            )
            if away < nearest:
                nearest, best = away, text
        return best

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), as_tooltip(self.hint_at(QPointF(event.pos()))), self)
            return True
        return super().viewportEvent(event)
