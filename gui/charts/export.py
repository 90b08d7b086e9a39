"""Saves charts as PNG or SVG, and the figures behind them as tidy CSV."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from PySide6.QtCore import QBuffer, QCoreApplication, QEvent, QLocale, QPoint, QRect, QSize, Qt
from PySide6.QtGui import QFontMetrics, QImage, QPainter
from PySide6.QtWidgets import QApplication, QFileDialog, QWidget

from ...core.results.exports import to_text
from ...core.results.report import Picture
from ...core.results.tables import to_csv
from ...core.system import paths
from ...core.system.errors import UserError
from ...core.system.figures import printable
from .. import style, theme
from ..language import tr
from ..style import font
from .chart import Chart, CsvRow

CSV_VERSION = 1
_MARGIN = 10
_LONGEST_SIDE = 32_767  # in pixels; QPainter's coordinates are not reliable beyond it
_WRAP = Qt.TextFlag.TextWordWrap


def ask_where(parent: QWidget, name: str, suffix: str) -> Path | None:
    """Ask for a file to save to or, with no `suffix`, for the name of a new folder."""
    kinds = f"{suffix.upper()} (*.{suffix})" if suffix else ""
    dialog = QFileDialog(parent, tr("Export"), f"{name}.{suffix}".rstrip("."), kinds)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(suffix)
    chosen = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    return chosen


class ChartImage:
    """`charts` in a grid, above a line that says what they were measured on."""

    def __init__(self, charts: Sequence[Chart], this_machine: str = "") -> None:
        self._charts, self._this_machine = charts, this_machine
        machines = (name for chart in charts for name in self._hardware(chart).split("; "))
        self._caption = "; ".join(dict.fromkeys(filter(None, machines)))
        self.title = "; ".join(dict.fromkeys(chart.title.text() for chart in charts))
        columns, self._corners, width, top = 3 if len(charts) == 3 else 2, list[QPoint](), 0, 0
        for first in range(0, len(charts), columns):
            left, across = 0, charts[first : first + columns]
            for chart in across:
                self._corners.append(QPoint(left + _MARGIN, top + _MARGIN))
                left += chart.width() + _MARGIN
            width, top = max(width, left), top + max(chart.height() for chart in across) + _MARGIN
        self._area = QRect(_MARGIN + 2, top + _MARGIN, width - _MARGIN - 4, 10_000)
        text_height = QFontMetrics(font(11)).boundingRect(self._area, _WRAP, self._caption).height()
        self._whole = QRect(QPoint(), QSize(width + _MARGIN, self._area.top() + text_height + _MARGIN))

    def _hardware(self, chart: Chart) -> str:
        return chart.hardware() or ("" if chart.results() else self._this_machine)

    def _paint(self, painter: QPainter, background: str | None) -> None:
        colours = theme.current()
        painter.fillRect(self._whole, background or colours.window)
        for corner, chart in zip(self._corners, self._charts, strict=True):
            chart.paint_on(painter, corner)
        painter.setFont(font(11))
        painter.setPen(colours.muted)
        painter.drawText(self._area, _WRAP, self._caption)

    def image(self, background: str | None = None) -> QImage:
        """Render at twice the screen's resolution."""
        scale = 2 * self._charts[0].devicePixelRatioF()
        size = self._whole.size() * scale
        drawable = max(size.width(), size.height()) <= _LONGEST_SIDE
        if not drawable or (image := QImage(size, QImage.Format.Format_RGB32)).isNull():
            raise _too_large(size)
        image.setDevicePixelRatio(scale)
        with QPainter(image) as painter:
            self._paint(painter, background)
        image.setText("Title", self.title)
        image.setText("Description", self._caption)
        return image

    def svg(self, background: str | None = None) -> bytes:
        from PySide6.QtSvg import QSvgGenerator

        buffer, drawing = QBuffer(), QSvgGenerator()
        drawing.setOutputDevice(buffer)
        drawing.setSize(self._whole.size())
        drawing.setViewBox(self._whole)
        drawing.setResolution(self._charts[0].logicalDpiX())
        drawing.setTitle(self.title)
        drawing.setDescription(self._caption)
        with QPainter(drawing) as painter:
            self._paint(painter, background)
        return printable(bytes(buffer.data().data()).decode(errors="replace").replace("\r", "")).encode()

    def csv(self) -> str:
        """One row a stored result; or else one a measured value, with the same columns for every chart."""
        if results := {id(one.record): one for chart in self._charts for one in chart.results()}:
            return to_text(list(results.values()), "csv")
        rows = [
            (chart.name, *row, self._hardware(chart), CSV_VERSION)
            for chart in self._charts
            for row in chart.rows()
        ]
        return to_csv(("chart", *CsvRow._fields, "hardware", "version"), rows)

    def save(self, path: Path, form: str) -> None:
        if form == "csv":
            paths.write_text(path, self.csv())
        else:
            paths.write_whole(path, self.svg() if form == "svg" else png(self.image()))

    def copy(self) -> None:
        QApplication.clipboard().setImage(self.image())


def _too_large(size: QSize) -> UserError:
    return UserError(
        tr(
            "A picture of {width:,} × {height:,} pixels is too large. Choose fewer runs, or export SVG.",
            width=size.width(),
            height=size.height(),
        )
    )


def png(image: QImage) -> bytes:
    buffer = QBuffer()
    if not image.save(buffer, "PNG"):  # pyright: ignore[reportCallIssue, reportArgumentType]
        raise _too_large(image.size())
    return bytes(buffer.data().data())


@contextlib.contextmanager
def off_screen(charts: Sequence[Chart]) -> Iterator[None]:
    """Lay out `charts`, which belong to no window, in the light scheme; and then delete them."""
    before = theme.current()
    theme.use(theme.LIGHT)
    style.prefer_chinese_forms(QLocale.system())
    try:
        for chart in charts:
            chart.setStyleSheet(style.sheet(theme.LIGHT))
            chart.setAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
            chart.setAttribute(Qt.WidgetAttribute.WA_QuitOnClose, False)
            chart.show()
        yield
    finally:
        theme.use(before)
        for chart in charts:
            chart.close()
            chart.deleteLater()
            QCoreApplication.sendPostedEvents(chart, QEvent.Type.DeferredDelete)


def for_print(chart: Chart, number: int) -> Picture:
    """`chart`, which belongs to no window, on white paper."""
    with off_screen([chart]):
        figure, paper = ChartImage([chart]), theme.LIGHT.card
        svg, image = figure.svg(paper), png(figure.image(paper))
        return Picture(f"{number:02}-{chart.name}", f"{figure.title}: {chart.subject.text()}", svg, image)
