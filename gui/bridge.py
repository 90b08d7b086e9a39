"""The window's one link to other threads: the engine, telemetry and long jobs.

They never touch Qt. They append to a queue, which a timer drains on the window's own thread.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from ..core.backend.options import BackendOptions
from ..core.backend.registry import BackendRegistry
from ..core.bench import jobs
from ..core.bench.quality import Quality, QualityPlan
from ..core.bench.sweep import RunWriter
from ..core.engine import commands, events
from ..core.engine.engine import Engine
from ..core.hub import library
from ..core.hub.references import last_part
from ..core.profile.telemetry import Reading, Telemetry
from ..core.results.recording import hardware
from ..core.results.records import Record
from ..core.results.store import Store
from ..core.system import log
from ..core.system.environment import Gpu
from ..core.system.errors import Cancelled, UserError
from ..core.system.progress import Progress
from .language import tr

FRAME_MS = 33
_JOIN_S = 1.0
_SETTLE_S = 0.1  # a load that has just been asked for reports itself within this time
_MOST_GPUS = 16

Work = Callable[[Progress], Generator[Any, None, None]]


@dataclass(frozen=True)
class Machine:
    """An event: the hardware is known."""

    caption: str
    gpu: Gpu | None
    gpus: Sequence[Gpu] = ()  # by CUDA's number


@dataclass(frozen=True)
class Measuring:
    """An event: a sweep has the machine to itself; or, when `message` is None, has ended."""

    message: str | None
    fraction: float | None = None


@dataclass(frozen=True)
class RunsChanged:
    """An event: a run was stored, named or deleted."""


class Job:
    """Work on a thread of its own. `found` and `ended` are called on the window's thread."""

    def __init__(self, found: Callable[[Any], None], ended: Callable[[str | None], None]) -> None:
        self.found, self.ended = found, ended
        self.cancelled = False

    def cancel(self) -> None:
        self.cancelled = True


@dataclass(frozen=True)
class _Found:
    job: Job
    result: object


@dataclass(frozen=True)
class _Ended:
    job: Job
    problem: str | None


