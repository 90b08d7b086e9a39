"""What the Live page has measured, within bounds. No Qt: the tiles and charts are views of this."""

import math
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ...core.backend.tally import Tally
from ...core.bench.live_trial import LiveLoad
from ...core.engine import events
from ...core.profile.cpu_load import CpuLoad
from ...core.profile.recorder import Recorder
from ...core.profile.telemetry import PERIOD_S, Reading
from ...core.profile.trace_buffer import BUDGET_BYTES
from ...core.results.records import Record

_KEPT = round(600 / PERIOD_S)  # ten minutes of points
_DETAILED_RUNS = 16
_LINGER_S = 0.6  # the clock runs on after a story, so that even the shortest has some readings


@dataclass(eq=False)
class SpeedSample:
    """A fifth of a second of tokens."""

    start_s: float
    end_s: float
    record: Record
    stretch: int  # points are joined by a line while this stays the same
    serial: int  # of its first token
    tally: Tally = field(default_factory=Tally)


class LiveRun:
    """Everything that one model has generated with one setup."""

    def __init__(self, switched: events.Switched) -> None:
        self.recorder = Recorder(switched.record, switched.cost_model)
        self.tally = self.recorder.tally
        self.last_points: deque[SpeedSample] = deque(maxlen=round(1 / PERIOD_S))
        self._last_loads: deque[CpuLoad] = deque(maxlen=round(1 / PERIOD_S))
        self._offsets: list[tuple[int, int]] = []  # from this serial on, a token's number is less by this

    @property
    def record(self) -> Record:
        return self.recorder.record

    def resume(self, switched: events.Switched) -> None:
        self.recorder.record = replace(switched.record, method="live")
        if switched.meter:
            self.recorder.meter_with(switched.meter)

    def add(self, tokens: events.Tokens) -> None:
        offset = tokens.serial - self.tally.tokens
        if not self._offsets or self._offsets[-1][1] != offset:
            self._offsets.append((tokens.serial, offset))
        self.recorder.add(tokens.chunk, tokens.position, tokens.texts, tokens.bytes_read)

    def add_load(self, load: CpuLoad) -> None:
        self.recorder.load += load
        self._last_loads.append(load)

    def recent_load(self) -> CpuLoad:
        return sum(self._last_loads, CpuLoad())

    def number_of(self, serial: int) -> int | None:
        """The token's number in this run, if this run counted it."""
        ends = [first - offset for first, offset in self._offsets[1:]] + [self.tally.tokens]
        pieces = zip(self._offsets, ends, strict=False)
        return next((serial - less for (first, less), end in pieces if first <= serial < end + less), None)

    def result(self) -> Record:
        return self.recorder.result()

    def recent(self) -> Tally:
        """Its last second or so."""
        total = Tally()
        for point in self.last_points:
            total.tokens += point.tally.tokens
            total.elapsed_ns += point.tally.elapsed_ns
            total.bytes_read += point.tally.bytes_read
        return total


