"""The choice of a study's kernels, and the editor on the one that is chosen. No edit is ever lost."""

import re
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QColor, QIcon, QKeySequence, QPainter, QPixmap, QShortcut
from PySide6.QtWidgets import QMenu, QMessageBox, QSizePolicy

from ...core.lab.listing import Fault
from ...core.lab.sources import Source, read_source, write_source
from ...core.lab.study_state import StudyState
from ...core.system.errors import UserError
from ..bridge import Bridge
from ..charts import export
from ..language import QT_TR_NOOP, tr
from ..widgets import files
from ..widgets.basics import Card, Elided, as_tooltip, button, choice, column, holding, label, row
from .charts import look
from .editor import COMMENT_KEY, INDENT_KEY, UNINDENT_KEY, Editor
from .find_bar import FindBar
from .install import InstallButton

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


def _with_key(words: str, key: str | QKeySequence.StandardKey) -> str:
    """A menu shows the key after a tab, and leaves it to the editor."""
    return f"{words}\t{QKeySequence(key).toString(QKeySequence.SequenceFormat.NativeText)}"


class EditorPane(Card):
    changed = Signal()  # another source is chosen, or this one has been edited

    def __init__(self, bridge: Bridge) -> None:
        super().__init__()
        self._bridge = bridge
        self.study_state: StudyState | None = None
        self.source: Source | None = None
        self.has_gpu: bool | None = None
        self.kernels, self.editor = choice({}, tip=tr("The study's kernels, and your drafts")), Editor()
        self.find_bar, self.standing = FindBar(self.editor), Elided("small")
        self.faults, self.vectorised = label("", "trouble", wrap=True), Elided("small")
        self.install = InstallButton(bridge)
        needs = tr("PTX, SASS and a CUDA kernel's errors need NVIDIA's compiler and disassembler.")
        self.install_offer = holding(row(label(needs, "muted", wrap=True), self.install, margin=2))
        self.open = button(tr("Open…"), "quiet", tr("Add a copy of your .cu, .ptx, .cubin or .py file"))
        self.run = button(tr("Run"), "primary", tr("Check and time this kernel (Ctrl+Return)"))
        self.use = button(tr("Use in generation…"), tip=tr("Make this kernel a backend, beside the ladder's"))
        self.more = button(tr("More"), "quiet")
        self.more.setMenu(menu := QMenu(self.more))
        menu.addAction(_with_key(tr("Find…"), QKeySequence.StandardKey.Find), self.find_bar.ask)
        menu.addAction(_with_key(tr("Indent"), INDENT_KEY), self.editor.indent)
        menu.addAction(_with_key(tr("Unindent"), UNINDENT_KEY), self.editor.unindent)
        menu.addAction(_with_key(tr("Comment or uncomment"), COMMENT_KEY), self.editor.toggle_comment)
        menu.addSeparator()
        menu.addAction(tr("Duplicate"), lambda: self.source and self.adopt(self.source))
        menu.addAction(tr("Save as…"), lambda: self.source and self.save_as(self.source))
        self._delete = menu.addAction(tr("Delete this draft…"), self._ask_delete)
        self._saving = QTimer(self, singleShot=True, interval=_SAVE_AFTER_MS)
        self._listed: object = None
        self._lay_out()

        self._saving.timeout.connect(self.save)
        self.editor.edited.connect(self._edited)
        self.kernels.activated.connect(lambda: self.choose_named(self.kernels.currentData()))
        self.open.clicked.connect(lambda: self.open_kernel(files.ask_file(self, tr("Open a kernel"), _KINDS)))
        QShortcut(QKeySequence("Ctrl+Return"), self).activated.connect(self.run.click)
        QShortcut(QKeySequence(QKeySequence.StandardKey.Find), self).activated.connect(self.find_bar.ask)

    def _lay_out(self) -> None:
        self.kernels.setFixedWidth(230)
        self.kernels.setMaxVisibleItems(24)
        self.install.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.faults.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.editor.setPlaceholderText(tr("This study has no kernel yet. Open one of yours."))
        head = row(self.kernels, self.standing, self.open, self.more, self.use, self.run, spacing=6)
        below = self.find_bar, self.faults, self.vectorised, self.install_offer
        self.setLayout(column(head, self.editor, *below, spacing=4, margin=7))
        for widget in below:
            widget.hide()

    def show_study(self, study_state: StudyState) -> None:
        self.save()
        self.study_state, self.source = study_state, None
        self.choose(next((source for source in study_state.sources.values() if self._can_run(source)), None))

    def _can_run(self, source: Source) -> bool:
        return self.has_gpu is not False or not source.on_gpu

    def choose(self, source: Source | None) -> None:
        assert self.study_state
        self.source = source = source or next(iter(self.study_state.sources.values()), None)
        self.study_state.chosen = source.name if source else ""
        self.editor.show_code(source.text if source else "", source.kind if source else "cu")
        self.editor.setReadOnly(source is None)
        if source:
            self.editor.setPlaceholderText(tr("How to launch it, such as: // lab: grid = ceil(rows / 256)"))
        self.show_faults(())
        self.relist()
        self.changed.emit()

    def choose_named(self, name: str) -> None:
        if self.study_state and name in self.study_state.sources:
            self.choose(self.study_state.sources[name])

    def adopt(self, source: Source) -> None:
        """Choose `source`, as a new draft."""
        assert self.study_state
        self.choose(self.study_state.add(source))
        self.save()

    def relist(self) -> None:
        assert self.study_state
        state, source = self.study_state, self.source
        listed = [
            (self._entry(one), one.name, look(state, one.name)[0], one.summary)
            for one in state.sources.values()
        ]
        if listed != self._listed:  # Rebuilding would close its list under the pointer.
            self._listed = listed
            self.kernels.clear()
            for index, (words, name, colour, summary) in enumerate(listed):
                self.kernels.addItem(_dot(colour), words, name)
                self.kernels.setItemData(index, as_tooltip(summary), Qt.ItemDataRole.ToolTipRole)
        self.kernels.setCurrentIndex(self.kernels.findData(source and source.name))
        self.standing.setText(self._standing(source) if source else "")
        self.more.setEnabled(source is not None)
        self._delete.setEnabled(source is not None and source.name in state.drafts)

    def _entry(self, source: Source) -> str:
        assert self.study_state
        if not self._can_run(source):
            return tr("{kernel} (no GPU)", kernel=source.filename)
        return source.filename + {True: "  ✓", False: "  ✗", None: ""}[self.study_state.verdict(source)]

    def _standing(self, source: Source) -> str:
        assert self.study_state
        if source.name not in self.study_state.drafts:
            return tr("Type to make a draft of it")
        verdict = self.study_state.verdict(source)
        return {True: tr("Passed"), False: tr("Failed"), None: tr("Not run as it is now")}[verdict]

    def _edited(self) -> None:
        if self.study_state and self.source:
            self.source = self.study_state.edit(self.source, self.editor.text())
            self.study_state.chosen = self.source.name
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
