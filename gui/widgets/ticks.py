"""A grid of small buttons, any number of which can be on."""

from collections.abc import Collection, Mapping
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QGridLayout, QPushButton, QSizePolicy, QWidget

from .basics import as_tooltip, button, tab_through


class Ticks(QWidget):
    changed = Signal()

    def __init__(
        self, columns: int, options: Mapping[Any, str] | None = None, on: Collection[Any] = (), tip: str = ""
    ) -> None:
        """`options` maps each value to its label."""
        super().__init__(toolTip=as_tooltip(tip))
        self.buttons: dict[Any, QPushButton] = {}
        self._columns, self._grid = columns, QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(4)
        self.offer(options or {}, on)

    def offer(self, options: Mapping[Any, str], on: Collection[Any]) -> None:
        for old in self.buttons.values():
            self._grid.removeWidget(old)
            old.hide()
            old.deleteLater()
        self.buttons = {value: button(words, "tick", checkable=True) for value, words in options.items()}
        for index, (value, one) in enumerate(self.buttons.items()):
            one.setChecked(value in on)
            one.toggled.connect(self.changed)
            if self._columns <= 2:  # A long name must not widen the column.
                one.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            self._grid.addWidget(one, *divmod(index, self._columns))
        tab_through(self, self.buttons.values())

    def values(self) -> list[Any]:
        return [value for value, one in self.buttons.items() if one.isChecked() and one.isEnabled()]
