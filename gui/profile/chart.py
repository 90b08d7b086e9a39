"""What the Profile page's charts share."""

from collections.abc import Hashable

from PySide6.QtWidgets import QWidget

from ..charts.chart import Chart
from .selection import Inspected


class InspectingChart(Chart):
    def __init__(self, inspected: Inspected, title: str, *controls: QWidget) -> None:
        super().__init__(title, *controls)
        self._inspected = inspected

    def revision(self) -> Hashable:
        return self._inspected.revision

    def hardware(self) -> str:
        return self._inspected.profile.record.machine if self._inspected.profile else ""
