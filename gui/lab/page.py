"""The Lab page: edit a kernel, see it checked, timed and disassembled, and then generate text with it."""

from collections.abc import Hashable

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QInputDialog, QWidget

from ...core.lab import storage
from ...core.system.settings import Settings
from .. import theme
from ..bridge import BackendsChanged, Bridge
from ..charts.chart import Chart, refresh_one
from ..language import QT_TR_NOOP, tr
from ..widgets.basics import Splitter, as_tooltip, column
from .compiling import ListingUpdater
from .editor_pane import EditorPane
from .results import Results
from .running import RunControls
from .study_bar import StudyBar
from .views import Views

_FIRST_SHOWN = {"sgemm": "TFLOPS", "conv": "TFLOPS", "spmv": "Speed-up"}


class LabPage(QWidget):
    said = Signal(str)
    name, heading, manual = "lab", QT_TR_NOOP("Lab"), "lab.md"

    def __init__(self, bridge: Bridge, settings: Settings) -> None:
        super().__init__()
        self._bridge, self.bar = bridge, StudyBar(bridge, settings)
        self.editor_pane = EditorPane(bridge)
        self.views = Views(lambda: self.editor_pane.study_state)
        self.results = Results()
        self.main = self.bar.run_all
        self._compiler = ListingUpdater(bridge, self.bar, self.editor_pane, self.views)
        self._runner = RunControls(bridge, self.bar, self.editor_pane, self.views)
        self._shown_state: Hashable = None
        across = Splitter("lab.editor").hold(self.editor_pane, self.views, [5500, 4500])
        down = Splitter("lab.results", down=True).hold(across, self.results, [7200, 2800])
        self.setLayout(layout := column(self.bar, down))
        layout.setStretch(1, 1)

        self.bar.opened.connect(self._show_study)
        self.bar.surveyed.connect(self._surveyed)
        self.bar.resized.connect(lambda: self.views.offer_sizes(self.bar.sizes()))
        self.editor_pane.use.clicked.connect(self._use)
        self._compiler.listed.connect(lambda: setattr(self, "_shown_state", None))
        bridge.frame.connect(self._draw_frame)

    @property
    def charts(self) -> list[Chart]:
        return self.views.charts

    def showEvent(self, event: QShowEvent) -> None:
        """Nothing is read or started before the page is first looked at."""
        if self.window().isVisible() and not self.bar.bench:
            if self.editor_pane.study_state is None:
                self.bar.open_last()
            self.bar.survey()

    def show_kernel(self, study: str, kernel: str) -> None:
        """Open `study` with `kernel` in the editor."""
        self.bar.open_study(study)
        self.editor_pane.choose(self.bar.study_state.sources.get(kernel))

    def _show_study(self) -> None:
        self.views.variants.show_metric(_FIRST_SHOWN.get(self.bar.study_state.study.name, "GB/s"))
        self.editor_pane.show_study(self.bar.study_state)

    def _surveyed(self) -> None:
        """A draft stays chosen; any other kernel gives way to the first that can run there."""
        assert self.bar.bench
        self.editor_pane.has_gpu, chosen = not self.bar.bench.no_gpu, self.editor_pane.source
        self.views.aim_at(self.bar.bench.architecture)
        if chosen and chosen.name in self.bar.study_state.drafts:
            self.editor_pane.choose(chosen)
        else:
            self._show_study()

    def _use(self) -> None:
        source, study_state = self.editor_pane.source, self.bar.study_state
        assert source
        asked = tr("Its name in the backend switcher. A kernel kept under this name before is replaced.")
        suggested = source.name if source.name in study_state.drafts else f"my-{source.name}"
        name, given = QInputDialog.getText(self, tr("Use in generation"), asked, text=suggested)
        with self._bridge.complaining():
            if given:
                rows = study_state.current_rows(source)
                storage.keep_backend(source, name.strip(), rows, self._bridge.registry.reserved())
                self._bridge.announce(BackendsChanged())
                self.said.emit(tr("{name} is now a backend, in Live and in Compare.", name=name.strip()))

    def _update_controls(self) -> None:
        study_state, editor_pane, notice = self.bar.study_state, self.editor_pane, self._runner.notice
        for widget, reason in self._runner.unavailable_reasons().items():
            widget.setProperty("tip", tip := widget.property("tip") or widget.toolTip() or " ")
            widget.setToolTip(as_tooltip(reason) if reason else tip.strip())
            widget.setEnabled(not reason)
        editor_pane.use.setVisible(study_state.study.reference == "matvec")
        editor_pane.show_faults(self._compiler.faults())
        editor_pane.relist()
        if not notice and self.bar.bench and (reason := self.bar.bench.no_gpu):
            notice = tr("The greyed kernels compile here, but cannot run. {reason}", reason=reason)
        self.results.show_rows(study_state.rows(self.views.mode), notice)

    def _draw_frame(self) -> None:
        if not self.isVisible() or (study_state := self.editor_pane.study_state) is None:
            return
        state = id(study_state), study_state.revision, self.editor_pane.source, self.bar.bench
        state += self.views.mode, self._bridge.measuring, self._runner.notice, theme.current().dark
        if state != self._shown_state:
            self._shown_state = state
            self._update_controls()
        if self._bridge.can_plot:
            refresh_one(self.charts)
