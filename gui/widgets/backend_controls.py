"""The controls that choose a `BackendOptions`: a button for each backend, the precision, and its settings."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QFontMetrics, QKeySequence, QPainter, QPaintEvent, QPen, QShortcut
from PySide6.QtWidgets import QAbstractButton, QGridLayout, QSizePolicy, QWidget

from ...core.backend.options import BackendOptions
from ...core.backend.registry import AUTO
from ...core.backend.spec import BackendSpec
from ...core.engine import commands, events
from ...core.lab import storage
from ...core.model.quant import PRECISIONS
from ...core.system.cores import threads_beside_window, usable_cores
from ...core.system.errors import UserError
from ...core.system.settings import Settings
from .. import glossary, theme
from ..bridge import BackendsChanged, Bridge, Measuring
from ..language import tr
from ..style import font
from .basics import as_tooltip, button, choice, column, holding, label, row, tab_through, whole_number

_KEPT_A_ROW = 5


class BackendButton(QAbstractButton):
    """A backend that cannot run is greyed, but its button can still be pressed to learn why."""

    def __init__(self, spec: BackendSpec, key: str) -> None:
        super().__init__()
        self.spec, self.key = spec, key
        self.selected = False
        self.unavailable_reason: str | None = None
        self.setText(spec.id)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
        self.set_unavailable_reason(None)

    def set_unavailable_reason(self, reason: str | None) -> None:
        self.unavailable_reason = reason
        how = tr("Press {key} to switch to it, even in mid-sentence.", key=self.key) if self.key else ""
        self.setToolTip(as_tooltip(f"{glossary.of_backend(self.spec)}\n{reason or how}"))
        self.update()

    def sizeHint(self) -> QSize:
        return QSize(QFontMetrics(font(12, bold=True)).horizontalAdvance(self.text()) + 40, 32)

    def paintEvent(self, e: QPaintEvent) -> None:
        colours, usable = theme.current(), self.isEnabled() and not self.unavailable_reason
        colour = colours.backend(self.spec.id)
        outline = QRectF(self.rect()).adjusted(1, 1, -1, -1)
        text_font = font(12, bold=self.selected)
        left = (self.width() - QFontMetrics(text_font).horizontalAdvance(self.text()) - 22) / 2
        badge = QRectF(left, outline.center().y() - 8, 16, 16)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            edge = colours.text if self.hasFocus() else colour if self.selected else colours.border
            painter.setPen(QPen(QColor(edge), 2 if self.selected or self.hasFocus() else 1))
            fill = colours.window if not usable else colours.raised if self.underMouse() else colours.card
            painter.setBrush(theme.faded(colour, 0.18) if self.selected else QColor(fill))
            painter.drawRoundedRect(outline, 7, 7)

            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colour if usable else colours.border))
            painter.drawRoundedRect(badge, 4, 4)
            painter.setFont(font(10, bold=True))
            painter.setPen(theme.ink_on(colour) if usable else colours.faint)
            painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, self.key)

            painter.setFont(text_font)
            painter.setPen(colours.text if usable else colours.faint)
            painter.drawText(QPointF(left + 22, outline.center().y() + 4), self.text())


class BackendControls(QObject):
    """`button_row` and `options` are its two widgets, which the window places."""

    refused = Signal(str)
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
        self._kept = QGridLayout()
        self._kept.setSpacing(4)
        self._kept.setColumnStretch(_KEPT_A_ROW, 1)
        self.button_row = holding(column(row(*self.buttons.values(), spacing=4), self._kept, spacing=4))
        for one in self.buttons.values():
            one.clicked.connect(partial(self._pick, one))
            if one.key:  # The second works while typing, too.
                shortcut = QShortcut(one)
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
        """The user's own kernels have rows below. One that is gone is hidden: events may still name it."""
        while item := self._kept.takeAt(0):
            if widget := item.widget():
                widget.hide()
        for place, spec in enumerate(self._bridge.registry.kept()):
            if spec.id not in self.buttons:
                self.buttons[spec.id] = one = BackendButton(spec, "")
                one.clicked.connect(partial(self._pick, one))
                one.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
                one.addAction(tr("Remove this backend")).triggered.connect(partial(self._forget, spec.id))
            one = self.buttons[spec.id]
            one.spec = spec
            one.set_unavailable_reason(None)
            self._kept.addWidget(one, *divmod(place, _KEPT_A_ROW))
            one.show()
        tab_through(self.button_row, self.buttons.values())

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

    def _pick(self, picked: BackendButton) -> None:
        if picked.unavailable_reason:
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
        self._settings.threads = None if count == threads_beside_window() else count
        self._select(threads=count)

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
