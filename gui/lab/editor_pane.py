"""The list of a study's kernels, and the editor on the one that is chosen. No edit is ever lost."""

import re
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QSize, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QIcon, QKeySequence, QPainter, QPixmap, QShortcut
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QMenu, QMessageBox

from ...core.lab.listing import Fault
from ...core.lab.sources import Source, read_source, write_source
from ...core.lab.study_state import StudyState
from ...core.system.errors import UserError
from .. import theme
from ..bridge import Bridge
from ..charts import export
from ..language import QT_TR_NOOP, tr
from ..widgets import files
from ..widgets.basics import Card, Elided, Splitter, as_tooltip, button, column, label, row
from .charts import look
from .editor import Editor

_SAVE_AFTER_MS = 400
_KINDS = QT_TR_NOOP("Kernels (*.cu *.ptx *.cubin *.py);;All files (*)")
_MOST_FAULTS = 3


def _dot(colour: str) -> QIcon:
    picture = QPixmap(32, 32)
    picture.fill(Qt.GlobalColor.transparent)
    with QPainter(picture) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colour))
        painter.drawEllipse(4, 4, 24, 24)
    icon = QIcon(picture)
    icon.addPixmap(picture, QIcon.Mode.Selected)
    return icon


def _written(fault: Fault) -> str:
    words = fault.words[:300] if fault.fatal else tr("warning: {words}", words=fault.words[:300])
    return tr("Line {line}: {words}", line=fault.line, words=words) if fault.line else words


