"""A read-only listing of source or machine code. Only the rows in view are drawn, so it may be long."""

import bisect
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from PySide6.QtCore import QPointF, QRect, QRectF, Qt, Signal
from PySide6.QtGui import (
    QAction,
    QColor,
    QFont,
    QFontMetricsF,
    QKeySequence,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
)
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QFrame

from ...core.backend import instructions
from .. import theme
from ..language import tr
from .highlighting import COMMENT, JUMP, LOAD, VECTOR, Ink, Span, code_font, colour, instruction_ink

_ROW, _PAD, _SWATCH = 16, 4, 8  # pixels
_HANG, _FEWEST_COLUMNS = 4, 24  # characters: the indent of a wrapped line's later rows, and of a row
_OPCODE_COLUMNS = 12
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter


@dataclass(frozen=True)
class Line:
    spans: Sequence[Span] = ()
    role: Literal["code", "heading", "caption"] = "code"
    marks: Sequence[Span] = ()  # in the margin, a character each
    bar: Ink | None = None  # down the margin's edge

    @property
    def text(self) -> str:
        return "".join(span.text for span in self.spans)


class Note(NamedTuple):
    """A few words at the right of a line, after a swatch if it has a colour."""

    text: str
    colour: str | None = None


def assembly_lines(code: Sequence[str], language: str) -> list[Line]:
    """A line for each of `code`. V marks a vector instruction, L a load, and a bar an inner loop."""
    looping = set(itertools.chain(*instructions.inner_loops(code, language)))
    lines = []
    for index, text in enumerate(code):
        traits, ink = instructions.classify(text, language), instruction_ink(text, language)
        if not instructions.is_label(text):
            opcode, operands = instructions.split(text)
            before = text.partition(opcode)[0].lstrip()
            text = f"  {before + opcode:<{_OPCODE_COLUMNS}} {operands}".rstrip()
        marks = Span("V" if traits.vector else " ", VECTOR), Span("L" if traits.load else " ", LOAD)
        lines.append(Line([Span(text, ink)], marks=marks, bar=JUMP if index in looping else None))
    return lines


