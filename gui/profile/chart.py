"""What the Profile page's charts share."""

from collections.abc import Hashable

from PySide6.QtWidgets import QWidget

from ..charts.chart import Chart
from .selection import ProfileSelection


class ProfileChart(Chart):
    def __init__(self, selection: ProfileSelection, title: str, *controls: QWidget) -> None:
        super().__init__(title, *controls)
        self._selection = selection

    def revision(self) -> Hashable:
        return self._selection.revision

    def hardware(self) -> str:
        return self._selection.profile.record.machine if self._selection.profile else ""
