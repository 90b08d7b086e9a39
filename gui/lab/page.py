"""The Lab page: edit a kernel, see it checked, timed and disassembled, and then generate text with it."""

from collections.abc import Hashable

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QInputDialog, QWidget

from ...core.lab import storage
from ...core.system.settings import Settings
from .. import theme
from ..bridge import Bridge
from ..charts.chart import Chart, refresh_one
from ..language import QT_TR_NOOP, tr
from ..widgets.backend_controls import LadderChanged
from ..widgets.basics import Splitter, as_tooltip, column
from .compiling import Compiler
from .editor_pane import Desk
from .results import Results
from .running import Runner
from .study_bar import StudyBar
from .views import Views

_FIRST_SHOWN = {"sgemm": "TFLOPS", "conv": "TFLOPS", "spmv": "Speed-up"}


class LabPage(QWidget):
    said = Signal(str)
    name, heading, manual = "lab", QT_TR_NOOP("Lab"), "lab.md"

    def __init__(self, bridge: Bridge, settings: Settings) -> None:
        super().__init__()
        self._bridge, self.bar = bridge, StudyBar(bridge, settings)
        self.desk, self.views, self.results = Desk(bridge), Views(lambda: self.desk.book), Results()
        self.main = self.bar.run_all
        self._compiler = Compiler(bridge, self.bar, self.desk, self.views)
        self._runner = Runner(bridge, self.bar, self.desk, self.views)
        self._told: Hashable = None
        across = Splitter("lab.editor").hold(self.desk, self.views, [5500, 4500])
        down = Splitter("lab.results", down=True).hold(across, self.results, [7200, 2800])
        self.setLayout(layout := column(self.bar, down))
        layout.setStretch(1, 1)

        self.bar.opened.connect(self._take_up)
        self.bar.surveyed.connect(self._surveyed)
        self.bar.resized.connect(lambda: self.views.offer_sizes(self.bar.sizes()))
        self.desk.use.clicked.connect(self._use)
        self._compiler.listed.connect(lambda: setattr(self, "_told", None))
        bridge.frame.connect(self._draw_frame)

    @property
    def charts(self) -> list[Chart]:
        return self.views.charts

    def showEvent(self, event: QShowEvent) -> None:
        """Nothing is read or started before the page is first looked at."""
        if self.window().isVisible() and not self.bar.bench:
            if self.desk.book is None:
                self.bar.open_last()
            self.bar.survey()

    def _take_up(self) -> None:
        self.views.ladder.show_metric(_FIRST_SHOWN.get(self.bar.book.study.name, "GB/s"))
        self.desk.take_up(self.bar.book)

    def _surveyed(self) -> None:
        """A draft stays chosen; any other kernel gives way to the first that can run there."""
        assert self.bar.bench
        self.desk.has_gpu, chosen = not self.bar.bench.no_gpu, self.desk.source
        self.views.aim_at(self.bar.bench.architecture)
        if chosen and chosen.name in self.bar.book.drafts:
            self.desk.choose(chosen)
        else:
            self._take_up()

    def _use(self) -> None:
        source, book = self.desk.source, self.bar.book
        assert source
        asked = tr("Its name in the backend switcher. A kernel kept under this name before is replaced.")
        suggested = source.name if source.name in book.drafts else f"my-{source.name}"
        name, given = QInputDialog.getText(self, tr("Use in generation"), asked, text=suggested)
        with self._bridge.complaining():
            if given:
                rows = book.current_rows(source)
                storage.keep_backend(source, name.strip(), rows, self._bridge.ladder.reserved())
                self._bridge.announce(LadderChanged())
                self.said.emit(tr("{name} is now a backend, in Live and in Compare.", name=name.strip()))

    def _tell(self) -> None:
        book, desk, notice = self.bar.book, self.desk, self._runner.notice
        for widget, obstacle in self._runner.obstacles().items():
            widget.setProperty("tip", tip := widget.property("tip") or widget.toolTip() or " ")
            widget.setToolTip(as_tooltip(obstacle) if obstacle else tip.strip())
            widget.setEnabled(not obstacle)
        desk.use.setVisible(book.study.reference == "matvec")
        desk.show_faults(self._compiler.faults())
        desk.relist()
        if not notice and self.bar.bench and (reason := self.bar.bench.no_gpu):
            notice = tr("The greyed kernels compile here, but cannot run. {reason}", reason=reason)
        self.results.show_rows(book.rows(self.views.mode), notice)

    def _draw_frame(self) -> None:
        if not self.isVisible() or (book := self.desk.book) is None:
            return
        state = id(book), book.revision, self.desk.source, self.bar.bench, self.views.mode
        state += self._bridge.measuring, self._runner.notice, theme.current().dark
        if state != self._told:
            self._told = state
            self._tell()
        if self._bridge.can_plot:
            refresh_one(self.charts)
