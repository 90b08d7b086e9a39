"""The sampling settings and the system prompt, which stay folded away until they are asked for."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QAbstractSpinBox, QDoubleSpinBox, QPlainTextEdit, QWidget

from ...core.backend.sampler import Sampling
from ...core.system.settings import Settings
from ..language import tr
from ..widgets.basics import as_tooltip, column, holding, label, row, whole_number


def _fraction(high: float, value: float, tip: str) -> QDoubleSpinBox:
    box = QDoubleSpinBox(maximum=high, singleStep=0.05, value=value)
    box.setKeyboardTracking(False)
    box.setToolTip(as_tooltip(tip))
    return box


class Options(QWidget):
    resampled = Signal()

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self.temperature = _fraction(
            10, settings.temperature, tr("0 always takes the likeliest token; higher takes more chances")
        )
        self.top_p = _fraction(1, settings.top_p, tr("Sample among the likeliest tokens that add up to this"))
        self.seed = whole_number(0, 2**31 - 1, 0, tr("The same seed tells the same story"))
        self.seed.setSpecialValueText(tr("random"))
        self.length = whole_number(1, 1_000_000, settings.length, tr("The most new tokens"))
        self.system = QPlainTextEdit(settings.system_prompt, tabChangesFocus=True)
        self.system.setPlaceholderText(tr("How the model should behave. Empty leaves it to the model."))
        self.system.setFixedHeight(44)
        self.for_chat = holding(column(label(tr("System prompt"), "small"), self.system, spacing=2))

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
            box.valueChanged.connect(self._remember)
            sampling.setStretch(index, 4 if box in (self.temperature, self.seed) else 3)
        self.setLayout(column(sampling, self.for_chat, spacing=6))
        self.system.textChanged.connect(self._remember)
        for box in (self.temperature, self.top_p, self.seed):
            box.valueChanged.connect(self.resampled)

    def sampling(self) -> Sampling:
        return Sampling(self.temperature.value(), self.top_p.value(), self.seed.value())

    def _remember(self) -> None:
        settings = self._settings
        settings.temperature, settings.top_p = self.temperature.value(), self.top_p.value()
        settings.length, settings.system_prompt = self.length.value(), self.system.toPlainText()
