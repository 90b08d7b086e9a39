"""Every key: the menus' own shortcuts, and those that belong to one control."""

from collections.abc import Iterator

from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QDialog, QMainWindow, QMenu

from ..language import tr
from ..widgets.basics import column, row
from ..widgets.table import plain_table


def _native(keys: str) -> str:
    return QKeySequence(keys).toString(QKeySequence.SequenceFormat.NativeText)


def _of_menus(window: QMainWindow) -> Iterator[tuple[str, str]]:
    for menu in window.menuBar().findChildren(QMenu):
        for action in menu.actions():
            if keys := action.shortcut().toString():
                yield action.iconText().rstrip("…"), _native(keys)


def _of_controls() -> Iterator[tuple[str, str]]:
    yield tr("Switch backend"), "1 … 9"
    yield tr("Switch backend while typing"), f"{_native('Ctrl+1')} … 9"
    for words, keys in (
        (tr("Go to the next control"), "Tab"),
        (tr("Press a button"), "Space"),
        (tr("Prompt: run or send"), "Return"),
        (tr("Prompt: start a new line"), "Shift+Return"),
        (tr("Copy the chosen rows, or the code"), "Ctrl+C"),
        (tr("Compare: name a run"), "F2"),
        (tr("Compare: delete runs"), "Del"),
        (tr("Profile: the token before"), "Alt+Left"),
        (tr("Profile: the token after"), "Alt+Right"),
        (tr("Lab: run this kernel"), "Ctrl+Return"),
        (tr("Lab: find"), "Ctrl+F"),
        (tr("Lab: comment or uncomment"), "Ctrl+/"),
        (tr("Lab: indent"), "Ctrl+]"),
        (tr("Lab: unindent"), "Ctrl+["),
        (tr("Lab: leave the editor"), "Shift+Tab"),
    ):
        yield words, _native(keys)


class Keys(QDialog):
    def __init__(self, window: QMainWindow) -> None:
        super().__init__(window)
        self.setWindowTitle(tr("Keys"))
        self.tables = [plain_table(("Action", "Key"), 1) for _ in range(2)]
        for table, lines in zip(self.tables, (_of_menus(window), _of_controls()), strict=True):
            table.fill(list(lines))
        self.setLayout(column(row(*self.tables), margin=14))
        self.resize(760, 620)


def show(window: QMainWindow) -> None:
    dialog = window.findChild(Keys) or Keys(window)
    dialog.show()
    dialog.raise_()
