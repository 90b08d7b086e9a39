"""The Lab page: edit a kernel, see it checked, timed and disassembled, and then generate text with it."""

from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QInputDialog, QSplitter, QWidget

from ...core.errors import UserError
from ...core.lab import experiment, notebook
from ...core.lab.experiment import Bench, Experiment, Mode, Notice
from ...core.lab.listing import Control, Instruction, Listing, patched
from ...core.lab.rows import Row
from ...core.lab.sources import Source, encoded
from ...core.lab.studies import BUILT_IN, Size, open_study
from ...core.lab.workbook import Workbook
from ...core.progress import Progress
from ...core.settings import Settings
from .. import theme
from ..bridge import Bridge, Job, Measuring
from ..charts.chart import Chart, refresh_one
from ..lab.desk import Desk
from ..lab.results import Results
from ..lab.views import Views
from ..widgets import files
from ..widgets.basics import Card, Elided, as_caption, as_tooltip, button, choice, column, label, row
from ..widgets.hosts import HostPicker
from ..widgets.setup import LadderChanged

_COMPILE_AFTER_MS = 700
_FIRST_SHOWN = {"sgemm": "TFLOPS", "conv": "TFLOPS", "spmv": "Speed-up"}
_YOUR_MATRIX = "Your matrix…"


