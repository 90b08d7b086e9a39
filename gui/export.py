"""Saves charts as PNG, and the figures behind them as tidy CSV."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QBuffer, QPoint, QRect, QSize, Qt
from PySide6.QtGui import QFontMetrics, QImage, QPainter
from PySide6.QtWidgets import QFileDialog, QWidget

from ..core.paths import write_whole
from ..core.results.tables import to_csv
from . import theme
from .charts.chart import Chart, Row
from .style import font

CSV_VERSION = 1
_MARGIN = 10


def ask_where(parent: QWidget, name: str, suffix: str) -> Path | None:
    dialog = QFileDialog(parent, "Export", f"{name}.{suffix}", f"{suffix.upper()} (*.{suffix})")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(suffix)
    chosen = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    return chosen


def save_csv(charts: Sequence[Chart], hardware: str, path: Path) -> None:
    """One row a measured value, with the same columns for every chart."""
    rows = [(chart.name, *row, hardware, CSV_VERSION) for chart in charts for row in chart.rows()]
    text = to_csv(("chart", *Row._fields, "hardware", "version"), rows)
    write_whole(path, text.encode("utf-8", "replace"))


def save_png(charts: Sequence[Chart], caption: str, path: Path) -> None:
    """`charts` in a grid, at twice the screen's resolution, above `caption`."""
    scale, colours = 2 * charts[0].devicePixelRatioF(), theme.current()
    columns, corners, width, top = 3 if len(charts) == 3 else 2, [], 0, 0
    for first in range(0, len(charts), columns):
        left, across = 0, charts[first : first + columns]
        for chart in across:
            corners.append(QPoint(left + _MARGIN, top + _MARGIN))
            left += chart.width() + _MARGIN
        width, top = max(width, left), top + max(chart.height() for chart in across) + _MARGIN
    wrap, area = Qt.TextFlag.TextWordWrap, QRect(_MARGIN + 2, top + _MARGIN, width - _MARGIN - 4, 10_000)
    text_height = QFontMetrics(font(11)).boundingRect(area, wrap, caption).height()

    image = QImage(
        QSize(width + _MARGIN, area.top() + text_height + _MARGIN) * scale, QImage.Format.Format_RGB32
    )
    image.setDevicePixelRatio(scale)
    image.fill(colours.window)
    with QPainter(image) as painter:
        for corner, chart in zip(corners, charts, strict=True):
            painter.drawImage(corner, chart.picture(scale))
        painter.setFont(font(11))
        painter.setPen(colours.muted)
        painter.drawText(area, wrap, caption)
    image.setText("Title", "; ".join(chart.title.text() for chart in charts))
    image.setText("Description", caption)
    write_png(image, path)


def write_png(image: QImage, path: Path) -> None:
    buffer = QBuffer()
    image.save(buffer, "PNG")  # pyright: ignore[reportCallIssue, reportArgumentType]
    write_whole(path, bytes(buffer.data().data()))
