"""A legend that wraps under a chart's title, and never covers the data."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import (
    QColor,
    QFontMetrics,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QResizeEvent,
    QTransform,
)
from PySide6.QtWidgets import QWidget

from ...core.model.stages import STAGES
from .. import theme
from ..style import font
from ..widgets.basics import as_tooltip
from .sketch import Entry

_PIXELS, _ROW, _GAP = 10, 14, 9
LINE_STYLES = {Qt.PenStyle.SolidLine: "-", Qt.PenStyle.DashLine: "--", Qt.PenStyle.DotLine: ":"}  # or "-."


def rgba(colour: str | QColor) -> str:
    argb = QColor(colour).name(QColor.NameFormat.HexArgb)
    return f"#{argb[3:]}{argb[1:3]}"


class Key(NamedTuple):
    text: str
    colour: str
    mark: str | Qt.PenStyle = "o"  # one of pyqtgraph's symbols, or a line
    hollow: bool = False
    meaning: str = ""  # its tooltip

    def for_print(self) -> Entry:
        style, symbol = (
            ("", self.mark) if isinstance(self.mark, str) else (LINE_STYLES.get(self.mark, "-."), "")
        )
        return Entry(self.text, rgba(self.colour), style, symbol, self.hollow)


def stage_key(stage: str, mark: str = "s") -> Key:
    return Key(stage, theme.STAGE_COLOURS[stage], mark, meaning=STAGES[stage])


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.keys: Sequence[Key] = ()
        self.setFixedHeight(0)
        self.setMouseTracking(True)

    def show_keys(self, keys: Sequence[Key]) -> None:
        if keys != self.keys:
            self.keys = keys
            self._fit()
            self.update()

    def _places(self) -> Iterator[tuple[Key, int, int, int]]:
        """Each key, the left of its mark and of its text, and its top."""
        metrics, left, top = QFontMetrics(font(_PIXELS)), 0, 0
        for key in self.keys:
            mark = 11 if isinstance(key.mark, str) else 18
            width = mark + metrics.horizontalAdvance(key.text)
            if left and left + width > self.width():
                left, top = 0, top + _ROW
            yield key, left, left + mark, top
            left += width + _GAP

    def _fit(self) -> None:
        self.setFixedHeight(max((top + _ROW for *_, top in self._places()), default=0))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        x, y = event.position().x(), event.position().y()
        passed = [key for key, left, _, top in self._places() if left <= x and top <= y < top + _ROW]
        self.setToolTip(as_tooltip(passed[-1].meaning) if passed else "")

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit()

    def paintEvent(self, event: QPaintEvent) -> None:
        from pyqtgraph.graphicsItems.ScatterPlotItem import Symbols

        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(font(_PIXELS))
            for key, left, text_left, top in self._places():
                colour, middle = QColor(key.colour), top + _ROW / 2
                if isinstance(key.mark, str):
                    painter.setPen(QPen(colour, 1.2))
                    painter.setBrush(Qt.BrushStyle.NoBrush if key.hollow else colour)
                    painter.drawPath(
                        QTransform().translate(left + 4.5, middle).scale(7, 7).map(Symbols[key.mark])
                    )
                else:
                    painter.setPen(QPen(colour, 1.6, key.mark))
                    painter.drawLine(QPointF(left + 1, middle), QPointF(left + 14, middle))
                painter.setPen(theme.current().muted)
                painter.drawText(QPointF(text_left, middle + 3.5), key.text)
