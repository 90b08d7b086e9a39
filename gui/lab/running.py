"""Checks and times kernels when a button asks, and says why a button is disabled."""

from collections.abc import Callable, Generator, Hashable
from functools import partial

from PySide6.QtWidgets import QWidget

from ...core.lab import experiment, history
from ...core.lab.experiment import Mode
from ...core.lab.rows import LabResult
from ...core.lab.sources import Source
from ...core.lab.studies import open_study
from ...core.system.progress import Progress
from ...core.worker.supervisor import Notice
from ..bridge import Bridge
from ..language import tr
from .editor_pane import EditorPane
from .study_bar import StudyBar
from .views import Views


class RunControls:
    def __init__(self, bridge: Bridge, bar: StudyBar, editor_pane: EditorPane, views: Views) -> None:
        self._bridge, self._bar, self._editor_pane, self._views = bridge, bar, editor_pane, views
        self.notice = ""
        self._timed: set[Hashable] = set()  # the conditions and digest of each kernel run since the launch
        bar.run_all.clicked.connect(lambda: self._press(self._run_all))
        editor_pane.run.clicked.connect(lambda: self._press(self._run_one))
        views.tune.clicked.connect(partial(self._search, "tune"))
        views.sweep.clicked.connect(partial(self._search, "registers"))

    def unavailable_reasons(self) -> dict[QWidget, str | None]:
        """Why each button cannot be pressed now."""
        source, state, bench = self._editor_pane.source, self._bar.study_state, self._bar.bench
        busy = None if bench else tr("The machine has not answered yet.")
        busy = tr("A measurement is running.") if self._bridge.measuring else busy
        no_gpu, no_kernel = bench and bench.no_gpu, tr("There is no kernel.")
        runnable = state.study.cpu_variants or any(
            not no_gpu or not one.on_gpu for one in state.sources.values()
        )
        one = busy or (no_kernel if source is None else no_gpu if source.on_gpu else None)
        again = one or (None if source and source.kind == "cu" else tr("It needs a kernel's CUDA source."))
        passed = source and state.verdict(source)
        return {
            self._bar.run_all: busy or (None if runnable else no_gpu or no_kernel),
            self._editor_pane.run: one,
            self._views.tune: again,
            self._views.sweep: again,
            self._editor_pane.use: busy or (None if passed else tr("Run the kernel first: it has to pass.")),
        }

    def _variants(self, on_gpu: bool) -> list[Source]:
        """The study's own kernels, without the user's drafts."""
        state = self._bar.study_state
        return [one for one in experiment.variants_for(state.study, on_gpu) if one.name not in state.drafts]

    def _press(self, act: Callable[[], None]) -> None:
        """The user's own study is edited elsewhere, so it is read again first."""
        with self._bridge.complaining():
            self._bar.study_state.study = open_study(self._bar.study_state.study.reference)
            act()

    def _run_all(self) -> None:
        on_gpu = bool(self._editor_pane.has_gpu and self._bar.study_state.study.variants)
        drafts = [one for one in self._bar.study_state.drafts.values() if one.on_gpu == on_gpu]
        self._measure([*self._variants(on_gpu), *drafts], "run")

    def _run_one(self) -> None:
        """The peers and a draft's origin run too, once for each launch and set of conditions."""
        source, state = self._editor_pane.source, self._bar.study_state
        assert source
        origin, conditions = state.origin(source), self._bar.conditions()
        rivals = [
            one for one in self._variants(source.on_gpu) if one.name in state.study.peers or one == origin
        ]
        due = [
            one
            for one in rivals
            if (conditions, one.digest) not in self._timed or not state.current_rows(one)
        ]
        self._measure([*(one for one in due if one != source), source], "run")

    def _search(self, mode: Mode) -> None:
        assert self._editor_pane.source
        self._measure([self._editor_pane.source], mode)

    def _measure(self, sources: list[Source], mode: Mode) -> None:
        self._editor_pane.save()
        bridge, state, host = self._bridge, self._bar.study_state, self._bar.host.host
        conditions, study = self._bar.conditions(), state.study
        only = None if mode == "run" else self._views.size_box.currentIndex()
        wanted = self._bar.experiment(sources, mode, only)
        run, digests = history.begin(wanted, host), {source.name: source.digest for source in sources}

        def work(progress: Progress) -> Generator[LabResult | Notice, None, None]:
            measured = experiment.run(wanted, progress, host)
            return history.recorded(measured, run, study, bridge.store, bridge.complain, host)

        def found(news: LabResult | Notice) -> None:
            if isinstance(news, Notice):
                self.notice = news.words
                return
            if not any(one.uid == run.uid for one in state.runs):  # only now, for a run that cannot start
                state.begin(run)
            state.note(run.uid, news)
            if mode == "run":
                self._timed.add((conditions, digests[news.variant]))

        self.notice = ""
        bridge.measure(work, found)