class EditorPane(Splitter):
    changed = Signal()  # another source is chosen, or this one has been edited

    def __init__(self, bridge: Bridge) -> None:
        super().__init__("lab.kernels")
        self._bridge = bridge
        self.study_state: StudyState | None = None
        self.source: Source | None = None
        self.has_gpu: bool | None = None
        self.list, self.editor = QListWidget(), Editor()
        self.title, self.faults = Elided("title"), label("", "trouble", wrap=True)
        self.open = button(
            tr("Open a kernel…"), "quiet", tr("Add a copy of your .cu, .ptx, .cubin or .py file")
        )
        self.run = button(tr("Run"), "primary", tr("Check and time this kernel (Ctrl+Return)"))
        self.use = button(tr("Use in generation…"), tip=tr("Make this kernel a backend, beside the ladder's"))
        self.more = button(tr("More"), "quiet")
        self.more.setMenu(menu := QMenu(self.more))
        menu.addAction(tr("Duplicate"), lambda: self.source and self.adopt(self.source))
        menu.addAction(tr("Save as…"), lambda: self.source and self.save_as(self.source))
        self._delete = menu.addAction(tr("Delete this draft…"), self._ask_delete)
        self._saving = QTimer(self, singleShot=True, interval=_SAVE_AFTER_MS)
        self._lay_out()

        self._saving.timeout.connect(self.save)
        self.editor.edited.connect(self._edited)
        self.list.currentItemChanged.connect(self._picked)
        self.open.clicked.connect(lambda: self.open_kernel(files.ask_file(self, tr("Open a kernel"), _KINDS)))
        QShortcut(QKeySequence("Ctrl+Return"), self).activated.connect(self.run.click)

    def _lay_out(self) -> None:
        self.list.setProperty("role", "kernels")
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setIconSize(QSize(14, 14))
        self.list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.faults.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.editor.setPlaceholderText(tr("This study has no kernel yet. Open one of yours."))
        head = row(self.title, self.more, self.use, self.run, spacing=6)
        head.setContentsMargins(4, 0, 0, 0)
        kernels = Card(column(self.list, self.open, spacing=2, margin=5))
        self.hold(kernels, Card(column(head, self.editor, self.faults, spacing=4, margin=7)), [172, 500])
        self.setStretchFactor(1, 1)
        self.faults.hide()

    def show_study(self, study_state: StudyState) -> None:
        self.save()
        self.study_state, self.source = study_state, None
        self.choose(next((source for source in study_state.sources.values() if self._can_run(source)), None))

    def _can_run(self, source: Source) -> bool:
        return self.has_gpu is not False or not source.on_gpu

    def choose(self, source: Source | None) -> None:
        assert self.study_state
        self.source = source = source or next(iter(self.study_state.sources.values()), None)
        self.editor.show_code(source.text if source else "", source.kind if source else "cu")
        self.editor.setReadOnly(source is None)
        if source:
            self.editor.setPlaceholderText(tr("How to launch it, such as: // lab: grid = ceil(rows / 256)"))
        self.show_faults(())
        self.relist()
        self.changed.emit()

    def adopt(self, source: Source) -> None:
        """Choose `source`, as a new draft."""
        assert self.study_state
        self.choose(self.study_state.add(source))
        self.save()

    def relist(self) -> None:
        assert self.study_state
        colours, scrolled = theme.current(), self.list.verticalScrollBar().value()
        self.list.blockSignals(True)
        self.list.clear()
        for name, source in self.study_state.sources.items():
            verdict = self.study_state.verdict(source)
            item = QListWidgetItem(
                _dot(look(self.study_state, name)[0]), name + {True: "  ✓", False: "  ✗", None: ""}[verdict]
            )
            item.setData(Qt.ItemDataRole.UserRole, name)
            item.setToolTip(as_tooltip(f"{source.filename}\n{source.summary}"))
            if verdict is False or not self._can_run(source):
                item.setForeground(QColor(colours.trouble if verdict is False else colours.faint))
            self.list.addItem(item)
            if self.source and name == self.source.name:
                self.list.setCurrentItem(item)
        self.list.blockSignals(False)
        self.list.verticalScrollBar().setValue(scrolled)
        self.list.scrollTo(self.list.currentIndex())
        self.title.setText(self.source.filename if self.source else "")
        self.more.setEnabled(self.source is not None)
        self._delete.setEnabled(self.source is not None and self.source.name in self.study_state.drafts)

    def _picked(self, item: QListWidgetItem | None) -> None:
        if item and self.study_state:
            state, name = self.study_state, item.data(Qt.ItemDataRole.UserRole)
            # Choosing rebuilds the list, which must not happen inside the list's own signal.
            QTimer.singleShot(
                0, self, lambda: self.study_state is state and self.choose(state.sources.get(name))
            )

    def _edited(self) -> None:
        if self.study_state and self.source:
            self.source = self.study_state.edit(self.source, self.editor.text())
            self._saving.start()
            self.relist()
            self.changed.emit()

    def save(self) -> None:
        self._saving.stop()
        try:
            if self.study_state:
                self.study_state.save()
        except UserError as error:
            self._bridge.complain(tr("Your draft is not saved. {error}", error=error))

    def show_faults(self, compiled: tuple[Fault, ...]) -> None:
        """Show the compiler's faults and, if none is fatal, what went wrong when this source was run."""
        faults = list(compiled)
        if self.study_state and self.source and not any(fault.fatal for fault in faults):
            rows = self.study_state.current_rows(self.source)
            if failed := next((row for row in rows if row.correct is False), None):
                found = re.match(rf"{re.escape(self.source.filename)}:(\d+): (.*)", failed.error or "", re.S)
                unplaced = tr("At {size}: {error}", size=failed.size, error=failed.error)
                faults.append(Fault(int(found[1]), found[2]) if found else Fault(None, unplaced))
        self.editor.mark(faults)
        worst = sorted(faults, key=lambda fault: not fault.fatal)[:_MOST_FAULTS]
        self.faults.setText("\n".join(map(_written, worst)))
        self.faults.setVisible(bool(faults))

    def open_kernel(self, path: str) -> None:
        with self._bridge.complaining():
            if path:
                self.adopt(read_source(Path(path)))

    def save_as(self, source: Source) -> None:
        with self._bridge.complaining():
            if path := export.ask_where(self, source.name, source.kind):
                write_source(path, replace(source, name=path.stem))

    def _ask_delete(self) -> None:
        assert self.study_state and self.source
        answer = QMessageBox.question(
            self, tr("Delete this draft"), tr("Delete this draft? That cannot be undone.")
        )
        with self._bridge.complaining():
            if answer == QMessageBox.StandardButton.Yes:
                self.study_state.delete(self.source.name)
                self.choose(None)