class Bridge(QObject):
    frame = Signal()  # everything that was waiting has been heard

    def __init__(self, registry: BackendRegistry, store: Store, parent: QObject) -> None:
        super().__init__(parent)
        self.registry, self.store = registry, store
        self.listeners: list[Callable[[Any], None]] = []  # each hears every event and reading
        self.state: events.State = "idle"
        self.measuring = False
        self.machine = Machine("", None)
        self.can_plot = False  # pyqtgraph is slow to import, so the window opens without it
        self._inbox: deque[object] = deque()
        self._jobs: dict[Job, threading.Thread] = {}
        self._sweep: Job | None = None
        self._held: list[commands.Command] = []
        self._loading = self._reading_pace = False
        self._window_s = self._window_read_s = (
            time.thread_time()
        )  # its CPU time: so far, and by the last reading
        self._clerk = ThreadPoolExecutor(1, "store")
        self._engine = Engine(registry, self._post_event)
        self._worker = threading.Thread(target=self._engine.run, name="engine", daemon=True)
        self._telemetry: Telemetry | None = None
        self._timer = QTimer(self, interval=FRAME_MS, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._drain)

    def start(self) -> None:
        def find_machine(progress: Progress) -> Generator[Machine, None, None]:
            gpus = [gpu for device in range(_MOST_GPUS) if (gpu := self.registry.gpu(device))]
            yield Machine(hardware(self.registry), self.registry.gpu(0), gpus)

        self._worker.start()
        self._telemetry = Telemetry(self._engine.gpu, self._engine.gpu_busy_ns, self._post_reading)
        self.begin(find_machine, Job(self.announce, self.complain))
        self._timer.start()

    def _post_event(self, event: events.Event) -> None:
        if isinstance(event, events.Working):
            self._loading = event.message is not None
        self._inbox.append(event)

    def _post_reading(self, reading: Reading) -> None:
        """Drawing is neither another program's work nor part of what the backend's threads got."""
        before_s, self._window_read_s = self._window_read_s, self._window_s
        load = replace(reading.load, own_s=max(0, reading.load.own_s - (self._window_read_s - before_s)))
        self._inbox.append(replace(reading, load=load.resting() if self._reading_pace else load))

    def close(self) -> None:
        self._timer.stop()
        self._engine.close()
        for job in self._jobs:
            job.cancel()
        if self._telemetry:
            self._telemetry.close()
        deadline = time.monotonic() + _JOIN_S
        for thread in (self._worker, *self._jobs.values()):
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))
        self._clerk.shutdown()

    def send(self, command: commands.Command) -> None:
        """During a sweep, commands wait for its end."""
        if isinstance(command, commands.Pace):
            self._reading_pace = command.reading
        if self._sweep:
            self._held.append(command)
        else:
            self._engine.send(command)

    def announce(self, event: object) -> None:
        """Have every listener hear `event`, in its turn."""
        self._inbox.append(event)

    def cancel(self) -> None:
        """Abandon the sweep if there is one, and otherwise what is being loaded."""
        if self._sweep:
            self._sweep.cancel()
        else:
            self._engine.send(commands.CancelLoading())

    def sweep_sizes(self, setups: Sequence[BackendOptions], found: Callable[[Record], None]) -> None:
        settled = [self.registry.settle(setup) for setup in setups]
        writer = RunWriter(self.store, self.complain, "Sweep sizes")
        self.measure(lambda progress: writer.keep(jobs.sweep_sizes(settled, progress)), found)

    def sweep_quality(self, plan: QualityPlan, found: Callable[[Quality], None]) -> None:
        self.measure(lambda progress: jobs.sweep_quality(plan, progress), found)

    def list_models(self, references: Sequence[str], discover: bool, job: Job) -> None:
        """Find a `Listing` for each of `references`, and with `discover` for all else there is."""

        def listings(progress: Progress) -> Generator[library.ModelListing, None, None]:
            for reference in references:
                try:
                    yield library.describe(reference)
                except UserError as error:
                    yield library.ModelListing(reference, last_part(reference), "", problem=str(error))
            if discover:
                yield from library.discover()

        self.begin(listings, job)

    def with_store(
        self, act: Callable[[Store], Any], done: Callable[[Any], None] | None = None, changes: bool = False
    ) -> None:
        """Do `act` off the window's thread, in the order of asking, and give its result to `done` on it."""

        def run() -> None:
            try:
                result = act(self.store)
            except Exception as error:
                return self.complain(log.report(error))
            if done:
                self.announce(_Found(Job(done, self.complain), result))
            if changes:
                self.announce(RunsChanged())

        self._clerk.submit(run)

    def measure(self, work: Work, found: Callable[[Any], None]) -> None:
        """Run `work` once Live has paused and any load has ended, so that neither disturbs it.

        One runs at a time.
        """
        if self._sweep:
            return
        starting, waiting = tr("Starting"), tr("Waiting for the model to load")

        def when_alone(progress: Progress) -> Generator[Any, None, None]:
            time.sleep(_SETTLE_S)
            while self._loading or self.state == "running":
                progress(waiting if self._loading else starting, None)
                time.sleep(_SETTLE_S)
            progress(starting, None)
            yield from work(progress)

        self._sweep = Job(found, self._end_sweep)
        self._pause_for_sweep()
        self.announce(Measuring(starting))
        self.begin(when_alone, self._sweep, lambda *doing: self.announce(Measuring(*doing)))

    def _pause_for_sweep(self) -> None:
        if self._sweep and self.state == "running":
            self._engine.send(commands.Pause())
            self._held.insert(0, commands.Continue())

    def _end_sweep(self, problem: str | None) -> None:
        held, self._held, self._sweep = self._held, [], None
        self.announce(Measuring(None))
        self.announce(RunsChanged())
        self.complain(problem)
        for command in held:
            self.send(command)

    def _import_plotting(self) -> None:
        """Never in a job: PySide reads its table of classes without the GIL, and crashes if that grows."""
        import_module(".charts.plot", __package__)
        self.can_plot = True

    def complain(self, problem: str | None) -> None:
        if problem:
            self.announce(events.Problem(problem))

    @contextlib.contextmanager
    def complaining(self) -> Iterator[None]:
        """A `UserError` ends the block, and is told to the user."""
        try:
            yield
        except UserError as error:
            self.complain(str(error))

    def begin(self, work: Work, job: Job, report: Progress | None = None) -> None:
        """Run `work` beside whatever else is running."""

        def progress(message: str, fraction: float | None) -> None:
            if job.cancelled:
                raise Cancelled
            if report:
                report(message, fraction)

        def run() -> None:
            problem = None
            try:
                with contextlib.suppress(Cancelled), contextlib.closing(work(progress)) as results:
                    for result in results:
                        self.announce(_Found(job, result))
                        if job.cancelled:
                            break
            except Exception as error:
                problem = log.report(error)
            self.announce(_Ended(job, problem))

        self._jobs[job] = threading.Thread(target=run, name="job", daemon=True)
        self._jobs[job].start()

    def _drain(self) -> None:
        for _ in range(len(self._inbox)):
            match event := self._inbox.popleft():
                case _Found(job, result):
                    if not job.cancelled:
                        job.found(result)
                    continue
                case _Ended(job, problem):
                    self._jobs.pop(job).join()
                    job.ended(problem)
                    continue
                case events.StateChanged():
                    self.state = event.state
                    self._pause_for_sweep()  # A story may have been started just before it.
                case events.ModelOpened() | events.Working(message=None) if not self.can_plot:
                    # Not sooner: opening a model needs the GIL, and loading its weights hardly does.
                    QTimer.singleShot(0, self, self._import_plotting)
                case Measuring():
                    self.measuring = event.message is not None
                case Machine():
                    self.machine = event
            for hear in self.listeners:
                hear(event)
        self.frame.emit()
        self._window_s = time.thread_time()
