"""The Compare page's charts: as many as fit, and a button for each that has something to show."""

from functools import partial

from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QComboBox, QGridLayout, QSizePolicy, QWidget

from ...core.results.selection import Selection
from ..charts.bars import Speeds
from ..charts.gallery import CHARTS
from ..charts.results import ResultChart
from ..language import tr
from ..widgets.basics import button, choice, column, holding, row

_SMALLEST = 440, 300  # of a chart that shares the room


class ChartGrid(QWidget):
    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self._selection = selection
        self.charts = tuple(kind(selection) for kind in CHARTS)
        self.buttons = {
            chart: button(tr(chart.short), "tab", tr(chart.lesson), checkable=True) for chart in self.charts
        }
        self.model, self.test = choice({}, "quiet", tr("The model")), choice({}, "quiet", tr("The test"))
        self.model.setMaximumWidth(210)
        for box in (self.model, self.test):  # With every chart's button in the row, these give way.
            box.setMinimumWidth(90)
        self._wanted: list[ResultChart] = []  # by the user, the latest first
        self._unwanted: set[ResultChart] = set()
        self._filled: list[ResultChart] = []
        self.shown: list[ResultChart] = []
        self._shape, self._grid = (0, 0), QGridLayout()
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(8)
        self._area = holding(self._grid)
        self._area.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self._area.setMinimumHeight(200)
        layout = column(
            row(*self.buttons.values(), None, self.model, self.test, spacing=2), self._area, spacing=5
        )
        layout.setStretch(1, 1)
        self.setLayout(layout)
        for chart, one in self.buttons.items():
            chart.setParent(self._area)
            chart.hide()
            one.clicked.connect(partial(self._toggle, chart))
        self.model.activated.connect(self._slice)
        self.test.activated.connect(self._slice)
        self.follow()

    def follow(self, afresh: bool = False) -> None:
        """Take up a change of the selection's results. `afresh` forgets which charts were asked for."""
        if afresh:
            self._wanted, self._unwanted = [], set()
        selection = self._selection
        self._offer(self.model, selection.models, selection.model)
        self._offer(self.test, {test: test for test in selection.tests}, selection.test)
        self._filled = [chart for chart in self.charts if chart.slice()]
        for chart, one in self.buttons.items():
            one.setVisible(chart in self._filled)
        self._arrange()

    @staticmethod
    def _offer(box: QComboBox, options: dict[str, str], current: str) -> None:
        box.clear()
        for value, words in options.items():
            box.addItem(words, value)
        box.setCurrentIndex(box.findData(current))

    def _slice(self) -> None:
        self._selection.choose(self.model.currentData(), self.test.currentData())
        self.follow()

    def _toggle(self, chart: ResultChart) -> None:
        others = [one for one in (*self._wanted, *self.shown) if one is not chart]
        if chart in self.shown:
            self._unwanted |= set(self.charts) - set(self.shown) | {chart} if len(self.shown) > 1 else set()
            self._wanted = others
        else:
            self._unwanted.discard(chart)
            self._wanted = [chart, *others]
        self._arrange()

    def _arrange(self) -> None:
        across, down = (
            max(1, have // need) for have, need in zip(self.size().toTuple(), _SMALLEST, strict=True)
        )
        across = min(across, 3)
        ranked = [
            chart
            for chart in dict.fromkeys((*self._wanted, *self._filled))
            if chart in self._filled and chart not in self._unwanted
        ]
        chosen = ranked[: across * down] or [chart for chart in self.charts if isinstance(chart, Speeds)]
        shown = [chart for chart in self.charts if chart in chosen]
        rows = -(-len(shown) // across)
        shape = rows, -(-len(shown) // rows)
        self.model.setVisible(self.model.count() > 1 and any(chart.of_model for chart in shown))
        self.test.setVisible(self.test.count() > 1)
        for chart, one in self.buttons.items():
            one.setChecked(chart in shown)
        if (shown, shape) == (self.shown, self._shape):
            return
        for chart in self.shown:
            self._grid.removeWidget(chart)
            chart.setVisible(chart in shown)
        self.shown, self._shape, columns = shown, shape, shape[1]
        for index, chart in enumerate(shown):
            line, place = divmod(index, columns)
            self._grid.addWidget(chart, line, place, 1, columns - place if chart is shown[-1] else 1)
            chart.show()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()