class History:
    """Its clock stands still while no tokens count, so what was drawn stays in view."""

    def __init__(self) -> None:
        self.points: deque[SpeedSample] = deque(maxlen=_KEPT)
        self.readings: deque[tuple[float, Reading]] = deque(maxlen=_KEPT)
        self.latest_reading: Reading | None = None
        self.run: LiveRun | None = None  # the one that is being added to
        self.first_token: tuple[int, Record] | None = None  # its nanoseconds, and what made it
        self.provisional = False
        self.now_s = 0.0
        self.token_revision = self.reading_revision = 0  # these rise with each change
        self._runs: dict[tuple[str, str, str, str], LiveRun] = {}
        self._swept: dict[tuple[str, str, str, str], Record] = {}
        self._switched: events.Switched | None = None
        self._revisions: dict[str, str] = {}  # by backend, the latest that has run
        self._load = LiveLoad()
        self._stretch = 0
        self._skipped_s = 0.0  # how far the clock is behind time.monotonic()
        self._stops_at_s = 0.0  # by time.monotonic(); never, while tokens are coming

    def hear(self, event: object) -> None:
        if (load := self._load.hear(event)) and self.run:
            self.run.add_load(load)
        match event:
            case events.Tokens():
                self._add(event)
            case Reading():
                self._add_reading(event)
            case events.StateChanged() if event.state != "running":
                self._stop_clock(time.monotonic() + _LINGER_S)
            case events.Switched():
                self._switch(event)
                self.provisional = False
                self._stretch += 1
                self.token_revision += 1
            case events.LimitRaised() if self.run and self._switched:
                self._switched = replace(self._switched, record=event.record)
                self.run.recorder.record = replace(self.run.record, limit_gb_s=event.record.limit_gb_s)
            case events.ModelOpened():
                self._stop_clock(time.monotonic())
                self.run = self.first_token = None
                self.token_revision += 1

    def _switch(self, switched: events.Switched) -> None:
        identity, self._switched = switched.record.identity, switched
        self.run = self._runs[identity] = self._runs.pop(identity, None) or LiveRun(switched)
        self.run.resume(switched)
        self._revisions[switched.record.backend] = switched.record.revision
        for age, run in enumerate(reversed(self._runs.values())):
            if age < _DETAILED_RUNS:  # Each keeps half the timelines of the next, down to enough for a tour.
                run.recorder.traces.budget_bytes = BUDGET_BYTES >> min(age, 5)
                run.recorder.traces.trim()
            elif age == _DETAILED_RUNS:
                run.recorder.thin_out()

    def add_swept(self, record: Record) -> None:
        self._swept[record.identity] = record
        self._revisions[record.backend] = record.revision
        self.token_revision += 1

    def clear(self) -> None:
        for kept in (self.points, self.readings, self._runs, self._swept):
            kept.clear()
        if self.run and self._switched:
            if self._switched.meter:
                self._switched.meter.reset()
            self._switch(self._switched)
        self._skipped_s = self._stops_at_s = self.now_s = 0.0
        self.token_revision += 1
        self.reading_revision += 1

    def _stop_clock(self, at_s: float) -> None:
        self._stops_at_s = min(self._stops_at_s, at_s)

    def _add_reading(self, reading: Reading) -> None:
        self.reading_revision += self.latest_reading is None
        self.latest_reading = reading
        if self.run and self._stops_at_s == math.inf:
            self.run.recorder.readings.append(reading)
        if reading.at_s < self._stops_at_s:
            self.now_s = max(self.now_s, reading.at_s - self._skipped_s)
            self.readings.append((self.now_s, reading))
            self.reading_revision += 1

    def _add(self, tokens: events.Tokens) -> None:
        self.token_revision += 1
        self.provisional = tokens.provisional
        if tokens.provisional and self.run:
            self.run.recorder.pass_over(tokens.chunk)
        if tokens.provisional or self.run is None:
            return self._stop_clock(self.now_s + self._skipped_s)
        began_at_s = tokens.at_s - int(tokens.chunk.elapsed_ns.sum()) / 1e9
        if began_at_s > self._stops_at_s:
            self._skipped_s += began_at_s - self._stops_at_s
            self._stretch += 1
        self._stops_at_s = math.inf
        end_s = tokens.at_s - self._skipped_s
        self.now_s = max(self.now_s, end_s)
        last = self.points[-1] if self.points else None
        if last is None or last.stretch != self._stretch or last.end_s - last.start_s >= PERIOD_S:
            start_s = max(began_at_s - self._skipped_s, last.end_s if last else 0.0)
            self.points.append(
                last := SpeedSample(start_s, start_s, self.run.record, self._stretch, tokens.serial)
            )
            self.run.last_points.append(last)
        last.end_s = max(end_s, last.end_s)
        last.tally.add(tokens.chunk, tokens.bytes_read)
        self.run.add(tokens)
        if tokens.first_token_ns:
            self.first_token = tokens.first_token_ns, self.run.record

    def runs(self) -> list[LiveRun]:
        """One for each model and setup that has run, the latest last."""
        return [run for run in self._runs.values() if run.tally.elapsed_ns]

    def find(self, serial: int) -> tuple[LiveRun, int] | None:
        """The run that counted one of the engine's tokens, and the token's number in it."""
        numbers = ((run, run.number_of(serial)) for run in self.runs())
        return next(((run, number) for run, number in numbers if number is not None), None)

    def live_results(self) -> list[Record]:
        return self._current(run.result() for run in self.runs())

    def _current(self, records: Iterable[Record]) -> list[Record]:
        """An edited lab kernel takes its predecessor's place in the charts, where both have one name."""
        return [record for record in records if record.revision == self._revisions[record.backend]]

    def results(self) -> list[Record]:
        """The same and the sweep's, which is preferred where both measured the same thing."""
        return self._current(({one.identity: one for one in self.live_results()} | self._swept).values())
