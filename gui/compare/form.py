"""The left side of the Compare page: what to sweep, where, and how long that will take."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QScrollArea

from ...core.backend.registry import LLAMA_BENCH
from ...core.bench.estimate import estimate_s
from ...core.bench.experiments import EXPERIMENTS, Experiment, thread_counts
from ...core.bench.survey import Survey, survey
from ...core.bench.sweep import BUDGET_S, Sweep
from ...core.hub.catalogue import DEFAULT_MODEL
from ...core.model.quant import PRECISIONS
from ...core.results.records import Record
from ...core.system.errors import UserError
from ...core.system.settings import Settings
from .. import glossary
from ..bridge import BackendsChanged, Bridge, Measuring
from ..job import Job
from ..language import tr
from ..widgets import files
from ..widgets.basics import Card, as_tooltip, button, choice, column, holding, label, row
from ..widgets.hosts import HostPicker
from ..widgets.ticks import Ticks
from .models import ModelTicks

_DEPTHS = (0, 128, 512, 2048, 4096)
_REMEMBERED_RESULTS = 400


def _about(seconds: float) -> str:
    if seconds < 90:
        return tr("about {seconds} s", seconds=max(5, 5 * round(seconds / 5)))
    if seconds < 5400:
        return tr("about {minutes:.0f} min", minutes=seconds / 60)
    return tr("about {hours:.1f} h", hours=seconds / 3600)


class SweepForm(Card):
    asked = Signal(object, str)  # a `Sweep`, and the name of its run

    def __init__(self, bridge: Bridge, settings: Settings) -> None:
        super().__init__()
        self._bridge, self._settings = bridge, settings
        self.machine: Survey | None = None
        self._surveying = Job(bridge.threads, self._survey_ended)
        self._known: list[Record] = []
        self._busy = False
        self.experiments = {name: button(one.title, "tick") for name, one in EXPERIMENTS.items()}
        self.picker, self.models = HostPicker(bridge, settings), ModelTicks(bridge, settings)
        names = [*(spec.id for spec in bridge.registry.specs), LLAMA_BENCH]
        self.backends = Ticks(2, {name: name for name in names}, names[:-1])
        self.locate = button(
            tr("Find llama-bench…"), "quiet", tr("Time llama.cpp beside these, on GGUF files")
        )
        self.precisions = Ticks(6, {name: name for name in PRECISIONS}, ["file"])
        for name, one in self.precisions.buttons.items():
            one.setToolTip(as_tooltip(glossary.of_precision(name)))
        self.threads = Ticks(6)
        tip = tr("Attention reads the whole KV cache, so a token late in a sequence is slower.")
        self.depths = Ticks(6, {depth: f"{depth:,}" for depth in _DEPTHS}, [0], tip)
        tip = tr(
            "A prompt's tokens share one reading of the weights. A generated token reads them all alone."
        )
        self.tests = Ticks(2, {"pp": tr("Prompt, 512"), "tg": tr("Generation, 128")}, ["pp", "tg"], tip)
        self.budget = choice(
            {tr("Quick"): BUDGET_S, tr("Careful"): 1.0, tr("No time limit"): None},
            tip=tr("A slow backend gets fewer tokens, to keep a repetition to 0.2 s or 1 s."),
        )
        self.estimate, self.run = label("", "small", wrap=True), button(tr("Run sweep"), "primary")
        self._lay_out()

        for name, one in self.experiments.items():
            one.clicked.connect(partial(self._run_experiment, EXPERIMENTS[name]))
        for ticks in (self.models, self.backends, self.precisions, self.threads, self.depths, self.tests):
            ticks.changed.connect(self._update)
        self.budget.activated.connect(self._update)
        self.picker.changed.connect(self._survey)
        self.locate.clicked.connect(self._locate)
        self.run.clicked.connect(self._press)
        bridge.listeners.append(self._hear)

    def _lay_out(self) -> None:
        parts = (
            (label(tr("Experiments"), "title"), row(*self.experiments.values(), spacing=4)),
            (row(label(tr("Sweep"), "title"), None, self.picker), self.models),
            (row(label(tr("Backends"), "muted"), None, self.locate), self.backends),
            (label(tr("Precisions"), "muted"), self.precisions),
            (label(tr("Threads"), "muted"), self.threads),
            (label(tr("Depths: tokens already in the cache"), "muted"), self.depths),
            (label(tr("Tests"), "muted"), self.tests),
        )
        form = holding(column(*(column(*part, spacing=4) for part in parts), None, spacing=7))
        scroller = QScrollArea(widgetResizable=True)
        scroller.setFrameShape(QFrame.Shape.NoFrame)
        scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        scroller.setWidget(form)
        for widget in (form, scroller.viewport()):
            widget.setAutoFillBackground(False)
        start = row(self.budget, self.run)
        start.setStretch(1, 1)
        layout = column(scroller, self.estimate, start, spacing=6)
        layout.setContentsMargins(12, 9, 12, 12)
        self.setLayout(layout)
        self.setFixedWidth(320)

    def showEvent(self, event: QShowEvent) -> None:
        if self.machine is None:
            self._survey()
        self._update()

    def _survey(self) -> None:
        host, registry = self.picker.host, self._bridge.registry
        program = None if host else self._settings.llama_bench or None
        self.machine = None
        self._surveying.call(lambda progress: survey(registry, progress, host, program), self._surveyed)
        self._update()

    def _survey_ended(self, problem: str | None) -> None:
        self._bridge.complain(problem)
        self._update()

    def _surveyed(self, machine: Survey) -> None:
        self.machine = machine
        ticked = [name for name, one in self.backends.buttons.items() if one.isChecked()]
        tips = {spec.id: glossary.of_backend(spec) for spec in self._bridge.registry.every}
        tips[LLAMA_BENCH] = tr("{program}, on the GGUF files", program=machine.llama_bench)
        self.backends.offer({name: name for name in tips if name in machine.unavailable_reasons}, ticked)
        for name, one in self.backends.buttons.items():
            one.setEnabled(machine.unavailable_reasons[name] is None)
            one.setToolTip(as_tooltip(machine.unavailable_reasons[name] or tips[name]))
        self.threads.offer(
            {count: str(count) for count in thread_counts(max(2, machine.cores))}, [machine.cores]
        )
        self._recall()

    def _recall(self) -> None:
        def learn(records: list[Record]) -> None:
            self._known = records
            self._update()

        self._bridge.with_store(lambda store: store.latest(_REMEMBERED_RESULTS), learn)

    def _locate(self) -> None:
        if path := files.ask_file(self, tr("Where is llama-bench?"), files.ANY):
            self._settings.llama_bench = path
            self.backends.buttons[LLAMA_BENCH].setChecked(True)
            self._survey()

    def _hear(self, event: object) -> None:
        if isinstance(event, BackendsChanged) and self.machine:
            self._survey()
        elif isinstance(event, Measuring) and self._busy != (event.message is not None):
            self._busy = not self._busy
            self._update()
            if self.machine and not self._busy:
                self._recall()

    def sweep(self) -> Sweep:
        """The sweep that the ticked buttons describe."""
        for ticks, complaint in (
            (self.models, tr("Tick at least one model.")),
            (self.backends, tr("Tick at least one backend.")),
            (self.precisions, tr("Tick at least one precision.")),
            (self.threads, tr("Tick at least one thread count.")),
            (self.depths, tr("Tick at least one depth.")),
            (self.tests, tr("Tick at least one test.")),
        ):
            if not ticks.values():
                raise UserError(complaint)
        return Sweep(
            self.models.values(),
            self.backends.values(),
            self.precisions.values(),
            self.threads.values(),
            Sweep.prompts if "pp" in self.tests.values() else (),
            Sweep.lengths if "tg" in self.tests.values() else (),
            self.depths.values(),
            budget_s=self.budget.currentData(),
            llama_bench=self.machine and self.machine.llama_bench,
        )

    def _preset(self, experiment: Experiment, machine: Survey) -> Sweep:
        """The experiment's own models, or else the open one, unless that is a file the host lacks."""
        model, listings = self.models.open_model or DEFAULT_MODEL, self.models.listings
        if self.picker.host and Path(model).is_absolute():
            model = next((one for one in self.models.others.values() if one != model), DEFAULT_MODEL)
        context = listings[model].max_context if model in listings and not experiment.models else None
        return experiment.sweep(experiment.models or [model], machine, context)

    def _cost(self, sweep: Sweep, machine: Survey) -> str:
        registry = self._bridge.registry
        known = [one for one in self._known if one.cpu_info == machine.cpu_info]
        plan = sweep.plan(registry, machine)
        sizes = {name: one.parameters for name, one in self.models.listings.items()}
        count = len(plan.cells())
        time = _about(estimate_s(registry, plan, sizes, known))
        if count == 1:
            return tr("1 result, {time}", time=time)
        return tr("{count:,} results, {time}", count=count, time=time)

    def _update(self) -> None:
        if not self.isVisible():
            return
        self.models.look_up()
        machine, host, ready = self.machine, self.picker.host, False
        if machine is None and self._surveying.running:
            here = tr("Asking this machine what it can run…")
            words = tr("Asking {host} what it can run…", host=host) if host else here
        elif machine is None:
            words = tr("{host} did not answer.", host=host or tr("This machine"))
        else:
            try:
                words = tr("{cost}. Live pauses meanwhile.", cost=self._cost(self.sweep(), machine))
                ready = True
            except UserError as error:
                words = str(error)
        self.estimate.setText(words)
        unanswered = machine is None and not self._surveying.running
        self.run.setText(tr("Cancel") if self._busy else tr("Try again") if unanswered else tr("Run sweep"))
        self.run.setEnabled(ready or self._busy or unanswered)
        self.picker.setEnabled(not self._busy)
        self.locate.setVisible(host is None)
        for name, one in self.experiments.items():
            one.setEnabled(machine is not None and not self._busy)
            if machine:
                sweep = self._preset(EXPERIMENTS[name], machine)
                models = ", ".join(map(files.model_name, sweep.models))
                one.setToolTip(
                    as_tooltip(f"{EXPERIMENTS[name].question}\n{models}: {self._cost(sweep, machine)}.")
                )

    def _press(self) -> None:
        if self._busy:
            self._bridge.cancel()
        elif self.machine is None:
            self._survey()
        else:
            self.asked.emit(self.sweep(), "")

    def _run_experiment(self, experiment: Experiment) -> None:
        assert self.machine
        self.asked.emit(self._preset(experiment, self.machine), experiment.title)
