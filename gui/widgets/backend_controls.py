"""The controls that choose a `Setup`: a button for each backend, the precision, and its settings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from PySide6.QtCore import QObject, QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QFontMetrics, QKeySequence, QPainter, QPaintEvent, QPen, QShortcut
from PySide6.QtWidgets import QAbstractButton, QGridLayout, QSizePolicy, QWidget

from ...core.backend.options import Setup
from ...core.backend.registry import AUTO
from ...core.backend.spec import Rung
from ...core.engine import commands, events
from ...core.lab import storage
from ...core.model.quant import PRECISIONS
from ...core.system.cores import threads_beside_window, usable_cores
from ...core.system.errors import UserError
from ...core.system.settings import Settings
from .. import glossary, theme
from ..bridge import Bridge, Measuring
from ..language import tr
from ..style import font
from .basics import as_tooltip, button, choice, column, holding, label, row, tab_through, whole_number

_KEPT_A_ROW = 5


@dataclass(frozen=True)
class LadderChanged:
    """An event: a kernel from the lab has become a backend, or has ceased to be one."""


class BackendButton(QAbstractButton):
    """One that cannot run is greyed, but can still be pressed, to learn why."""

    def __init__(self, rung: Rung, key: str) -> None:
        super().__init__()
        self.rung, self.key = rung, key
        self.selected = False
        self.obstacle: str | None = None
        self.setText(rung.id)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
        self.set_obstacle(None)

    def set_obstacle(self, obstacle: str | None) -> None:
        self.obstacle = obstacle
        how = tr("Press {key} to switch to it, even in mid-sentence.", key=self.key) if self.key else ""
        self.setToolTip(as_tooltip(f"{glossary.of_backend(self.rung)}\n{obstacle or how}"))
        self.update()

    def sizeHint(self) -> QSize:
        return QSize(QFontMetrics(font(12, bold=True)).horizontalAdvance(self.text()) + 40, 32)

    def paintEvent(self, e: QPaintEvent) -> None:
        colours, usable = theme.current(), self.isEnabled() and not self.obstacle
        colour = colours.backend(self.rung.id)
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


class SetupControls(QObject):
    """`ladder` and `options` are its two widgets, which the window places."""

    refused = Signal(str)
    changed = Signal()

    def __init__(self, bridge: Bridge, settings: Settings, parent: QWidget) -> None:
        super().__init__(parent)
        self._bridge, self._settings, most_threads = bridge, settings, max(8, 2 * (os.cpu_count() or 1))
        self.setup = Setup(
            precision=settings.precision if settings.precision in PRECISIONS else Setup.precision,
            threads=min(settings.threads or threads_beside_window(), most_threads),
        )
        self._remembered: str | None = settings.backend  # until it is known whether that can run here
        self._stored_as = ""  # of the open model
        self.rung: Rung | None = None
        self.buttons = {
            rung.id: BackendButton(rung, str(number) if number < 10 else "")
            for number, rung in enumerate(bridge.ladder.rungs, 1)
        }
        self._kept = QGridLayout()
        self._kept.setSpacing(4)
        self._kept.setColumnStretch(_KEPT_A_ROW, 1)
        self.ladder = holding(column(row(*self.buttons.values(), spacing=4), self._kept, spacing=4))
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
            self.setup.block_threads,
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
        self.block_threads.valueChanged.connect(lambda count: self._select(block_threads=count))
        self.resident.clicked.connect(lambda: self._select(resident=self.resident.isChecked()))
        bridge.listeners.append(self._hear)
        self._list_kept()
        self._select()

    def _list_kept(self) -> None:
        """The user's own kernels have rows below. One that is gone is hidden: events may still name it."""
        while item := self._kept.takeAt(0):
            if widget := item.widget():
                widget.hide()
        for place, rung in enumerate(self._bridge.ladder.kept()):
            if rung.id not in self.buttons:
                self.buttons[rung.id] = one = BackendButton(rung, "")
                one.clicked.connect(partial(self._pick, one))
                one.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
                one.addAction(tr("Remove this backend")).triggered.connect(partial(self._forget, rung.id))
            one = self.buttons[rung.id]
            one.rung = rung
            one.set_obstacle(None)
            self._kept.addWidget(one, *divmod(place, _KEPT_A_ROW))
            one.show()
        tab_through(self.ladder, self.buttons.values())

    def _forget(self, name: str) -> None:
        if self.setup.backend == name:
            self._settings.backend = AUTO
            self._select(backend=AUTO)
        try:
            storage.forget_backend(name)
        except UserError as error:
            self.refused.emit(str(error))
        self._bridge.announce(LadderChanged())

    def usable_setups(self) -> list[Setup]:
        """The setup in use, on each backend that this machine can run, whatever the model."""
        return [replace(self.setup, backend=rung.id) for rung in self._bridge.ladder.available()]

    def _pick(self, picked: BackendButton) -> None:
        if picked.obstacle:
            self.refused.emit(
                tr("{backend} cannot run. {reason}", backend=picked.rung.id, reason=picked.obstacle)
            )
        else:
            self._settings.backend, self._remembered = picked.rung.id, None
            self._select(backend=picked.rung.id)

    def _pick_precision(self) -> None:
        self._settings.precision = self.precision.currentData()
        self._select(precision=self._settings.precision)

    def _pick_threads(self, count: int) -> None:
        self._settings.threads = None if count == threads_beside_window() else count
        self._select(threads=count)

    def _recall(self, obstacles: Mapping[str, str | None]) -> None:
        """Go back to the last launch's backend if it can run the first model here; or else stay."""
        if self._remembered and self._stored_as:
            name, self._remembered = self._remembered, None
            if name in obstacles and not obstacles[name]:
                self._select(backend=name)

    def lesson(self) -> str:
        """What the selected backend is."""
        if (rung := self.rung) is None:
            return ""
        precision = self._stored_as if self.setup.precision == "file" else self.setup.precision
        words = [f"{rung.summary}."]
        if rung.expands and precision.lower() != "f32":
            words.insert(0, tr("Expands {precision} to f32.", precision=precision))
        if rung.threaded and self.setup.threads == threads_beside_window() < usable_cores():
            words.append(tr("One core is left for the window."))
        return " ".join(words)

    def _select(self, **changes: object) -> None:
        self.setup = replace(self.setup, **changes)
        self._bridge.send(commands.Select(self.setup))

    def _hear(self, event: object) -> None:
        match event:
            case events.Obstacles():
                for name, one in self.buttons.items():
                    one.set_obstacle(event.reasons.get(name))
                self._recall(event.reasons)
            case events.Selected():
                self._show(event.setup)
            case events.ModelOpened():
                self._stored_as = event.model.stored_as
                self.precision.setItemText(0, tr("as stored ({precision})", precision=self._stored_as))
                self.changed.emit()
            case events.Switched() | events.LimitRaised() if event.record.limit_gb_s:
                rung = self.buttons[event.record.backend].rung
                self._settings.note_limit(rung.on_gpu and not rung.streams, event.record.limit_gb_s)
            case LadderChanged():
                self._list_kept()
                self._select()  # which loads a kernel afresh, if it is in use and has changed
            case Measuring():
                self.ladder.setEnabled(event.message is None)
                self.options.setEnabled(event.message is None)

    def _show(self, setup: Setup) -> None:
        if setup.backend not in self.buttons:  # It was kept from a terminal, since the window opened.
            self._list_kept()
        self.setup, self.rung = setup, self.buttons[setup.backend].rung
        for one in self.buttons.values():
            one.selected = one.rung is self.rung
            one.update()
        self.precision.setCurrentIndex(self.precision.findData(setup.precision))
        self.resident.setChecked(setup.resident)
        for box, value in ((self.threads, setup.threads), (self.block_threads, setup.block_threads)):
            box.blockSignals(True)
            box.setValue(value)
            box.blockSignals(False)
        self._threaded.setEnabled(self.rung.threaded)
        self._threaded.setVisible(not self.rung.streams)
        self._streaming.setVisible(self.rung.streams)
        self.changed.emit()
