"""Measures the Live page's own path, with or without the window, from the engine's events."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..backend.options import BackendOptions
from ..backend.sampler import Sampling
from ..engine import commands, events
from ..profile.cpu_load import CpuLoad, CpuLoadMeter
from ..results.records import Record
from ..system.errors import UserError
from .live_log import LiveLog, Mark, rates_between

_REPETITION_S = 1.0


@dataclass(frozen=True)
class LivePlan:
    reference: str
    setup: BackendOptions
    n_gen: int
    repetitions: int


class LiveTrial:
    """Generates again and again with the page's default sampling. A repetition lasts about a second."""

    def __init__(self, plan: LivePlan, send: Callable[[commands.Command], None]) -> None:
        self._plan, self._log = plan, LiveLog()
        self._marks: list[Mark] = []  # where each repetition ended
        self._meter, self._load = CpuLoadMeter(), CpuLoad()
        self._generations: int | None = None  # begun on the chosen backend, once that is in use
        self._began_s = self._marked_s = 0.0
        self._problem: str | None = None
        send(commands.Select(plan.setup))
        send(commands.Open(plan.reference))
        send(commands.Pace(keep_going=True))
        send(commands.Start("", Sampling(seed=1), plan.n_gen))

    @property
    def measuring(self) -> bool:
        """Whether loading and the first generation, which is a warm-up, are over."""
        return (self._generations or 0) > 1

    @property
    def done(self) -> bool:
        return self._problem is not None or len(self._marks) == self._plan.repetitions

    def hear(self, event: events.Event) -> None:
        if self.done:
            return
        self._log.hear(event)
        match event:
            case events.Problem():
                self._problem = event.message
            case events.Switched(standing_in=False):
                self._generations = 0
            case events.GenerationBegan() if self._generations is not None:
                self._generations += 1
                self._begin_generation(time.monotonic())

    def _begin_generation(self, now: float) -> None:
        if self._generations == 2:
            self._log.clear()
            self._began_s = self._marked_s = now
            self._meter.lap()
        elif self.measuring and now - self._marked_s >= _REPETITION_S and (run := self._log.run):
            if run.mark() in [(0, 0), *self._marks]:  # No token has counted since the last repetition.
                return
            self._marks.append(run.mark())
            self._load += self._meter.lap()
            self._marked_s = now

    def record(self, method: str) -> Record:
        """The result, once `done`."""
        if self._problem or self._log.run is None:
            raise UserError(self._problem or "The run was closed before it had finished.")
        record = self._load.noted_in(self._log.run.result()).with_samples(rates_between(self._marks))
        return replace(record, method=method, n_gen=self._plan.n_gen, seconds=self._marked_s - self._began_s)
