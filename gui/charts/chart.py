"""What every chart has: a card with a title, a legend, a plot, a note, and rows to export."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import QCoreApplication, QEvent, QPoint, Qt, Signal
from PySide6.QtGui import QPainter, QRegion
from PySide6.QtWidgets import QMenu, QSizePolicy, QWidget

from ...core.results.exports import Result
from .. import theme
from ..language import QT_TR_NOOP, tr
from ..widgets.basics import Card, Elided, as_tooltip, button, column, label, row
from .legend import Key, Legend

if TYPE_CHECKING:
    from .plot import Plot


EXPORTS = {"png": "PNG…", "svg": "SVG…", "csv": "CSV…", "copy": QT_TR_NOOP("Copy the picture")}


class CsvRow(NamedTuple):
    """One measured value."""

    metric: str
    value: float
    unit: str
    time_s: float | None = None
    kernel: str | None = None
    model: str | None = None
    model_n_params: int | None = None
    random_weights: bool | None = None
    backend: str | None = None
    precision: str | None = None
    n_threads: int | None = None
    block_threads: int | None = None
    resident: bool | None = None
    method: str | None = None
    reference: str | None = None

    def of(self, record: object) -> "CsvRow":
        """A copy, with the columns that say what ran filled from a `Record` or a `Quality`."""
        return self._replace(
            **{name: getattr(record, name) for name in self._fields if hasattr(record, name)}
        )


class Chart(Card):
    """A subclass gives `draw`, `rows` or `results` and, if its data changes, `revision`."""

    export_asked = Signal(str)  # one of `EXPORTS`
    stage_picked = Signal(str, str)  # a stage that was clicked, and the id of the backend that ran it
    name = ""  # in file names and the CSV
    lesson = ""  # how to read it: its title's tooltip
    period_s = 0.38  # the least time between two drawings

    def __init__(self, title: str, *controls: QWidget) -> None:
        super().__init__()
        self.title, self.subject = label(title, "title"), Elided("small")
        self.title.setToolTip(as_tooltip(tr(self.lesson)))
        self.legend = Legend()
        self._plot: Plot | None = None
        self._density = 1.0
        self.note, self.empty = label("", "small", wrap=True), label("", "muted", wrap=True)
        self.empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._drawn: Hashable = None
        self._dark = theme.current().dark

        export = button(tr("Export"), "quiet", tr("Save this chart as a picture or as a table"))
        export.setMenu(menu := QMenu(export))
        for form, words in EXPORTS.items():
            menu.addAction(tr(words), partial(self.export_asked.emit, form))
        self._controls = QWidget()
        self._controls.setLayout(row(*controls, export, spacing=0))

        self._layout = layout = column(row(self.title, self.subject, self._controls), self.legend, spacing=2)
        layout.setContentsMargins(12, 7, 8, 6)
        layout.addWidget(self.empty, 1)
        layout.addWidget(self.note)
        self.setLayout(layout)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setMinimumSize(340, 170)

    @property
    def prepared(self) -> bool:
        return self._plot is not None

    def prepare(self) -> "Plot":
        """Make the plot. That is put off, so that the window can appear without pyqtgraph."""
        from .plot import Plot

        self._plot = Plot()
        self._plot.hide()
        self._layout.insertWidget(2, self._plot, 1)
        self._plot.ensurePolished()
        return self._plot

    @property
    def plot(self) -> "Plot":
        plot = self._plot or self.prepare()
        plot.density = self._density
        return plot

    def draw(self) -> None:
        raise NotImplementedError

    def rows(self) -> Iterable[CsvRow]:
        return ()

    def results(self) -> Sequence[Result]:
        """The stored results that it shows. A chart that has these is exported as them, and gives no rows."""
        return ()

    def hardware(self) -> str:
        """What its figures were measured on, if that may not be this machine."""
        records = (result.record for result in self.results())
        return "; ".join(
            dict.fromkeys(name for one in records for name in (one.cpu_info, one.gpu_info) if name)
        )

    def revision(self) -> Hashable:
        """Something that changes whenever the drawing would."""
        return 0

    def _inputs(self) -> Hashable:
        return self.revision(), theme.current().dark, self.width(), self.height()

    @property
    def stale(self) -> bool:
        return self._drawn != self._inputs()

    @property
    def miscoloured(self) -> bool:
        """Whether it was last drawn in the other colour scheme."""
        return self._dark != theme.current().dark

    def refresh(self, density: float | None = None) -> None:
        self._density = density or self.devicePixelRatioF()
        self._drawn, self._dark = self._inputs(), theme.current().dark
        self.draw()

    def explain(self, keys: Sequence[Key], note: str = "", empty: str = "") -> None:
        """Set the words around the plot. An `empty` text is shown in place of the plot."""
        self.legend.show_keys(keys)
        for words, text in ((self.note, note), (self.empty, empty)):
            words.setText(text)
            words.setVisible(bool(text))
        if self._plot:
            self._plot.setVisible(not empty)

    def paint_on(self, painter: QPainter, corner: QPoint) -> None:
        """The chart as it is now, without its buttons."""
        self._controls.hide()
        for _ in range(3):  # the legend's height, then the plot's, then its axes'
            self.refresh(painter.device().devicePixelRatioF())
            QCoreApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)
        self.render(painter, corner, QRegion(), QWidget.RenderFlag.DrawChildren)
        self._controls.show()
        self.refresh()


def refresh_one(charts: Iterable[Chart]) -> None:
    """Redraw the first stale chart. Drawing one per frame keeps the window responsive."""
    if chart := next((chart for chart in charts if chart.stale), None):
        chart.refresh()