def _wrapped(text: str, columns: int) -> Iterator[tuple[int, int, int]]:
    """The indent, start and end of each row. A row ends after a space if it can."""
    start, indent = 0, 0
    hanging = min(len(text) - len(text.lstrip()) + _HANG, columns // 2)
    while len(text) - start > columns - indent:
        limit = start + columns - indent
        end = text.rfind(" ", start + (columns - indent) // 2, limit + 1) + 1 or limit
        yield indent, start, end
        start, indent = end, hanging
    yield indent, start, len(text)


class Listing(QAbstractScrollArea):
    """Lines are counted from 0. Long ones are wrapped, and the last heading stays at the top."""

    line_picked = Signal(int)
    scrolled = Signal(int)  # by the user, so that this line is at the top

    def __init__(self) -> None:
        super().__init__()
        self.lines: Sequence[Line] = ()
        self.notes: Mapping[int, Sequence[Note]] = {}
        self.tinted: Collection[int] = ()
        self.empty = ""  # what is said while there are no lines
        self._texts: list[str] = []
        self._headings: list[int] = []
        self._first_rows = [0]  # of each line, and then the number of rows
        self._font, self._columns, self._margin = code_font(), 0, 0.0
        self._advance = QFontMetricsF(self._font).horizontalAdvance("0")
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self.copy = QAction(tr("Copy all"), self)
        self.copy.setShortcut(QKeySequence.StandardKey.Copy)
        self.copy.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        self.copy.triggered.connect(lambda: QApplication.clipboard().setText(self.text()))
        self.addAction(self.copy)
        self.verticalScrollBar().actionTriggered.connect(self._report_scroll)

    def text(self) -> str:
        return "\n".join(self._texts)

    def show_lines(self, lines: Sequence[Line], empty: str = "") -> None:
        self.lines, self.empty, self.notes, self.tinted = lines, empty, {}, ()
        self._texts = [line.text for line in lines]
        self._headings = [index for index, line in enumerate(lines) if line.role == "heading"]
        self._margin = 2 * _PAD + self._advance * max((len(line.marks) for line in lines), default=0)
        self._lay_out()
        self.verticalScrollBar().setValue(0)
        policy = Qt.ScrollBarPolicy  # Not "as needed": the bar's width changes how many rows there are.
        self.setVerticalScrollBarPolicy(policy.ScrollBarAlwaysOn if lines else policy.ScrollBarAlwaysOff)

    def set_notes(self, notes: Mapping[int, Sequence[Note]]) -> None:
        """Only the rows whose notes have changed are drawn again."""
        before, self.notes = self.notes, notes
        for index in before.keys() | notes.keys():
            if before.get(index) != notes.get(index):
                row = self._first_rows[index + 1] - 1 - self.verticalScrollBar().value()
                top = 0 if index == self._heading_in_view() else row * _ROW
                self.viewport().update(QRect(0, top, self.viewport().width(), _ROW))

    def tint(self, lines: Collection[int]) -> None:
        self.tinted = lines
        self.viewport().update()

    def scroll_to(self, line: int) -> None:
        """Put `line` at the top, under its heading, or as near to there as the end allows."""
        covered = line not in self._headings and any(heading < line for heading in self._headings)
        self.verticalScrollBar().setValue(self._first_rows[max(0, min(line, len(self.lines)))] - covered)

    def _heading_in_view(self) -> int | None:
        top = self._line_at(0)
        return max((heading for heading in self._headings if heading <= top), default=None)

    def lines_in_view(self) -> range:
        last = self._line_at(self.viewport().height() - 1)
        return range(self._line_at(0), min(last + 1, len(self.lines)))

    def _report_scroll(self) -> None:
        row = self.verticalScrollBar().sliderPosition()  # The bar's value has not followed it yet.
        self.scrolled.emit(bisect.bisect_right(self._first_rows, row) - 1)

    def _line_at(self, y: int) -> int:
        return bisect.bisect_right(self._first_rows, self.verticalScrollBar().value() + y // _ROW) - 1

    def _rows(self, index: int) -> list[tuple[int, int, int]]:
        text = self._texts[index]
        fits = len(text) <= self._columns or self.lines[index].role != "code"
        return [(0, 0, len(text))] if fits else list(_wrapped(text, self._columns))

    def _lay_out(self) -> None:
        view, bar = self.viewport(), self.verticalScrollBar()
        self._columns = max(_FEWEST_COLUMNS, int((view.width() - self._margin - _PAD) / self._advance))
        self._first_rows = [0, *itertools.accumulate(len(self._rows(i)) for i in range(len(self.lines)))]
        bar.setPageStep(view.height() // _ROW)
        last_heading = self._first_rows[max(self._headings, default=0)]  # which can be scrolled to the top
        bar.setMaximum(max(last_heading, self._first_rows[-1] - bar.pageStep()))
        bar.setEnabled(bar.maximum() > 0)
        view.update()

    def resizeEvent(self, arg__1: QResizeEvent) -> None:
        top = self._line_at(0)
        self._lay_out()
        self.verticalScrollBar().setValue(self._first_rows[top])

    def mousePressEvent(self, arg__1: QMouseEvent) -> None:
        line = self._line_at(int(arg__1.position().y()))
        if arg__1.button() == Qt.MouseButton.LeftButton and line < len(self.lines):
            self.line_picked.emit(line)

    def paintEvent(self, arg__1: QPaintEvent) -> None:
        area, colours = arg__1.rect(), theme.current()
        with QPainter(self.viewport()) as painter:
            painter.fillRect(area, QColor(colours.card))
            if not self.lines:
                painter.setPen(colours.muted)
                room = self.viewport().rect().adjusted(16, 0, -16, 0)
                painter.drawText(room, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self.empty)
            last = min(self._line_at(area.bottom()) + 1, len(self.lines))
            width, scrolled = self.viewport().width(), self.verticalScrollBar().value()
            painter.setClipRect(0, 0, width, self.viewport().height() // _ROW * _ROW)  # whole rows only
            for index in range(self._line_at(area.top()), last):
                row, end = (self._first_rows[at] - scrolled for at in (index, index + 1))
                if arg__1.region().intersects(QRect(0, row * _ROW, width, (end - row) * _ROW)):
                    self._paint_line(painter, index, row)
            if (heading := self._heading_in_view()) is not None:
                self._paint_line(painter, heading, 0)

    def _paint_line(self, painter: QPainter, index: int, first_row: int) -> None:
        line, rows, colours = self.lines[index], self._rows(index), theme.current()
        top = first_row * _ROW
        box = QRectF(0, top, self.viewport().width(), len(rows) * _ROW)
        if line.role == "heading":
            painter.fillRect(box, QColor(colours.raised))
        if index in self.tinted:
            painter.fillRect(box, theme.faded(colours.accent, 0.14))
        if line.bar:
            painter.fillRect(QRectF(0, top, 2, box.height()), QColor(colour(line.bar)))
        if line.role == "code":
            painter.setFont(self._font)
            self._paint_spans(painter, line.marks, QPointF(_PAD + 1, top), 0, len(line.marks))
            for row, (indent, start, end) in enumerate(rows):
                corner = QPointF(self._margin + indent * self._advance, top + row * _ROW)
                self._paint_spans(painter, line.spans, corner, start, end)
        font = QFont(self.font())
        font.setPixelSize(11)
        font.setBold(line.role == "heading")
        painter.setFont(font)
        room = QRectF(_PAD + 1, box.bottom() - _ROW, box.width() - 2 * _PAD, _ROW)
        for note in reversed(self._fitting(painter, self.notes.get(index, ()), room.width())):
            room.setRight(self._paint_note(painter, note, room))
        if line.role != "code":
            heading = line.role == "heading"
            cut = Qt.TextElideMode.ElideRight if heading else Qt.TextElideMode.ElideLeft
            painter.setPen(colour(None if heading else COMMENT))
            painter.drawText(room, _LEFT, painter.fontMetrics().elidedText(line.text, cut, int(room.width())))

    def _paint_spans(
        self, painter: QPainter, spans: Sequence[Span], corner: QPointF, start: int, end: int
    ) -> None:
        at = 0
        for text, ink in spans:
            if (shown := text[max(0, start - at) : max(0, end - at)]).strip():
                left = corner.x() + max(0, at - start) * self._advance
                painter.setPen(colour(ink))
                painter.drawText(QPointF(left, corner.y() + _ROW - _PAD), shown)
            at += len(text)

    @staticmethod
    def _fitting(painter: QPainter, notes: Sequence[Note], width: float) -> Sequence[Note]:
        widths = (painter.fontMetrics().horizontalAdvance(note.text) + _SWATCH + 3 * _PAD for note in notes)
        return notes[: sum(total <= width + 2 * _PAD for total in itertools.accumulate(widths))]

    def _paint_note(self, painter: QPainter, note: Note, room: QRectF) -> float:
        """Gives where the room that it leaves ends."""
        left = room.right() - painter.fontMetrics().horizontalAdvance(note.text)
        painter.setPen(theme.current().text)
        painter.drawText(QRectF(left, room.top(), room.width(), _ROW), _LEFT, note.text)
        if note.colour:
            left -= _SWATCH + _PAD
            swatch = QRectF(left, room.top() + _PAD, _SWATCH, _SWATCH)
            painter.fillRect(swatch.adjusted(-1, -1, 1, 1), theme.faded(theme.current().text, 0.25))
            painter.fillRect(swatch, QColor(note.colour))
        return left - 2 * _PAD
