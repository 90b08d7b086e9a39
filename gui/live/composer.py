"""The prompt, the sampling settings, and the buttons that start and stop generation."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QAbstractSpinBox, QDoubleSpinBox, QPlainTextEdit, QWidget

from ...core.backend.sampler import Sampling
from ...core.engine import commands, events
from ...core.system.settings import Settings
from ..bridge import Bridge, Measuring
from ..language import tr
from ..widgets.basics import as_tooltip, button, choice, column, label, row, whole_number

_OPENINGS = {False: "Once upon a time", True: "Tell me a short story about a llama."}


class Prompt(QPlainTextEdit):
    entered = Signal()

    def keyPressEvent(self, e: QKeyEvent) -> None:
        is_enter = e.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if not is_enter:
            super().keyPressEvent(e)
        elif e.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.insertPlainText("\n")
        else:
            self.entered.emit()


def _fraction(high: float, value: float, tip: str) -> QDoubleSpinBox:
    box = QDoubleSpinBox(maximum=high, singleStep=0.05, value=value)
    box.setKeyboardTracking(False)
    box.setToolTip(as_tooltip(tip))
    return box


class Composer(QWidget):
    asked = Signal()  # the user has started a generation
    cleared = Signal()

    def __init__(self, bridge: Bridge, settings: Settings) -> None:
        super().__init__()
        self._bridge, self._settings = bridge, settings
        self._state = events.StateChanged("idle")
        self._in_conversation = False
        self.mode = choice({tr("Story"): False, tr("Chat"): True}, "quiet")
        self.restart = button(tr("New conversation"), "quiet", tr("Forget the turns so far (Ctrl+N)"))
        self.prompt = Prompt(_OPENINGS[False], tabChangesFocus=True)
        self.prompt.setFixedHeight(58)
        self.run = button(tr("Run"), "primary", tr("Enter runs too; Shift+Enter starts a new line"))
        self.pause, self.stop = (
            button(tr("Pause"), tip=tr("Pause or continue (Ctrl+P)")),
            button(tr("Stop"), tip=tr("End this story (Esc)")),
        )
        self.tour = button(
            tr("Tour"), tip=tr("Run every available backend in turn, for two seconds each (Ctrl+T)")
        )
        self.keep_going = button(
            tr("Keep going"), tip=tr("Story after story, at full speed (Ctrl+G)"), checkable=True
        )
        self.reading = button(
            tr("Reading pace"), tip=tr("Short bursts; tok/s leaves out the waits (Ctrl+D)"), checkable=True
        )
        self.temperature = _fraction(
            10, settings.temperature, tr("0 always takes the likeliest token; higher takes more chances")
        )
        self.top_p = _fraction(1, settings.top_p, tr("Sample among the likeliest tokens that add up to this"))
        self.seed = whole_number(0, 2**31 - 1, 0, tr("The same seed tells the same story"))
        self.seed.setSpecialValueText(tr("random"))
        self.length = whole_number(1, 1_000_000, settings.length, tr("The most new tokens"))
        self._lay_out()

        self.prompt.entered.connect(self.run.click)
        self.run.clicked.connect(self.start)
        self.tour.clicked.connect(self._start_tour)
        self.pause.clicked.connect(self._pause_or_continue)
        self.stop.clicked.connect(lambda: bridge.send(commands.Stop()))
        self.restart.clicked.connect(self._new_conversation)
        self.mode.currentIndexChanged.connect(self._change_mode)
        for toggle in (self.keep_going, self.reading):
            toggle.toggled.connect(self._send_pace)
        for box in (self.temperature, self.top_p, self.seed):
            box.valueChanged.connect(self._resample)
        self.length.valueChanged.connect(lambda length: setattr(settings, "length", length))
        bridge.listeners.append(self._hear)
        self._change_mode()

    def _lay_out(self) -> None:
        boxes = {
            tr("Temperature"): self.temperature,
            tr("Top-p"): self.top_p,
            tr("Seed"): self.seed,
            tr("Length"): self.length,
        }
        sampling = row(
            *(column(label(name, "small"), box, spacing=2) for name, box in boxes.items()), spacing=6
        )
        for index, box in enumerate(boxes.values()):
            box.setMinimumWidth(60)
            box.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
            sampling.setStretch(index, 4 if box in (self.temperature, self.seed) else 3)
        transport = row(self.run, self.pause, self.stop, self.tour, spacing=6)
        for index in range(transport.count()):
            transport.setStretch(index, 1)
        self.setLayout(
            column(self.prompt, transport, row(self.keep_going, self.reading, spacing=6), sampling, spacing=6)
        )

    @property
    def chatting(self) -> bool:
        return self.mode.currentData()

    def _sampling(self) -> Sampling:
        return Sampling(self.temperature.value(), self.top_p.value(), self.seed.value())

    def _start_command(self, follow_up: bool) -> commands.Start:
        prompt = self.prompt.toPlainText()
        if self.chatting and not prompt.strip():
            prompt = "Go on." if follow_up else _OPENINGS[True]
        return commands.Start(prompt, self._sampling(), self.length.value(), self.chatting, follow_up)

    def start(self) -> None:
        self.asked.emit()
        self._bridge.send(self._start_command(self._in_conversation))

    def _start_tour(self) -> None:
        self.asked.emit()
        self._bridge.send(commands.Tour(self._start_command(follow_up=False)))

    def _pause_or_continue(self) -> None:
        self._bridge.send(commands.Pause() if self._state.state == "running" else commands.Continue())

    def _send_pace(self) -> None:
        self._bridge.send(commands.Pace(self.keep_going.isChecked(), self.reading.isChecked()))

    def _resample(self) -> None:
        self._settings.temperature, self._settings.top_p = self.temperature.value(), self.top_p.value()
        self._bridge.send(commands.Resample(self._sampling()))

    def _new_conversation(self) -> None:
        self._bridge.send(commands.Stop())
        self._in_conversation = False
        self.cleared.emit()
        self._show_state()

    def _change_mode(self) -> None:
        self._in_conversation = False
        if self.prompt.toPlainText() in ("", *_OPENINGS.values()):
            self.prompt.setPlainText(_OPENINGS[self.chatting])
        self.prompt.setPlaceholderText(tr("Your turn") if self.chatting else tr("How the story opens"))
        self.run.setText(tr("Send") if self.chatting else tr("Run"))
        self._show_state()

    def _hear(self, event: object) -> None:
        match event:
            case events.StateChanged():
                self._state = event
                self._show_state()
            case events.GenerationBegan() if event.start.chat and self.chatting:
                if self.prompt.toPlainText() == event.start.prompt:  # only now, so a refused turn is not lost
                    self.prompt.clear()
                self._in_conversation = True
                self.restart.show()
            case events.ModelOpened():
                can_chat = event.model.chat is not None
                tip = (
                    tr("Chat uses the model's own template")
                    if can_chat
                    else tr("This model has no chat template")
                )
                self.mode.setToolTip(as_tooltip(tip))
                self.mode.setEnabled(can_chat)
                self.mode.setCurrentIndex(can_chat)
                self._change_mode()
            case Measuring():
                self.setEnabled(event.message is None)

    def _show_state(self) -> None:
        state, reason = self._state.state, self._state.reason
        can_go_on = (
            state == "ended" and reason in ("length", "stop") and (self._in_conversation or not self.chatting)
        )
        self.pause.setText(tr("Continue") if state == "paused" or can_go_on else tr("Pause"))
        self.pause.setEnabled(state in ("running", "paused") or can_go_on)
        self.stop.setEnabled(state in ("running", "paused"))
        if self.restart.parent():
            self.restart.setVisible(self._in_conversation)
