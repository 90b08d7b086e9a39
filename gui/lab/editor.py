"""A view of code, with line numbers, highlighting, faults at their lines, and lines that are linked."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from PySide6.QtCore import QEvent, QRect, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QFontMetricsF,
    QHelpEvent,
    QKeyEvent,
    QKeySequence,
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
from ..widgets.highlighting import BUILTIN, LOAD, code_font, colour, lexer, token_ink
from . import line_edits

_OPEN = 1  # the state of a line that ends inside a comment or string of several lines
_GUTTER = 34  # pixels
_MOST_MATCHES = 500  # that are tinted
COMMENT_KEY, INDENT_KEY, UNINDENT_KEY = "Ctrl+/", "Ctrl+]", "Ctrl+["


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
        for _, token, words in lexer(self.kind).get_tokens_unprocessed(line + closer * still_open + "\n"):
            length = len(words.encode("utf-16-le", "surrogatepass")) // 2
            if ink := BUILTIN if words.startswith(("// lab:", "# lab:")) else token_ink(token):
                self.setFormat(max(at, 0), length + min(at, 0), QColor(colour(ink)))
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
        self.matches: list[QTextCursor] = []
        self._gutter, self._highlighter = _Gutter(self), _Highlighter(self.document())
        self._quiet, self._text, self._dark = False, "", theme.current().dark
        self.setProperty("role", "code")
        self.setFont(code_font())
        self.setReadOnly(read_only)
        if read_only:
            self.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.setTabStopDistance(4 * QFontMetricsF(code_font()).horizontalAdvance(" "))
        self.setViewportMargins(_GUTTER, 0, 0, 0)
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
            self.matches = []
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
        for match in self.matches[:_MOST_MATCHES]:
            selection = QTextEdit.ExtraSelection()
            selection.cursor = match
            selection.format.setBackground(theme.faded(colour(LOAD), 0.3))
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

    def mark_matches(self, words: str) -> None:
        """Tint each place that has `words`, in any case."""
        self.matches, at = [], QTextCursor(self.document())
        while words and not (at := self.document().find(words, at)).isNull():
            self.matches.append(at)
        self.mark()

    @property
    def _step(self) -> int:
        """Spaces in one level of indentation."""
        return 4 if self._highlighter.kind == "py" else 2

    def indent(self) -> None:
        self._rewrite(lambda lines: line_edits.indented(lines, self._step))

    def unindent(self) -> None:
        self._rewrite(lambda lines: line_edits.unindented(lines, self._step))

    def toggle_comment(self) -> None:
        self._rewrite(
            lambda lines: line_edits.toggled(lines, "#" if self._highlighter.kind == "py" else "//")
        )

    def _rewrite(self, change: Callable[[list[str]], list[str]]) -> None:
        """Change the lines that the cursor or the selection is on, as one step that can be undone."""
        if self.isReadOnly():
            return
        cursor, document, keep = self.textCursor(), self.document(), QTextCursor.MoveMode.KeepAnchor
        first = document.findBlock(cursor.selectionStart())
        # A selection that ends at the start of a line does not take that line in.
        last = document.findBlock(cursor.selectionEnd() - cursor.hasSelection())
        selected, start = cursor.hasSelection(), first.position()
        from_end = last.position() + last.length() - 1 - cursor.position()
        cursor.setPosition(start)
        cursor.setPosition(last.position() + last.length() - 1, keep)
        lines = cursor.selectedText().split("\u2029")
        if (changed := change(lines)) != lines:
            cursor.insertText("\n".join(changed))
            end = cursor.position()
            cursor.setPosition(start if selected else max(start, end - from_end))
            if selected:
                cursor.setPosition(end, keep)
            self.setTextCursor(cursor)

    def _command(self, event: QKeyEvent) -> Callable[[], None] | None:
        commands = {COMMENT_KEY: self.toggle_comment, INDENT_KEY: self.indent, UNINDENT_KEY: self.unindent}
        if self.textCursor().hasSelection():
            commands |= {"Tab": self.indent, "Shift+Tab": self.unindent, "Shift+Backtab": self.unindent}
        return None if self.isReadOnly() else commands.get(QKeySequence(event.keyCombination()).toString())

    def event(self, e: QEvent) -> bool:
        """The editor's own keys come before the menus'."""
        if isinstance(e, QKeyEvent) and e.type() == QEvent.Type.ShortcutOverride and self._command(e):
            e.accept()
            return True
        return super().event(e)

    def keyPressEvent(self, e: QKeyEvent) -> None:
        plain = not self.isReadOnly() and not e.modifiers() & Qt.KeyboardModifier.ControlModifier
        cursor = self.textCursor()
        if command := self._command(e):
            command()
        elif plain and e.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            before = cursor.block().text()[: cursor.positionInBlock()]
            opener = ":" if self._highlighter.kind == "py" else "{"
            self.insertPlainText("\n" + line_edits.indent_after(before, opener, self._step))
        elif e.key() == Qt.Key.Key_Backtab or (e.key() == Qt.Key.Key_Tab and (e.modifiers() or not plain)):
            self.setTabChangesFocus(True)  # Tab indents, so Shift+Tab and Ctrl+Tab are the ways out.
            self.focusNextPrevChild(not e.modifiers() & Qt.KeyboardModifier.ShiftModifier)
            self.setTabChangesFocus(False)
        elif e.key() == Qt.Key.Key_Tab:
            self.insertPlainText(" " * self._step)
        else:
            super().keyPressEvent(e)

    def resizeEvent(self, e: QResizeEvent) -> None:
        super().resizeEvent(e)
        area = self.viewport().geometry()
        self._gutter.setGeometry(area.left() - _GUTTER, area.top(), _GUTTER, area.height())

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