class LabPage(QWidget):
    said = Signal(str)

    def __init__(self, bridge: Bridge, settings: Settings) -> None:
        super().__init__()
        self._bridge = bridge
        self.bench: Bench | None = None
        self.desk, self.views, self.results = Desk(bridge), Views(lambda: self.desk.book), Results()
        self.study = choice({name: name for name in BUILT_IN} | {"Your own…": None})
        self.sweep = choice({}, tip="The sizes to run")
        self.data = button(
            _YOUR_MATRIX, tip="A .npz or .mtx file, in place of a random matrix", checkable=True
        )
        self.summary, self.host = Elided("muted"), HostPicker(bridge, settings)
        self.run_all = button("Run all", "primary", "Check and time every variant. Live pauses meanwhile.")
        self._books: dict[str, Workbook] = {}
        self._path, self._notice, self._measuring = "", "", False
        self._conditions: dict[str, Hashable] = {}  # under which each study's results were measured
        self._told: Hashable = None
        self._jobs: dict[str, Job] = {}
        self._compiled: Source | None = None  # what the listing is of
        self._compiling = QTimer(self, singleShot=True)
        self._lay_out()
        self._connect()

    @property
    def charts(self) -> list[Chart]:
        return self.views.charts

    def _lay_out(self) -> None:
        for box in (self.study, self.data):
            box.setMaximumWidth(180)
        parts = (
            self.study,
            label("Sizes", "muted"),
            self.sweep,
            self.data,
            self.summary,
            self.host,
            self.run_all,
        )
        head = row(label("Study", "muted"), *parts)
        head.setContentsMargins(12, 6, 8, 6)
        across = QSplitter(childrenCollapsible=False, handleWidth=8)
        down = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False, handleWidth=8)
        for splitter, pair, sizes in (
            (across, (self.desk, self.views), [5500, 4500]),
            (down, (across, self.results), [7200, 2800]),
        ):
            for widget in pair:
                splitter.addWidget(widget)
            splitter.setSizes(sizes)
        layout = column(Card(head), down)
        layout.setStretch(1, 1)
        self.setLayout(layout)

    def _connect(self) -> None:
        desk, views = self.desk, self.views
        self.study.activated.connect(self._study_picked)
        self.sweep.activated.connect(self._list_sizes)
        self.data.clicked.connect(self._choose_data)
        self.host.changed.connect(self._survey)
        self.run_all.clicked.connect(lambda: self._press(self._run_all))
        desk.run.clicked.connect(lambda: self._press(self._run_one))
        desk.use.clicked.connect(self._use)
        desk.changed.connect(lambda: self._compiling.start(_COMPILE_AFTER_MS * desk.editor.hasFocus()))
        desk.editor.moved.connect(self._link)
        views.line_picked.connect(lambda line: desk.editor.link([line]))
        views.tune.clicked.connect(partial(self._search, "tune"))
        views.sweep.clicked.connect(partial(self._search, "registers"))
        views.edit_ptx.clicked.connect(lambda: desk.adopt(self._derived("ptx")))
        views.save_cubin.clicked.connect(lambda: desk.save_as(self._derived("cubin")))
        views.sass.patch_asked.connect(self._patch)
        for box in (views.size_box, views.architecture):
            box.activated.connect(self._compile)
        self._compiling.timeout.connect(self._compile)
        self._bridge.listeners.append(self._hear)
        self._bridge.frame.connect(self._draw_frame)

    def showEvent(self, event: QShowEvent) -> None:
        """Nothing is read or started before the page is first looked at."""
        if self.window().isVisible() and not self.bench:
            if self.desk.book is None:
                self.open_study(BUILT_IN[0])
            self._survey()

    def _aside(self, name: str, work: Callable[[Progress], Any], found: Callable[[Any], None]) -> None:
        """Do `work` in the background, in place of the last of that `name`."""

        def once(progress: Progress) -> Generator[Any, None, None]:
            yield work(progress)

        if name in self._jobs:
            self._jobs[name].cancel()
        self._jobs[name] = Job(found, self._bridge.complain)
        self._bridge.begin(once, self._jobs[name])

    def _survey(self) -> None:
        def found(bench: Bench) -> None:
            self.bench, self.desk.has_gpu = bench, not bench.no_gpu
            box = self.views.architecture
            if bench.architecture and box.findData(bench.architecture) < 0:
                box.addItem(f"sm_{bench.architecture}", bench.architecture)
            box.setCurrentIndex(box.findData(bench.architecture or 90))
            self._take_up(self._book, self.desk.source)

        self.bench, host = None, self.host.host
        self._aside("survey", lambda progress: experiment.survey(progress, host), found)

    @property
    def _book(self) -> Workbook:
        assert self.desk.book
        return self.desk.book

    def _study_picked(self) -> None:
        asked = self.study.currentData() or files.ask_file(self, "Open a study", "Studies (*.py)")
        self.open_study(asked or self._book.study.reference)

    def open_study(self, reference: str) -> None:
        try:
            study = open_study(reference)
            book = self._books.setdefault(study.reference, Workbook(study))
            book.study = study
            if self.study.findData(study.reference) < 0:
                self.study.insertItem(self.study.count() - 1, study.name, study.reference)
            self._use_data("")
            self._take_up(book)
        except UserError as error:
            self._bridge.complain(str(error))
        self.study.setCurrentIndex(self.study.findData(self._book.study.reference))

    def _take_up(self, book: Workbook, chosen: Source | None = None) -> None:
        study = book.study
        self.summary.setText(study.summary)
        self.data.setVisible("def dimensions(" in study.source.text)
        self.sweep.clear()
        self.sweep.addItems(list(study.sweeps))
        if self.desk.has_gpu is False:
            self.sweep.setCurrentText(study.cpu_sweep)
        self.views.ladder.shown.setCurrentText(_FIRST_SHOWN.get(study.name, "GB/s"))
        if chosen and chosen.name in book.drafts:
            self.desk.choose(chosen)
        else:
            self.desk.take_up(book)
        self._list_sizes()

    def _sizes(self) -> list[Size]:
        study, sweep = self._book.study, self.sweep.currentText()
        return study.sizes(sweep if sweep in study.sweeps else "")

    def _list_sizes(self) -> None:
        box = self.views.size_box
        box.clear()
        box.addItems(["×".join(map(str, size.values())) for size in self._sizes()])
        box.setCurrentIndex(box.count() - 1)
        self._compiling.start(0)

    def _choose_data(self) -> None:
        kinds = "Sparse matrices (*.npz *.mtx *.mtx.gz);;All files (*)"
        self._use_data("" if self._path else files.ask_file(self, "Open a matrix", kinds))

    def _use_data(self, path: str) -> None:
        self._path = path
        self.data.setChecked(bool(path))
        self.data.setText(as_caption(Path(path).name or _YOUR_MATRIX))

    def _experiment(self, sources: Sequence[Source], mode: Mode, one_size: bool) -> Experiment:
        sizes = self._sizes()
        chosen = [sizes[min(self.views.size_box.currentIndex(), len(sizes) - 1)]] if one_size else sizes
        return Experiment(self._book.study.source, sources, chosen, mode, self._path)

    def _inspect(self, source: Source, found: Callable[[Listing], None]) -> None:
        wanted, host = self._experiment([source], "run", True), self.host.host
        architecture = self.views.architecture.currentData()
        self._aside(
            "inspect", lambda progress: experiment.inspect(wanted, architecture, progress, host), found
        )

    def _compile(self) -> None:
        source = self.desk.source
        if self._measuring:
            self._compiling.start(_COMPILE_AFTER_MS)
        elif source is None or source.kind == "py":
            self._show_listing(source, Listing(), "Python has no PTX or SASS. Choose a CUDA kernel.")
        elif self.bench:
            if not self._compiled or self._compiled.name != source.name:
                self._show_listing(None, Listing(), "Compiling…")
            self._inspect(source, lambda found: self._show_listing(source, found, "It did not compile."))

    def _show_listing(self, source: Source | None, listing: Listing, empty: str) -> None:
        if source in (None, self.desk.source):
            self._compiled, self._told = source, None
            self.views.show_listing(listing, empty)

    def _link(self, line: int) -> None:
        self.desk.editor.mark(linked=())
        if self._compiled == self.desk.source:
            self.views.link(line)

    def _derived(self, kind: str) -> Source:
        assert self._compiled
        made = self.views.listing.as_source(self._compiled, kind)
        return replace(made, name=f"{made.name}-ptx") if kind == "ptx" else made

    def _patch(self, instruction: Instruction, control: Control) -> None:
        book, before, architecture = self._book, self._derived("cubin"), self.views.listing.architecture
        again = self._compiled is not None and self._compiled.kind == "cubin" and before.name in book.drafts
        after = replace(
            before, cubin=encoded(patched(before.machine_code, architecture, instruction, control))
        )

        def found(listing: Listing) -> None:
            if failure := listing.failure("The patch was not made"):
                return self._bridge.complain(failure)
            if book is self.desk.book:
                kept = replace(book.drafts[after.name], cubin=after.cubin) if again else after
                draft = book.put(kept) if again else book.add(replace(after, name=f"{after.name}-patched"))
                self.desk.choose(draft)
                self.desk.save()
                self._show_listing(draft, listing, "")

        self._inspect(after, found)

    def _ladder(self, on_gpu: bool) -> list[Source]:
        return [
            one
            for one in experiment.ladder_for(self._book.study, on_gpu)
            if one.name not in self._book.drafts
        ]

    def _press(self, act: Callable[[], None]) -> None:
        """The user's own study is edited elsewhere, so it is read again first."""
        try:
            self._book.study = open_study(self._book.study.reference)
            act()
        except UserError as error:
            self._bridge.complain(str(error))

    def _run_all(self) -> None:
        on_gpu = bool(self.desk.has_gpu and self._book.study.variants)
        drafts = [one for one in self._book.drafts.values() if one.on_gpu == on_gpu]
        self._measure([*self._ladder(on_gpu), *drafts], "run", True)

    def _run_one(self) -> None:
        """With the peers, unless they have been timed under these conditions."""
        source, book = self.desk.source, self._book
        assert source
        afresh = self._conditions.get(book.study.reference) != self._now()
        peers = [one for one in self._ladder(source.on_gpu) if one.name in book.study.peers and one != source]
        self._measure(
            [*(one for one in peers if afresh or not book.current_rows(one)), source], "run", afresh
        )

    def _search(self, mode: Mode) -> None:
        assert self.desk.source
        self._measure([self.desk.source], mode, True)

    def _now(self) -> Hashable:
        return self.sweep.currentText(), self._path, self.host.host, self._book.study.source.digest

    def _measure(self, sources: list[Source], mode: Mode, afresh: bool) -> None:
        self.desk.save()
        book, now, begun = self._book, self._now(), False
        wanted, host = self._experiment(sources, mode, mode != "run"), self.host.host

        def found(news: Row | Notice) -> None:
            nonlocal begun
            if not begun:  # only now, so that a run that cannot start loses nothing
                book.begin(mode, sources, afresh)
                self._conditions |= {book.study.reference: now} if mode == "run" else {}
                begun, self._notice = True, ""
            if isinstance(news, Notice):
                self._notice = news.words
            else:
                book.note(mode, news)

        self._bridge.measure(lambda progress: experiment.run(wanted, progress, host), found)

    def _use(self) -> None:
        source = self.desk.source
        assert source
        asked = "Its name in the backend switcher. A kernel kept under this name before is replaced."
        suggested = source.name if source.name in self._book.drafts else f"my-{source.name}"
        name, given = QInputDialog.getText(self, "Use in generation", asked, text=suggested)
        try:
            if given:
                rows = self._book.current_rows(source)
                notebook.keep_backend(source, name.strip(), rows, self._bridge.ladder.reserved())
                self._bridge.announce(LadderChanged())
                self.said.emit(f"{name.strip()} is now a backend, in Live and in Compare.")
        except UserError as error:
            self._bridge.complain(str(error))

    def _hear(self, event: object) -> None:
        if isinstance(event, Measuring):
            self._measuring = event.message is not None

    def _obstacles(self) -> dict[QWidget, str | None]:
        """Why each button cannot be pressed now."""
        source, book, bench = self.desk.source, self._book, self.bench
        busy = (
            "A measurement is running."
            if self._measuring
            else None
            if bench
            else "The machine has not answered yet."
        )
        no_gpu = bench and bench.no_gpu
        runnable = book.study.cpu_variants or any(
            not no_gpu or not one.on_gpu for one in book.sources.values()
        )
        one = busy or ("There is no kernel." if source is None else no_gpu if source.on_gpu else None)
        again = one or (None if source and source.kind == "cu" else "It needs a kernel's CUDA source.")
        passed = source and book.verdict(source)
        return {
            self.run_all: busy or (None if runnable else no_gpu or "There is no kernel."),
            self.desk.run: one,
            self.views.tune: again,
            self.views.sweep: again,
            self.desk.use: busy or (None if passed else "Run the kernel first: it has to pass."),
        }

    def _tell(self) -> None:
        book, desk = self._book, self.desk
        for widget, obstacle in self._obstacles().items():
            widget.setProperty("tip", tip := widget.property("tip") or widget.toolTip() or " ")
            widget.setToolTip(as_tooltip(obstacle) if obstacle else tip.strip())
            widget.setEnabled(not obstacle)
        desk.use.setVisible(book.study.reference == "matvec")
        desk.show_faults(tuple(self.views.listing.faults) if self._compiled == desk.source else ())
        desk.relist()
        no_gpu = self.bench and self.bench.no_gpu
        without = f"The greyed kernels compile here, but cannot run. {no_gpu}" if no_gpu else ""
        self.results.show_rows(book.rows(self.views.mode), self._notice or without)

    def _draw_frame(self) -> None:
        if not self.isVisible() or self.desk.book is None:
            return
        book, chosen = self._book, self.desk.source
        state = id(book), book.revision, chosen, self.bench, self._measuring, self.views.mode, self._notice
        if (state := (*state, theme.current().dark)) != self._told:
            self._told = state
            self._tell()
        if self._bridge.can_plot:
            refresh_one(self.charts)
