"""The window's one table. `Columns` describes it, and it stays quick with many thousands of rows."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from PySide6.QtCore import (
    QAbstractTableModel,
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    QPersistentModelIndex,
    QRectF,
    QSize,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor, QKeyEvent, QKeySequence, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QApplication, QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTreeView

from ...core.results.tables import to_csv
from .. import glossary, theme
from ..language import tr
from .basics import as_tooltip

Item = TypeVar("Item")
Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()
_Role = Qt.ItemDataRole
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_NARROWEST, _PADDING, _SCROLL_BAR = 90, 20, 10  # pixels
_MEASURED_ROWS = 60


class StyledCell(NamedTuple):
    text: str
    bar: float | None = None  # drawn behind the text, from 0 to 1
    tip: str = ""  # by default the text
    swatch: str = ""  # the colour of a square before the text
    troubled: bool = False


def fit_to_text(table: "Table") -> None:
    """Where the texts are too wide for the view, the widest columns of words give way, but never figures."""
    columns, metrics = table.columns, table.fontMetrics()
    sample = table.items[:: len(table.items) // _MEASURED_ROWS + 1]
    figures, words = dict[int, int](), dict[int, int]()
    for index, texts in enumerate(zip(map(tr, columns.names), *map(columns.texts, sample), strict=True)):
        if not table.isColumnHidden(index):
            widths = figures if columns.is_figure(index) else words
            widths[index] = max(map(metrics.horizontalAdvance, texts)) + _PADDING
    room = table.width() - sum(figures.values()) - _SCROLL_BAR
    caps = range(room, _NARROWEST, -4)
    cap = next((cap for cap in caps if sum(min(cap, one) for one in words.values()) <= room), _NARROWEST)
    for index, width in (figures | {index: min(cap, one) for index, one in words.items()}).items():
        table.setColumnWidth(index, width)


def stretching(*stretched: int) -> Callable[["Table"], None]:
    """These columns share the room that the others leave."""

    def fit(table: Table) -> None:
        header, modes = table.header(), QHeaderView.ResizeMode
        for index in range(header.count()):
            header.setSectionResizeMode(
                index, modes.Stretch if index in stretched else modes.ResizeToContents
            )

    return fit


@dataclass(frozen=True)
class Columns(Generic[Item]):
    """How items are shown. A heading's tooltip comes from `glossary.COLUMNS`."""

    names: Sequence[str]
    cells: Callable[[Item], Sequence[str | StyledCell]]
    # The number that a column sorts by. With any of these the table sorts, and other columns sort by text.
    sort_keys: Mapping[str, Callable[[Item], float | None]] = field(default_factory=dict)
    figures: Collection[str] = ()  # aligned right, as columns with a sort key are
    troubled: Callable[[Item], object] = lambda item: False  # marks the whole row
    fit: Callable[["Table"], None] = fit_to_text  # sets the columns' widths

    def texts(self, item: Item) -> list[str]:
        return [cell if isinstance(cell, str) else cell.text for cell in self.cells(item)]

    def is_figure(self, column: int) -> bool:
        return self.names[column] in self.sort_keys or self.names[column] in self.figures

    def ordered(self, items: Sequence[Item], column: int, descending: bool) -> list[Item]:
        """An item with no number comes last either way."""
        if column < 0:
            return list(items)
        key: Any = self.sort_keys.get(self.names[column]) or (
            lambda item: self.texts(item)[column].casefold()
        )
        known = sorted((item for item in items if key(item) is not None), key=key, reverse=descending)
        return known + [item for item in items if key(item) is None]


class _Model(QAbstractTableModel):
    def __init__(self, columns: Columns[Any]) -> None:
        super().__init__()
        self.columns, self.items = columns, list[Any]()
        self.rows: dict[int, list[StyledCell]] = {}  # cached, since Qt asks for each cell many times

    def cell(self, index: Index) -> StyledCell:
        if (row := index.row()) not in self.rows:
            cells = self.columns.cells(self.items[row])
            self.rows[row] = [StyledCell(cell) if isinstance(cell, str) else cell for cell in cells]
        return self.rows[row][index.column()]

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.items)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(self.columns.names)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        match role:
            case _Role.DisplayRole:
                return tr(self.columns.names[section])
            case _Role.ToolTipRole:
                return as_tooltip(glossary.of_column(self.columns.names[section]))
            case _Role.TextAlignmentRole:
                return _RIGHT if self.columns.is_figure(section) else _LEFT
        return None

    def data(self, index: Index, role: int = 0) -> Any:
        cell = self.cell(index)
        match role:
            case _Role.DisplayRole:
                return " ".join(cell.text.split())
            case _Role.ToolTipRole:
                return as_tooltip(cell.tip or cell.text)
            case _Role.TextAlignmentRole:
                return _RIGHT if self.columns.is_figure(index.column()) else _LEFT
            case _Role.DecorationRole if cell.swatch:
                return QColor(cell.swatch)
            case _Role.ForegroundRole if cell.troubled or self.columns.troubled(self.items[index.row()]):
                return QColor(theme.current().trouble)
        return None


