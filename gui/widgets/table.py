"""A plain table."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from .. import glossary
from ..language import tr
from .basics import as_tooltip


class Table(QTreeWidget):
    """The first column stretches; those from `first_figure` on are aligned right. See `glossary.COLUMNS`."""

    def __init__(self, columns: Sequence[str], first_figure: int) -> None:
        super().__init__()
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self._first_figure = first_figure
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setHeaderItem(head := self._item([tr(name) for name in columns]))
        for index, name in enumerate(columns):
            head.setToolTip(index, as_tooltip(glossary.of_column(name)))
        header = self.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)

    def _item(self, cells: Sequence[str]) -> QTreeWidgetItem:
        item = QTreeWidgetItem(list(cells))
        for index in range(self._first_figure, len(cells)):
            item.setTextAlignment(index, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        return item

    def add(self, cells: Sequence[str]) -> QTreeWidgetItem:
        self.addTopLevelItem(item := self._item(cells))
        return item
