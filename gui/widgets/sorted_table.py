"""A table that sorts by any column, and stays quick with many thousands of rows."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Generic, TypeVar

from PySide6.QtCore import (
    QAbstractTableModel,
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    QPersistentModelIndex,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor, QKeyEvent, QKeySequence, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QAbstractItemView, QApplication, QTreeView

from ...core.results.tables import to_csv
from .. import glossary, theme
from ..language import tr
from .basics import as_tooltip

Item = TypeVar("Item")
Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()
_NARROWEST, _PADDING, _SCROLL_BAR = 90, 20, 10  # pixels
_MEASURED_ROWS = 60


class Columns(Generic[Item]):
    """How items are shown. `figures` are the columns that hold numbers, each with what it sorts by."""

    def __init__(
        self,
        names: Sequence[str],
        cells: Callable[[Item], Sequence[str]],
        figures: dict[str, Callable[[Item], float | None]],
        troubled: Callable[[Item], object] = lambda item: False,
    ) -> None:
        self.names, self.cells, self.figures, self.troubled = names, cells, figures, troubled

    def ordered(self, items: Sequence[Item], column: int, descending: bool) -> list[Item]:
        """What has no figure comes last either way."""
        if column < 0:
            return list(items)
        key: Any = self.figures.get(self.names[column]) or (lambda item: self.cells(item)[column].casefold())
        known = sorted((item for item in items if key(item) is not None), key=key, reverse=descending)
        return known + [item for item in items if key(item) is None]


class _Model(QAbstractTableModel):
    def __init__(self, columns: Columns[Any]) -> None:
        super().__init__()
        self.columns, self.items = columns, list[Any]()

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.items)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(self.columns.names)

    def _alignment(self, column: int) -> Qt.AlignmentFlag:
        right = self.columns.names[column] in self.columns.figures
        return (
            Qt.AlignmentFlag.AlignRight if right else Qt.AlignmentFlag.AlignLeft
        ) | Qt.AlignmentFlag.AlignVCenter

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return self._alignment(section)
        if role == Qt.ItemDataRole.ToolTipRole:
            return as_tooltip(glossary.of_column(self.columns.names[section]))
        return tr(self.columns.names[section]) if role == Qt.ItemDataRole.DisplayRole else None

    def data(self, index: Index, role: int = 0) -> Any:
        item = self.items[index.row()]
        match role:
            case Qt.ItemDataRole.DisplayRole:
                return " ".join(self.columns.cells(item)[index.column()].split())
            case Qt.ItemDataRole.ToolTipRole:
                return as_tooltip(self.columns.cells(item)[index.column()])
            case Qt.ItemDataRole.TextAlignmentRole:
                return self._alignment(index.column())
            case Qt.ItemDataRole.ForegroundRole if self.columns.troubled(item):
                return QColor(theme.current().trouble)
        return None


class SortedTable(QTreeView):
    picked = Signal()  # the user has changed the selection

    def __init__(self, columns: Columns[Any], identity: Callable[[Any], Hashable] = id) -> None:
        """A row stays selected for as long as there is an item with its `identity`."""
        super().__init__()
        self._model, self._identity, self._given = _Model(columns), identity, list[Any]()
        self._filling = False
        self.empty = ""  # what it says in place of rows
        self._model.setParent(self)
        self.setModel(self._model)
        self.setProperty("role", "listing")
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        header = self.header()
        header.setSectionsClickable(True)
        header.setMinimumSectionSize(_PADDING)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        header.setSortIndicatorClearable(True)
        header.sortIndicatorChanged.connect(self._sort)
        self.selectionModel().selectionChanged.connect(self._selection_changed)

    @property
    def items(self) -> list[Any]:
        """In the order shown."""
        return self._model.items

    def selected(self) -> list[Any]:
        spans = self.selectionModel().selection()
        rows = {row for span in spans.toList() for row in range(span.top(), span.bottom() + 1)}
        return [self.items[row] for row in sorted(rows)]

    def fill(self, items: Sequence[Any], select: Collection[Hashable] | None = None) -> None:
        """`select` holds identities."""
        keep = set(map(self._identity, self.selected()) if select is None else select)
        header, scrolled = self.header(), self.verticalScrollBar().value()
        descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        self._given, self._filling = list(items), True
        self._model.beginResetModel()
        self._model.items = self._model.columns.ordered(items, header.sortIndicatorSection(), descending)
        self._model.endResetModel()
        selection, last = QItemSelection(), self._model.columnCount() - 1
        for row, item in enumerate(self.items if keep else ()):
            if self._identity(item) in keep:
                selection.select(self._model.index(row, 0), self._model.index(row, last))
        self.selectionModel().select(selection, QItemSelectionModel.SelectionFlag.ClearAndSelect)
        self._filling = False
        self._fit_columns()
        self.verticalScrollBar().setValue(scrolled)

    def _fit_columns(self) -> None:
        """To their text; where that is too wide for the view, the widest of the words give way."""
        columns, metrics = self._model.columns, self.fontMetrics()
        some = self.items[:: len(self.items) // _MEASURED_ROWS + 1]
        figures, words = dict[int, int](), dict[int, int]()
        for index, texts in enumerate(zip(map(tr, columns.names), *map(columns.cells, some), strict=True)):
            if not self.isColumnHidden(index):
                widths = figures if columns.names[index] in columns.figures else words
                widths[index] = max(map(metrics.horizontalAdvance, texts)) + _PADDING
        room = self.width() - sum(figures.values()) - _SCROLL_BAR
        caps = range(room, _NARROWEST, -4)
        cap = next((cap for cap in caps if sum(min(cap, one) for one in words.values()) <= room), _NARROWEST)
        for index, width in (figures | {index: min(cap, one) for index, one in words.items()}).items():
            self.setColumnWidth(index, width)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            self._fit_columns()

    def _sort(self) -> None:
        self.fill(self._given)

    def _selection_changed(self) -> None:
        if not self._filling:
            self.picked.emit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not event.matches(QKeySequence.StandardKey.Copy):
            return super().keyPressEvent(event)
        columns = self._model.columns
        QApplication.clipboard().setText(to_csv(columns.names, map(columns.cells, self.selected()), "\t"))

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.items:
            with QPainter(self.viewport()) as painter:
                painter.setPen(theme.current().muted)
                flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
                painter.drawText(self.viewport().rect(), flags, self.empty)
