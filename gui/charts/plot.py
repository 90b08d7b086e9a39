"""A pyqtgraph plot that is described anew for each drawing, and reuses its items."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import ArrayLike
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetrics, QHelpEvent, QPainter
from PySide6.QtWidgets import QToolTip

from .. import theme
from ..style import font
from ..widgets.basics import as_tooltip
from .captions import Caption, place
from .scales import Scale

_TICK_PIXELS = 10
_REACH_PIXELS = 14

Hints = Callable[[], Iterable[tuple[QRectF, str]]]
"""Gives tooltips and their places on the axes. It is called only when the pointer rests."""


class _Captions(pg.GraphicsObject):
    def __init__(self) -> None:
        super().__init__()
        self.captions: Sequence[Caption] = ()
        self.area = QRectF()

    def boundingRect(self) -> QRectF:
        return self.area

    def paint(self, painter: QPainter, *_: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        to_pixels = painter.transform()
        painter.resetTransform()
        painter.setFont(font(_TICK_PIXELS))
        for box, text, colour in place(self.captions, to_pixels, self.area, painter.fontMetrics()):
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
        self._x = self._y = Scale(0, 1, ())
        self.density = 1.0  # device pixels per logical pixel; pen widths are in device pixels

    @contextlib.contextmanager
    def drawing(self, x: Scale, y: Scale, right: Scale | None = None) -> Iterator[None]:
        """Marks added in this block replace the last drawing. Later marks lie on top."""
        self._x, self._y, self._used, self._hints = x, y, [], list
        for side, scale in (("bottom", x), ("left", y), ("right", right)):
            if self._axes.get(side) != (wanted := (scale, theme.current().dark)):
                self._axes[side] = wanted
                self._set_axis(side, scale or Scale(0, 1, (), grid=False))
                self._item.setRange(xRange=(x.low, x.high), yRange=(y.low, y.high), padding=0)
        yield
        for pool in self._pools.values():
            for item in pool:
                item.setVisible(item in self._used)

    def _set_axis(self, side: str, scale: Scale) -> None:
        colours, axis = theme.current(), self._item.getAxis(side)
        self.setBackground(colours.card)
        axis.show()
        axis.setStyle(tickFont=font(_TICK_PIXELS), tickLength=0, tickAlpha=255, hideOverlappingLabels=False)
        axis.setPen(colours.border if side == "bottom" else pg.mkPen(None))
        axis.setTickPen(colours.raised)
        axis.setTextPen(colours.muted)
        axis.setGrid(255 if scale.grid else False)
        axis.setTicks([list(scale.ticks)])
        axis.setZValue(-1000)
        axis.enableAutoSIPrefix(False)
        axis.setLabel(scale.label or None, color=colours.muted, **{"font-size": f"{_TICK_PIXELS}px"})
        if side == "bottom":
            axis.setHeight(34 if scale.label else 18)
        else:
            metrics = QFontMetrics(font(_TICK_PIXELS))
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
        pen = pg.mkPen(colour, width=width * self.density, style=style)
        self._next(pg.PlotCurveItem).setData(
            self._x.place(x), self._y.place(y), pen=pen, connect="finite", antialias=True
        )

    def dots(self, x: ArrayLike, y: ArrayLike, colour: str, symbol: str = "o", hollow: bool = False) -> None:
        pen = pg.mkPen(colour, width=1.5 * self.density)
        brush = pg.mkBrush(theme.current().card if hollow else colour)
        self._next(pg.ScatterPlotItem, useCache=False).setData(
            self._x.place(x), self._y.place(y), pen=pen, brush=brush, symbol=symbol, size=7, antialias=True
        )

    def boxes(
        self, boxes: Sequence[QRectF], colours: Sequence[str | QColor], outline: str | None = None
    ) -> None:
        """Draw rectangles, in axis coordinates."""
        if boxes:
            x0, y0, x1, y1 = np.array([box.getCoords() for box in boxes]).T
            item = self._next(pg.BarGraphItem, x0=[0], x1=[0], y0=[0], y1=[0])
            item.setOpts(x0=x0, x1=x1, y0=y0, y1=y1, brushes=list(colours), pen=pg.mkPen(outline))

    def captions(self, captions: Sequence[Caption]) -> None:
        """Their positions are in axis coordinates."""
        item, x, y = self._next(_Captions), self._x, self._y
        item.prepareGeometryChange()
        item.captions, item.area = captions, QRectF(x.low, y.low, x.high - x.low, y.high - y.low)
        item.update()

    def pixel_width(self) -> float:
        """The width of one pixel, in x-axis coordinates."""
        return (self._x.high - self._x.low) / max(100, self.width() - 80)

    def spot(self, x: float, y: float) -> QRectF:
        """The place of one point, for a hint."""
        return QRectF(float(self._x.place(x)), float(self._y.place(y)), 0, 0)

    def hint_with(self, hints: Hints) -> None:
        self._hints = hints

    def hint_at(self, pointer: QPointF) -> str:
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
