"""The Lab page: edit a kernel, see it checked, timed and disassembled, and then generate text with it."""

import sys
from collections.abc import Hashable
from dataclasses import replace

from PySide6.QtCore import Signal
from PySide6.QtGui import QResizeEvent, QShowEvent
from PySide6.QtWidgets import QInputDialog, QWidget

from ...core.lab import storage, vectorisation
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

_FIRST_SHOWN = {"sgemm": "Arithmetic", "conv": "Arithmetic", "spmv": "Speed-up"}
_EDITOR_WIDTH = 796  # pixels, for the 110 columns of the studies' kernels
_SASS_WIDTH = 700  # for the control codes and a long instruction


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
        self._settings = settings
        self._keeps_kernel = (
            False  # The kernel in the editor was asked for, so it stays even if it cannot run.
        )
        self._across = Splitter("lab.editor").hold(self.editor_pane, self.views, [_EDITOR_WIDTH, 456])
        self._across.setStretchFactor(1, 1)
        down = Splitter("lab.results", down=True).hold(self._across, self.results, [7200, 2800])
        self.setLayout(layout := column(self.bar, down))
        layout.setStretch(1, 1)

        self.bar.opened.connect(self._show_study)
        self.bar.surveyed.connect(self._surveyed)
        self.bar.resized.connect(lambda: self.views.offer_sizes(self.bar.sizes()))
        self.editor_pane.use.clicked.connect(self._use)
        self.editor_pane.changed.connect(self._offer_tabs)
        self.editor_pane.install.installed.connect(self._installed)
        self.views.tabs.currentChanged.connect(self._make_room)
        self.views.changes.go_back.clicked.connect(self._go_back)
        self.results.table.doubleClicked.connect(
            lambda index: self.editor_pane.choose_named(self.results.table.items[index.row()].variant)
        )
        self._compiler.listed.connect(lambda: setattr(self, "_shown_state", None))
        bridge.frame.connect(self._draw_frame)

    @property
    def charts(self) -> list[Chart]:
        return self.views.charts

    def showEvent(self, event: QShowEvent) -> None:
        """Nothing is read or started before the page is first looked at."""
        if not self.window().isVisible():
            return
        if self.editor_pane.study_state is None:
            self.bar.open_last()
        elif not event.spontaneous():
            self.bar.recall()
        if not self.bar.bench:
            self.bar.survey()

    def show_kernel(self, study: str, kernel: str) -> None:
        """Open `study` with `kernel` in the editor: one of its own, a draft, or one kept as a backend."""
        state = self.editor_pane.study_state
        if not state or state.study.reference != study:
            self.bar.open_study(study)
        state = self.bar.study_state
        own = any(source.name == kernel for source in state.study.every_variant)
        if not own and (kept := next((one for one in storage.backends() if one.name == kernel), None)):
            same = next((one for one in state.sources.values() if one.digest == kept.digest), None)
            self.editor_pane.choose(same or state.add(kept))
        else:
            self.editor_pane.choose_named(kernel)
        self._keeps_kernel = True

    def _show_study(self) -> None:
        self._keeps_kernel = False
        self.views.variants.show_metric(_FIRST_SHOWN.get(self.bar.study_state.study.name, "Bandwidth"))
        self.editor_pane.show_study(self.bar.study_state)

    def _surveyed(self) -> None:
        """A draft or a kernel that was asked for stays. Any other gives way to the first that can run."""
        assert self.bar.bench
        self.editor_pane.has_gpu, chosen = not self.bar.bench.no_gpu, self.editor_pane.source
        self.views.aim_at(self.bar.bench.architecture)
        if chosen and (self._keeps_kernel or chosen.name in self.bar.study_state.drafts):
            self.editor_pane.choose(chosen)
        else:
            self._show_study()

    def _offer_tabs(self) -> None:
        self.views.offer_tabs(bool(self.editor_pane.source and self.editor_pane.source.kind != "py"))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._make_room()

    def _make_room(self) -> None:
        """SASS is wide, so in a small window the editor yields to it, unless the user has set the divider."""
        if self._across.objectName() not in self._settings.splitters:
            width = sum(self._across.sizes())
            editor = min(_EDITOR_WIDTH, width - _SASS_WIDTH * (self.views.showing == "sass"))
            self._across.setSizes([editor, width - editor])

    def _installed(self) -> None:
        self._keeps_kernel = True
        self.said.emit(tr("The compiler is installed. With a GPU, restart Llamascope to use it in Live too."))
        self.bar.survey()

    def _go_back(self) -> None:
        now, earlier, state = self.editor_pane.source, self.views.changes.earlier, self.bar.study_state
        assert now and earlier
        if now.name not in state.drafts:  # A study's own variant is never changed.
            return self.editor_pane.adopt(replace(earlier.source, name=f"my-{now.name}"))
        restored, spare = state.go_back(now, earlier.source)
        self.editor_pane.choose(restored)
        self.editor_pane.save()
        if spare:
            self.said.emit(tr("Your edit had not been run, so it is kept as {name}.", name=spare.filename))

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
        listing = self._compiler.listing()
        can_install = listing.tools_missing and not self.bar.host.host and sys.platform != "darwin"
        editor_pane.install_offer.setVisible(can_install)
        editor_pane.show_faults(() if can_install else tuple(listing.faults))
        editor_pane.vectorised.setText(vectorisation.verdict(listing).partition(". ")[0].rstrip(".") + ".")
        editor_pane.vectorised.setVisible(bool(listing.assembly) and self.views.showing != "assembly")
        editor_pane.relist()
        if not notice and self.bar.bench and (reason := self.bar.bench.no_gpu):
            notice = tr("The CUDA kernels compile here, but cannot run. {reason}", reason=reason)
        self.results.show_rows(study_state.rows(self.views.mode), notice, study_state.chosen)

    def _draw_frame(self) -> None:
        if not self.isVisible() or (study_state := self.editor_pane.study_state) is None:
            return
        state = id(study_state), study_state.revision, self.editor_pane.source, self.bar.bench
        state += self.views.showing, self._bridge.measuring, self._runner.notice, theme.current().dark
        if state != self._shown_state:
            self._shown_state = state
            self._update_controls()
        if self._bridge.can_plot:
            refresh_one(self.charts)
