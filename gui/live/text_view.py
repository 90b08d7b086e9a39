"""The text, tinted by the backend that made it. It holds only the transcript's tail."""

import itertools

from PySide6.QtCore import QEvent, QPoint, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QFont, QHelpEvent, QMouseEvent, QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QApplication, QPlainTextEdit, QToolTip

from ...core.system import figures
from .. import theme
from ..language import tr
from ..widgets.basics import as_tooltip
from .transcript import Transcript

TAIL_RUNNING, TAIL_AT_REST = 4000, 30_000
"""The most characters in the widget: laying them out costs the engine time."""


def _format(look: tuple[str, bool] | None) -> QTextCharFormat:
    result, colours = QTextCharFormat(), theme.current()
    if look is None:
        result.setFontWeight(QFont.Weight.Bold)
    elif look[1]:
        result.setFontItalic(True)
        result.setForeground(QColor(colours.muted))
    else:
        result.setBackground(theme.faded(colours.backend(look[0]), 0.26 if colours.dark else 0.2))
    return result


def describe(transcript: Transcript, position: int) -> str:
    """The token that made the character at `position`."""
    if (found := transcript.token_at(position)) is None:
        return ""
    tokens, index, record = found
    chunk = tokens.chunk
    took, chance = figures.duration(chunk.elapsed_ns[index] / 1000), float(chunk.probabilities[index])
    lines = (
        tr(
            "{text!r}: new token {number}, id {id}",
            text=tokens.texts[index],
            number=tokens.first + index,
            id=chunk.tokens[index],
        ),
        f"{record.variant}, {record.precision}",
        tr("{time}, probability {chance}", time=took, chance=figures.percent(chance)),
        tr("Made while something else was loading, so left out of the figures.")
        if tokens.provisional
        else tr("Click for its timeline."),
    )
    return "\n".join(lines)


class TextView(QPlainTextEdit):
    token_picked = Signal(object)  # its serial

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(readOnly=True, undoRedoEnabled=False)
        self.setProperty("role", "story")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setPlaceholderText(tr("The text appears here, tinted by the backend that made it."))
        self._transcript = transcript
        self._end = 0  # in the transcript
        self._dark = theme.current().dark
        self._following = True
        self._pressed: int | None = None  # the serial of the token under the last press
        self._click = QTimer(self, singleShot=True, interval=min(250, QApplication.doubleClickInterval()))
        self._click.timeout.connect(self._pick)
        self.verticalScrollBar().rangeChanged.connect(self._follow)
        self.verticalScrollBar().actionTriggered.connect(self._scrolled)

    @property
    def _start(self) -> int:
        return self._end - (self.document().characterCount() - 1)

    def refresh(self, running: bool) -> None:
        """Add what is new, in one piece for each tint."""
        transcript, tail = self._transcript, TAIL_RUNNING if running else TAIL_AT_REST
        wanted = max(transcript.start, transcript.end - tail)
        recoloured, self._dark = self._dark != theme.current().dark, theme.current().dark
        afresh = recoloured or not self._start <= wanted < self._end
        if not afresh and self._end == transcript.end and self._start >= transcript.start:
            return
        if afresh and self._start == self._end == wanted == transcript.end:
            return
        self._following |= afresh
        cursor = QTextCursor(self.document())
        cursor.beginEditBlock()
        if afresh:
            cursor.select(QTextCursor.SelectionType.Document)
        elif self._start < transcript.start or wanted - self._start > tail // 2:
            cursor.setPosition(wanted - self._start, QTextCursor.MoveMode.KeepAnchor)
        cursor.removeSelectedText()
        cursor.movePosition(QTextCursor.MoveOperation.End)
        passages = transcript.since(wanted if afresh else self._end)
        for look, same in itertools.groupby(passages, lambda passage: passage.look):
            text = "".join(passage.text for passage in same)[-tail:]
            cursor.insertText(text.replace("\r", " "), _format(look))  # Qt would fold \r\n into one
        self._end = transcript.end
        cursor.endEditBlock()
        self._follow()

    def _follow(self) -> None:
        if self._following:
            self.verticalScrollBar().setValue(self.verticalScrollBar().maximum())

    def _scrolled(self) -> None:
        """The end stays in view until the user scrolls away from it."""
        bar = self.verticalScrollBar()
        self._following = bar.sliderPosition() >= bar.maximum()

    def _position_at(self, pointer: QPoint) -> int:
        """In the transcript; -1 where there is no text."""
        cursor = self.cursorForPosition(pointer)
        edge = self.cursorRect(cursor)
        if abs(edge.center().y() - pointer.y()) > edge.height() or pointer.x() > edge.x() + edge.height():
            return -1
        return self._start + cursor.position() - (pointer.x() < edge.x())

    def hint_at(self, pointer: QPoint) -> str:
        return describe(self._transcript, self._position_at(pointer))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """The token is noted now, since the text may have moved by the release."""
        picking = event.button() == Qt.MouseButton.LeftButton and not self.textCursor().hasSelection()
        self._pressed = (
            self._transcript.serial_at(self._position_at(event.position().toPoint())) if picking else None
        )
        super().mousePressEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        self._click.start()  # A second click would select the word instead.

    def _pick(self) -> None:
        if self._pressed is not None and not self.textCursor().hasSelection():
            self.token_picked.emit(self._pressed)
        self._pressed = None

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), as_tooltip(self.hint_at(event.pos())), self)
            return True
        return super().viewportEvent(event)
