"""Measures the Live page's own path, with or without the window, from the engine's events."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..backend.options import BackendOptions
from ..backend.sampler import Sampling
from ..backend.tally import Tally
from ..engine import commands, events
from ..profile.cpu_load import CpuLoad, CpuLoadMeter
from ..profile.telemetry import Reading
from ..results.records import Record
from ..system.errors import UserError

_REPETITION_S = 1.0


@dataclass(frozen=True)
class LivePlan:
    reference: str
    setup: BackendOptions
    n_gen: int
    repetitions: int


class LiveLoad:
    """Picks out the telemetry's readings of the CPU load that belong to tokens which count."""

    def __init__(self) -> None:
        self._latest = CpuLoad()
        self._generating = self._throughout = False

    def hear(self, event: object) -> CpuLoad | None:
        """What `event` adds to the load of the setup in use.

        First tokens get the reading before them, since a short story is over before the next.
        """
        match event:
            case Reading(load=load):
                self._latest = load if load.seconds else self._latest
                throughout, self._throughout = self._throughout, self._generating
                if self._generating:
                    return load if throughout else load.resting()
            case events.Tokens(provisional=False):
                if not self._generating:
                    self._generating = True
                    return self._latest.resting()
            case events.Tokens() | events.Switched() | events.StateChanged() | events.ModelOpened():
                self._generating = self._throughout = False
        return None


class LiveTrial:
    """Tells story after story with the page's default sampling. A repetition is a second or so of them."""

    def __init__(self, plan: LivePlan, send: Callable[[commands.Command], None]) -> None:
        self._plan = plan
        self._record: Record | None = None
        self._samples_ts: list[float] = []
        self._whole, self._repetition = Tally(), Tally()
        self._meter, self._load = CpuLoadMeter(), CpuLoad()
        self._stories = 0
        self._began_s = self._repetition_began_s = self._ended_s = 0.0
        self._problem: str | None = None
        send(commands.Select(plan.setup))
        send(commands.Open(plan.reference))
        send(commands.Pace(keep_going=True))
        send(commands.Start("", Sampling(seed=1), plan.n_gen))

    @property
    def measuring(self) -> bool:
        """Loading and the first story, which warms up, are over."""
        return self._stories > 1

    @property
    def done(self) -> bool:
        return self._problem is not None or len(self._samples_ts) == self._plan.repetitions

    def hear(self, event: events.Event) -> None:
        if self.done:
            return
        match event:
            case events.Problem():
                self._problem = event.message
            case events.Switched(standing_in=False):
                self._record, self._stories = event.record, 0
            case events.LimitRaised() if self._record:
                self._record = event.record
            case events.GenerationBegan() if self._record:
                self._story_began(time.monotonic())
            case events.Tokens(provisional=False) if self.measuring:
                self._whole.add(event.chunk, event.bytes_read)
                self._repetition.add(event.chunk, event.bytes_read)

    def _story_began(self, now: float) -> None:
        self._stories += 1
        if self._stories == 2:
            self._began_s = self._repetition_began_s = now
            self._meter.lap()
        elif (tok_s := self._repetition.tok_s) and now - self._repetition_began_s >= _REPETITION_S:
            self._samples_ts.append(tok_s)
            self._load += self._meter.lap()
            self._repetition, self._repetition_began_s, self._ended_s = Tally(), now, now

    def record(self, method: str) -> Record:
        """The result, once `done`."""
        if self._problem or self._record is None:
            raise UserError(self._problem or "The run was closed before it had finished.")
        return replace(
            self._load.noted_in(self._record).with_samples(self._samples_ts),
            method=method,
            n_gen=self._plan.n_gen,
            gb_s=self._whole.gb_s,
            kernel_us=self._whole.kernel_us(),
            seconds=self._ended_s - self._began_s,
        )
