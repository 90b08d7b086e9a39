"""A row under the editor that finds words in it."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QLineEdit, QWidget

from ..language import tr
from ..widgets.basics import Elided, button, row
from .editor import Editor


class FindBar(QWidget):
    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self._editor = editor
        self.words, self.count = QLineEdit(placeholderText=tr("Find")), Elided("small")
        self.words.setProperty("role", "slim")
        self.words.setFixedWidth(220)
        previous, following = button(tr("Previous"), "quiet"), button(tr("Next"), "quiet")
        close = button(tr("Close"), "quiet")
        self.setLayout(row(self.words, previous, following, self.count, close, spacing=4))
        self.hide()

        self.words.textEdited.connect(lambda: self.step(0))
        previous.clicked.connect(lambda: self.step(-1))
        following.clicked.connect(lambda: self.step(1))
        close.clicked.connect(self.dismiss)
        editor.textChanged.connect(lambda: self.isVisible() and self._count())

    def ask(self) -> None:
        """Open it, on the words that are selected if they are within one line."""
        selected = self._editor.textCursor().selectedText()
        if selected and "\u2029" not in selected:
            self.words.setText(selected)
        self.show()
        self.words.selectAll()
        self.words.setFocus()
        self._count()

    def dismiss(self) -> None:
        self.hide()
        self._editor.mark_matches("")
        self._editor.setFocus()

    def step(self, way: int) -> None:
        """Select the next match (1), the one before (-1), or the first from the cursor on (0). It wraps."""
        self._editor.mark_matches(self.words.text())
        cursor, matches = self._editor.textCursor(), self._editor.matches
        if matches:
            start = cursor.selectionEnd() if way > 0 else cursor.selectionStart()
            behind = sum(match.selectionStart() < start for match in matches)
            self._editor.setTextCursor(matches[(behind - (way < 0)) % len(matches)])
        self._count()

    def _count(self) -> None:
        self._editor.mark_matches(self.words.text())
        cursor, matches = self._editor.textCursor(), self._editor.matches
        if cursor in matches:
            said = tr("{number} of {count}", number=matches.index(cursor) + 1, count=len(matches))
        else:
            said = tr("{count} found", count=len(matches)) if matches else tr("Not found")
        self.count.setText(said if self.words.text() else "")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.dismiss()
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.step(-1 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1)
        else:
            super().keyPressEvent(event)
