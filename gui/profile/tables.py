"""A profile's tables, one at a time under a row of tabs, with bars in their cells."""

from collections.abc import Sequence

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QIcon, QPainter, QPixmap
from PySide6.QtWidgets import (
    QApplication,
    QHeaderView,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTreeWidget,
)

from ...core.backend.traces import stage_of
from ...core.profile.wording import ProfileTable, describe_kernel
from .. import theme
from ..language import tr
from ..theme import STAGE_COLOURS
from ..widgets.basics import Card, as_tooltip, button, column, label, row, tab_bar
from ..widgets.table import headings, line

BAR = Qt.ItemDataRole.UserRole
_STYLE = """
    QTreeView::item { padding: 2px 6px; }
    QHeaderView::section { padding: 3px 6px; }
    QTabBar::tab { font-size: 12px; padding: 3px 0; margin-right: 16px; }
"""


class _Bars(QStyledItemDelegate):
    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        if (share := index.data(BAR)) is not None:
            track, colours = QRectF(option.rect).adjusted(6, 2, -1, -2), theme.current()
            painter.fillRect(track, theme.faded(colours.raised, 0.6))
            track.setWidth(track.width() * min(1, max(0, share)))
            painter.fillRect(track, theme.faded(colours.accent, 0.35))
        super().paint(painter, option, index)


def _swatch(colour: str) -> QIcon:
    square = QPixmap(16, 16)
    square.fill(QColor(colour))
    return QIcon(square)


class ProfileTables(Card):
    def __init__(self) -> None:
        super().__init__()
        self.tabs = tab_bar()
        self.table = QTreeWidget()
        self.note, self.empty = label("", "small", wrap=True), label("", "muted", wrap=True)
        self.copy = button(tr("Copy"), "quiet", tr("Copy this table as Markdown"))
        self._sheets: Sequence[ProfileTable] = ()
        self.setStyleSheet(_STYLE)
        self.table.setProperty("role", "listing")
        self.table.setRootIsDecorated(False)
        self.table.setUniformRowHeights(True)
        self.table.setIconSize(QSize(8, 8))
        self.table.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.table.setSelectionMode(QTreeWidget.SelectionMode.NoSelection)
        self.table.setItemDelegate(_Bars(self))
        self.table.header().setStretchLastSection(False)
        self.table.setMinimumHeight(70)
        self.empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        layout = column(row(self.tabs, None, self.copy), self.table, self.empty, self.note, spacing=3)
        layout.setContentsMargins(12, 5, 8, 6)
        layout.setStretch(1, 1)
        layout.setStretch(2, 1)
        self.setLayout(layout)
        self.tabs.currentChanged.connect(self._fill)
        self.copy.clicked.connect(
            lambda: QApplication.clipboard().setText(self._sheets[self.tabs.currentIndex()].markdown())
        )

    def show_sheets(self, sheets: Sequence[ProfileTable]) -> None:
        """The open tab stays open, if there still is one of its name."""
        titles, before = [sheet.title for sheet in sheets], [sheet.title for sheet in self._sheets]
        self._sheets = sheets
        if titles != before:
            opened = before[self.tabs.currentIndex()] if before else ""
            self.tabs.blockSignals(True)
            while self.tabs.count():
                self.tabs.removeTab(0)
            for title in titles:
                self.tabs.addTab(tr(title))
            self.tabs.setCurrentIndex(titles.index(opened) if opened in titles else 0)
            self.tabs.blockSignals(False)
        self._fill()

    def _fill(self) -> None:
        sheet, table = self._sheets[self.tabs.currentIndex()], self.table
        scrolled = table.verticalScrollBar().value()
        table.clear()
        table.setColumnCount(len(sheet.columns))
        table.setHeaderItem(headings(sheet.columns, 1))
        for cells in sheet.rows:
            item, name = line([cell.text for cell in cells], 1), cells[0].text
            for index, cell in enumerate(cells):
                item.setData(index, BAR, cell.bar)
            if (stage := stage_of(name)) != "other" or name == stage:
                item.setIcon(0, _swatch(STAGE_COLOURS[stage]))
                item.setToolTip(0, as_tooltip(describe_kernel(name)))
            table.addTopLevelItem(item)
        for index in range(len(sheet.columns)):
            barred = any(cells[index].bar is not None for cells in sheet.rows)
            modes = QHeaderView.ResizeMode
            table.header().setSectionResizeMode(index, modes.Stretch if barred else modes.ResizeToContents)
        table.doItemsLayout()
        table.verticalScrollBar().setValue(scrolled)
        for widget in (table, self.note, self.copy):
            widget.setVisible(bool(sheet.rows))
        self.empty.setVisible(not sheet.rows)
        for words in (self.note, self.empty):
            words.setText(sheet.note)
