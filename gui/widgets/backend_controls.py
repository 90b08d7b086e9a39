"""The controls that choose a `BackendOptions`: a button for each backend, the precision, and its settings."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QWidget

from ...core.backend.options import BackendOptions
from ...core.backend.registry import AUTO
from ...core.backend.spec import BackendSpec
from ...core.engine import commands, events
from ...core.lab import storage
from ...core.model.quant import PRECISIONS
from ...core.system.cores import threads_beside_window, usable_cores
from ...core.system.errors import UserError
from ...core.system.settings import Settings
from .. import glossary
from ..bridge import BackendsChanged, Bridge, Measuring
from ..language import tr
from .backend_row import BackendButton, BackendRow
from .basics import as_caption, as_tooltip, button, choice, holding, label, row, whole_number


class BackendControls(QObject):
    """`button_row` and `options` are its two widgets, which the window places."""

    refused = Signal(str)
    code_asked = Signal(str)  # of a backend that cannot run
    changed = Signal()

    def __init__(self, bridge: Bridge, settings: Settings, parent: QWidget) -> None:
        super().__init__(parent)
        self._bridge, self._settings, most_threads = bridge, settings, max(8, 2 * (os.cpu_count() or 1))
        self.setup = BackendOptions(
            precision=settings.precision if settings.precision in PRECISIONS else BackendOptions.precision,
            threads=min(settings.threads or threads_beside_window(), most_threads),
        )
        self._remembered: str | None = settings.backend  # until it is known whether that can run here
        self._stored_as = ""  # of the open model
        self.spec: BackendSpec | None = None
        self.buttons = {
            spec.id: BackendButton(spec, str(number) if number < 10 else "")
            for number, spec in enumerate(bridge.registry.specs, 1)
        }
        self.listed: list[BackendButton] = []  # without the kept kernels that have been removed
        self.button_row = BackendRow()
        self.button_row.code_asked.connect(self.code_asked)
        for one in self.buttons.values():
            one.clicked.connect(partial(self._pick, one))
            if one.key:  # The second works while typing, too.
                shortcut = QShortcut(self.button_row)
                shortcut.setKeys([QKeySequence(one.key), QKeySequence(f"Ctrl+{one.key}")])
                shortcut.activated.connect(one.click)

        self.precision = choice(
            {glossary.precision_name(name): name for name in PRECISIONS},
            tip=tr(
                "Fewer bits a weight are fewer bytes to read for each token, and a less exact model. The "
                "weights are converted from the file's, in the background."
            ),
        )
        for index, name in enumerate(PRECISIONS):
            tip = as_tooltip(glossary.of_precision(name))
            self.precision.setItemData(index, tip, Qt.ItemDataRole.ToolTipRole)
        tip = tr("Of {cores} usable cores, the default leaves one to draw the window.", cores=usable_cores())
        self.threads = whole_number(1, most_threads, self.setup.threads, tip)
        self.block_threads = whole_number(
            1,
            1024,
            self.setup.tunables.block_threads,
            tr("CUDA threads in a block. A warp has 32, so a smaller block leaves lanes idle."),
        )
        self.resident = button(
            tr("Keep weights on the GPU"), tip=tr("Rather than copy them for each matmul"), checkable=True
        )
        self._threaded = holding(row(label(tr("Threads"), "muted"), self.threads))
        self._streaming = holding(
            row(self.resident, label(tr("Threads a block"), "muted"), self.block_threads)
        )
        precision = row(label(tr("Precision"), "muted"), self.precision)
        self.options = holding(row(self._streaming, self._threaded, precision, spacing=14))
        self._streaming.hide()

        self.precision.activated.connect(self._pick_precision)
        self.threads.valueChanged.connect(self._pick_threads)
        self.block_threads.valueChanged.connect(lambda count: self._tune(block_threads=count))
        self.resident.clicked.connect(lambda: self._tune(resident=self.resident.isChecked()))
        bridge.listeners.append(self._hear)
        self._list_kept()
        self._select()

    def _list_kept(self) -> None:
        """A kept kernel that is gone still has a button, out of sight, because events may name it."""
        self.listed = [self.buttons[spec.id] for spec in self._bridge.registry.specs]
        for spec in self._bridge.registry.kept():
            if spec.id not in self.buttons:
                self.buttons[spec.id] = one = BackendButton(spec, "")
                one.clicked.connect(partial(self._pick, one))
                one.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
                removal = one.addAction(as_caption(tr("Remove {backend}", backend=spec.id)))
                removal.triggered.connect(partial(self._forget, spec.id))
            one = self.buttons[spec.id]
            one.spec = spec
            one.set_unavailable_reason(None)
            self.listed.append(one)
        self.button_row.hold(self.listed)

    def _forget(self, name: str) -> None:
        if self.setup.backend == name:
            self._settings.backend = AUTO
            self._select(backend=AUTO)
        try:
            storage.forget_backend(name)
        except UserError as error:
            self.refused.emit(str(error))
        self._bridge.announce(BackendsChanged())

    def usable_setups(self) -> list[BackendOptions]:
        """The setup in use, on each backend that this machine can run, whatever the model."""
        return [replace(self.setup, backend=spec.id) for spec in self._bridge.registry.available()]

    def can_run(self, setup: BackendOptions) -> bool:
        return any(one.spec.id == setup.backend and not one.unavailable_reason for one in self.listed)

    def adopt(self, setup: BackendOptions) -> None:
        """Select `setup`, and remember what it changes as if the user had picked that."""
        if setup.backend != self.setup.backend:
            self._settings.backend, self._remembered = setup.backend, None
        if setup.threads != self.setup.threads:
            self._remember_threads(setup.threads)
        self._settings.precision = setup.precision
        self._select(**vars(setup))

    def _pick(self, picked: BackendButton) -> None:
        if picked.unavailable_reason:
            self.code_asked.emit(picked.spec.id)
            self.refused.emit(
                tr("{backend} cannot run. {reason}", backend=picked.spec.id, reason=picked.unavailable_reason)
            )
        else:
            self._settings.backend, self._remembered = picked.spec.id, None
            self._select(backend=picked.spec.id)

    def _pick_precision(self) -> None:
        self._settings.precision = self.precision.currentData()
        self._select(precision=self._settings.precision)

    def _pick_threads(self, count: int) -> None:
        self._remember_threads(count)
        self._select(threads=count)

    def _remember_threads(self, count: int) -> None:
        self._settings.threads = None if count == threads_beside_window() else count

    def _recall(self, reasons: Mapping[str, str | None]) -> None:
        """Go back to the last launch's backend if it can run the first model here; or else stay."""
        if self._remembered and self._stored_as:
            name, self._remembered = self._remembered, None
            if name in reasons and not reasons[name]:
                self._select(backend=name)

    def lesson(self) -> str:
        """A description of the selected backend, for the status bar."""
        if (spec := self.spec) is None:
            return ""
        precision = self._stored_as if self.setup.precision == "file" else self.setup.precision
        words = [f"{spec.summary}."]
        if spec.dequantises and precision.lower() != "f32":
            words.insert(0, tr("Expands {precision} to f32.", precision=precision))
        if spec.threaded and self.setup.threads == threads_beside_window() < usable_cores():
            words.append(tr("One core is left for the window."))
        return " ".join(words)

    def _tune(self, **changes: object) -> None:
        self._select(tunables=replace(self.setup.tunables, **changes))

    def _select(self, **changes: object) -> None:
        self.setup = replace(self.setup, **changes)
        self._bridge.send(commands.Select(self.setup))

    def _hear(self, event: object) -> None:
        match event:
            case events.Availability():
                for name, one in self.buttons.items():
                    one.set_unavailable_reason(event.reasons.get(name))
                self.button_row.hold(self.listed)
                self._recall(event.reasons)
            case events.Selected():
                self._show(event.setup)
            case events.ModelOpened():
                self._stored_as = event.model.stored_as
                self.precision.setItemText(0, tr("as stored ({precision})", precision=self._stored_as))
                self.changed.emit()
            case events.Switched() | events.LimitRaised() if event.record.limit_gb_s:
                spec = self.buttons[event.record.backend].spec
                self._settings.note_limit(spec.on_gpu and not spec.offloads_matmul, event.record.limit_gb_s)
            case BackendsChanged():
                self._list_kept()
                self._select()  # which loads a kernel afresh, if it is in use and has changed
            case Measuring():
                self.button_row.setEnabled(event.message is None)
                self.options.setEnabled(event.message is None)

    def _show(self, setup: BackendOptions) -> None:
        if setup.backend not in self.buttons:  # It was kept from a terminal, since the window opened.
            self._list_kept()
        self.setup, self.spec = setup, self.buttons[setup.backend].spec
        for one in self.buttons.values():
            one.selected = one.spec is self.spec
            one.update()
        self.button_row.hold(self.listed)
        self.precision.setCurrentIndex(self.precision.findData(setup.precision))
        self.resident.setChecked(setup.tunables.resident)
        for box, value in ((self.threads, setup.threads), (self.block_threads, setup.tunables.block_threads)):
            box.blockSignals(True)
            box.setValue(value)
            box.blockSignals(False)
        self._threaded.setEnabled(self.spec.threaded)
        self._threaded.setVisible(not self.spec.offloads_matmul)
        self._streaming.setVisible(self.spec.offloads_matmul)
        self.changed.emit()
