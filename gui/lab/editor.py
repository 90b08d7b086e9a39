"""A view of code, with line numbers, highlighting, faults at their lines, and lines that are linked."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from PySide6.QtCore import QEvent, QRect, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontDatabase,
    QFontMetricsF,
    QHelpEvent,
    QKeyEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QSyntaxHighlighter,
    QTextCursor,
    QTextFormat,
)
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit, QToolTip, QWidget

from ...core.lab.listing import Fault
from .. import theme
from ..widgets.basics import as_tooltip

_LEXERS = {"cu": "cuda", "cubin": "cuda", "ptx": "ptx", "py": "python"}
_INKS = {  # by how the name of Pygments' token begins: on light, and on dark
    "Comment.Preproc": ("#8a3b7c", "#d9a0d2"),
    "Comment": ("#667085", "#8b96a8"),
    "Keyword": ("#2458d3", "#7aa5ff"),
    "Literal.String": ("#0a7a58", "#5fd6ab"),
    "Literal.Number": ("#b3540a", "#f5a742"),
    "Name.Builtin": ("#0b7f8c", "#45cfdc"),
    "Name.Decorator": ("#8a3b7c", "#d9a0d2"),
}
_OPEN = 1  # the state of a line that ends inside a comment or string of several lines


def code_font() -> QFont:
    result = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    result.setStyleHint(QFont.StyleHint.Monospace)
    result.setPixelSize(11)
    return result


@functools.cache
def _lexer(kind: str) -> Any:
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(_LEXERS[kind])


class _Highlighter(QSyntaxHighlighter):
    kind = "cu"

    def highlightBlock(self, text: str) -> None:
        opener, closer = ('"""', '"""') if self.kind == "py" else ("/*", "*/")
        carried = opener * (self.previousBlockState() == _OPEN)
        line = carried + text
        code = line if carried else line.partition("#" if self.kind == "py" else "//")[0]
        still_open = code.count(opener) % 2 if opener == closer else code.rfind(opener) > code.rfind(closer)
        self.setCurrentBlockState(_OPEN * still_open)
        at = -len(carried)
        for _, token, words in _lexer(self.kind).get_tokens_unprocessed(line + closer * still_open + "\n"):
            name, length = ".".join(token), len(words.encode("utf-16-le", "surrogatepass")) // 2
            inks = next((inks for start, inks in _INKS.items() if name.startswith(start)), None)
            if words.startswith(("// lab:", "# lab:")):
                inks = _INKS["Name.Builtin"]
            if inks:
                self.setFormat(max(at, 0), length + min(at, 0), QColor(inks[theme.current().dark]))
            at += length


class _Gutter(QWidget):
    def __init__(self, editor: "Editor") -> None:
        super().__init__(editor)
        self._editor = editor

    def paintEvent(self, event: QPaintEvent) -> None:
        editor, colours = self._editor, theme.current()
        faulty, block = {fault.line for fault in editor.faults}, editor.firstVisibleBlock()
        with QPainter(self) as painter:
            painter.setFont(code_font())
            while block.isValid():
                box = editor.blockBoundingGeometry(block).translated(editor.contentOffset()).toRect()
                if box.top() > self.height():
                    break
                number = block.blockNumber() + 1
                painter.setPen(colours.trouble if number in faulty else colours.faint)
                area = QRect(0, box.top(), self.width() - 6, box.height())
                painter.drawText(area, Qt.AlignmentFlag.AlignRight, str(number))
                block = block.next()


class Editor(QPlainTextEdit):
    """Lines are counted from 1."""

    edited = Signal()  # by the user
    moved = Signal(int)  # the user has put the cursor on this line

    def __init__(self, read_only: bool = False) -> None:
        super().__init__()
        self.faults: Sequence[Fault] = ()
        self.linked: Collection[int] = ()
        self._gutter, self._highlighter = _Gutter(self), _Highlighter(self.document())
        self._quiet, self._text, self._dark = False, "", theme.current().dark
        self.setProperty("role", "code")
        self.setFont(code_font())
        self.setReadOnly(read_only)
        if read_only:
            self.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.setTabStopDistance(4 * QFontMetricsF(code_font()).horizontalAdvance(" "))
        self.setViewportMargins(34, 0, 0, 0)
        self.updateRequest.connect(lambda *_: self._gutter.update())
        self.textChanged.connect(self._changed)
        self.cursorPositionChanged.connect(lambda: self._quiet or self.moved.emit(self.line))

    @property
    def line(self) -> int:
        return self.textCursor().blockNumber() + 1

    def text(self) -> str:
        """`toPlainText` would change a no-break space."""
        return self.document().toRawText().replace("\u2029", "\n").replace("\u2028", "\n")

    def show_code(self, text: str, kind: str) -> None:
        if (text, kind) != (self._text, self._highlighter.kind):
            self._quiet, self._highlighter.kind, self._dark = True, kind, theme.current().dark
            self.setPlainText(text)
            self._quiet, self._text = False, self.text()
            self.mark((), ())

    def _changed(self) -> None:
        if not self._quiet and (text := self.text()) != self._text:
            self._text = text
            self.edited.emit()

    def mark(self, faults: Sequence[Fault] | None = None, linked: Collection[int] | None = None) -> None:
        """None leaves those marks as they are."""
        self.faults = self.faults if faults is None else faults
        self.linked = self.linked if linked is None else linked
        colours = theme.current()
        tints = [(line, theme.faded(colours.accent, 0.16)) for line in self.linked]
        tints += [(one.line, theme.faded(colours.trouble, 0.2 if one.fatal else 0.07)) for one in self.faults]
        selections = []
        for line, tint in tints:
            if line and (block := self.document().findBlockByNumber(line - 1)).isValid():
                selection: Any = QTextEdit.ExtraSelection()
                selection.cursor = QTextCursor(block)
                selection.format.setBackground(tint)
                selection.format.setProperty(QTextFormat.Property.FullWidthSelection, True)
                selections.append(selection)
        self.setExtraSelections(selections)
        self._gutter.update()

    def link(self, lines: Sequence[int]) -> None:
        """Tint `lines`, and bring the first into view."""
        self.mark(linked=lines)
        bar = self.verticalScrollBar()
        top = self.document().findBlockByNumber(lines[0] - 1).firstLineNumber() if lines else bar.value()
        if not bar.value() <= top < bar.value() + bar.pageStep():
            bar.setValue(top - bar.pageStep() // 3)

    def keyPressEvent(self, e: QKeyEvent) -> None:
        plain = not self.isReadOnly() and not e.modifiers() & Qt.KeyboardModifier.ControlModifier
        cursor = self.textCursor()
        if plain and e.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            before = cursor.block().text()[: cursor.positionInBlock()]
            self.insertPlainText("\n" + before[: len(before) - len(before.lstrip())])
        elif e.key() == Qt.Key.Key_Backtab or (e.key() == Qt.Key.Key_Tab and (e.modifiers() or not plain)):
            self.setTabChangesFocus(True)  # Tab indents, so Shift+Tab and Ctrl+Tab are the ways out.
            self.focusNextPrevChild(not e.modifiers() & Qt.KeyboardModifier.ShiftModifier)
            self.setTabChangesFocus(False)
        elif e.key() == Qt.Key.Key_Tab:
            if not cursor.hasSelection():
                self.insertPlainText(" " * (4 if self._highlighter.kind == "py" else 2))
        else:
            super().keyPressEvent(e)

    def resizeEvent(self, e: QResizeEvent) -> None:
        super().resizeEvent(e)
        area = self.viewport().geometry()
        self._gutter.setGeometry(area.left() - 34, area.top(), 34, area.height())

    def paintEvent(self, e: QPaintEvent) -> None:
        if self._dark != theme.current().dark:
            self._dark = theme.current().dark
            self._highlighter.rehighlight()
            self.mark()
        super().paintEvent(e)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            line = self.cursorForPosition(event.pos()).blockNumber() + 1
            words = "\n".join(fault.words for fault in self.faults if fault.line == line)
            QToolTip.showText(event.globalPos(), as_tooltip(words), self)
            return True
        return super().viewportEvent(event)