class _Bars(QStyledItemDelegate):
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        if isinstance(model := index.model(), _Model) and (share := model.cell(index).bar) is not None:
            track, colours = QRectF(option.rect).adjusted(6, 2, -1, -2), theme.current()
            painter.fillRect(track, theme.faded(colours.raised, 0.6))
            track.setWidth(track.width() * min(1, max(0, share)))
            painter.fillRect(track, theme.faded(colours.accent, 0.35))
        super().paint(painter, option, index)


class Table(QTreeView):
    picked = Signal()  # the user has changed the selection

    def __init__(
        self, columns: Columns[Any], identity: Callable[[Any], Hashable] = id, role: str = "listing"
    ) -> None:
        """A row stays selected for as long as there is an item with its `identity`."""
        super().__init__(rootIsDecorated=False, uniformRowHeights=True)
        self._model, self._identity, self._given = _Model(columns), identity, list[Any]()
        self._filling = False
        self.empty = ""  # the text shown when there are no rows
        self._model.setParent(self)
        self.setModel(self._model)
        self.setItemDelegate(_Bars(self))
        self.setIconSize(QSize(8, 8))
        self.setProperty("role", role)
        self.setSelectionMode(Table.SelectionMode.ExtendedSelection)
        header, sorts = self.header(), bool(columns.sort_keys)
        header.setSectionsClickable(sorts)
        header.setStretchLastSection(sorts)
        header.setMinimumSectionSize(_PADDING)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(sorts)
        header.setSortIndicatorClearable(True)
        header.sortIndicatorChanged.connect(self._sort)
        self.selectionModel().selectionChanged.connect(self._selection_changed)

    @property
    def columns(self) -> Columns[Any]:
        return self._model.columns

    @property
    def items(self) -> list[Any]:
        """In the order shown."""
        return self._model.items

    def selected(self) -> list[Any]:
        spans = self.selectionModel().selection()
        rows = {row for span in spans.toList() for row in range(span.top(), span.bottom() + 1)}
        return [self.items[row] for row in sorted(rows)]

    def fill(
        self,
        items: Sequence[Any],
        select: Collection[Hashable] | None = None,
        columns: Columns[Any] | None = None,
    ) -> None:
        """`select` holds identities. By default the selection and the columns stay as they are."""
        keep = set(map(self._identity, self.selected()) if select is None else select)
        header, scrolled = self.header(), self.verticalScrollBar().value()
        descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        self._given, self._filling = list(items), True
        self._model.beginResetModel()
        self._model.columns, self._model.rows = columns or self.columns, {}
        self._model.items = self.columns.ordered(items, header.sortIndicatorSection(), descending)
        self._model.endResetModel()
        selection, last = QItemSelection(), self._model.columnCount() - 1
        for row, item in enumerate(self.items if keep else ()):
            if self._identity(item) in keep:
                selection.select(self._model.index(row, 0), self._model.index(row, last))
        self.selectionModel().select(selection, QItemSelectionModel.SelectionFlag.ClearAndSelect)
        if self.selectionMode() == Table.SelectionMode.SingleSelection and not selection.isEmpty():
            self.setCurrentIndex(selection.indexes()[0])  # so that Return and the arrow keys act on it
        self._filling = False
        self.columns.fit(self)
        self.verticalScrollBar().setValue(scrolled)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            self.columns.fit(self)

    def _sort(self) -> None:
        self.fill(self._given)

    def _selection_changed(self) -> None:
        if not self._filling:
            self.picked.emit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not event.matches(QKeySequence.StandardKey.Copy):
            return super().keyPressEvent(event)
        columns = self.columns
        QApplication.clipboard().setText(to_csv(columns.names, map(columns.texts, self.selected()), "\t"))

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.items:
            with QPainter(self.viewport()) as painter:
                painter.setPen(theme.current().muted)
                flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
                painter.drawText(self.viewport().rect(), flags, self.empty)


def plain_table(names: Sequence[str], first_figure: int, cells: Callable[[Any], Any] = tuple) -> Table:
    """A framed table that does not sort, with one row selected at most. Its first column stretches."""
    table = Table(Columns(names, cells, figures=names[first_figure:], fit=stretching(0)), role="")
    table.setSelectionMode(Table.SelectionMode.SingleSelection)
    table.setTextElideMode(Qt.TextElideMode.ElideMiddle)
    return table
