"""A plain table."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from .. import glossary
from ..language import tr
from .basics import as_tooltip


def line(cells: Sequence[str], first_figure: int) -> QTreeWidgetItem:
    item = QTreeWidgetItem(list(cells))
    for index in range(first_figure, len(cells)):
        item.setTextAlignment(index, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
    return item


def headings(columns: Sequence[str], first_figure: int) -> QTreeWidgetItem:
    item = line([tr(name) for name in columns], first_figure)
    for index, name in enumerate(columns):
        item.setToolTip(index, as_tooltip(glossary.of_column(name)))
    return item


class Table(QTreeWidget):
    """The first column stretches; those from `first_figure` on are aligned right. See `glossary.COLUMNS`."""

    def __init__(self, columns: Sequence[str], first_figure: int) -> None:
        super().__init__()
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self._first_figure = first_figure
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setHeaderItem(headings(columns, first_figure))
        header = self.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)

    def add(self, cells: Sequence[str]) -> QTreeWidgetItem:
        self.addTopLevelItem(item := line(cells, self._first_figure))
        return item
