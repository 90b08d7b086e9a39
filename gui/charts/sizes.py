"""A model's size on a chart: all of its parameters, or only those that a token uses."""

from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtWidgets import QPushButton

from ...core.results.records import Record
from ..language import tr
from ..widgets.basics import button
from . import scales
from .marks import size_scale


def active_button() -> QPushButton:
    tip = tr("Count only the parameters that a token uses, and leave out the experts that it skips")
    result = button(tr("Active"), "tab", tip, checkable=True)
    result.setStyleSheet("QPushButton { font-size: 11px; padding: 2px 5px; }")
    result.hide()
    return result


class Sizes:
    """Offers `toggle` only where it would move one of `records`."""

    def __init__(self, records: Sequence[Record], toggle: QPushButton) -> None:
        # An imported result has no active count, but another result of its model may.
        self._known = {one.model_key: one.model_n_active_params for one in records if one.is_sparse}
        self._active = bool(self._known) and toggle.isChecked()
        toggle.setVisible(bool(self._known))

    def of(self, record: Record) -> int:
        return (self._active and self._known.get(record.model_key)) or record.model_n_params or 0

    def scale(self, records: Sequence[Record]) -> scales.Scale:
        scale = size_scale([*map(self.of, records)])
        if not self._known:
            return scale
        name = tr("active parameters") if self._active else tr("total parameters")
        return replace(scale, label=scales.log_label(name))
