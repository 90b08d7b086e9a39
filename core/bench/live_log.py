"""Turns the engine's events into a stored run: one record for each setup that wrote part of a story."""

import itertools
from dataclasses import dataclass, field, replace

from ..backend.tally import Tally
from ..engine import events
from ..profile.cpu_load import CpuLoad
from ..results.records import Record, deviation, now
from .live_trial import LiveLoad

_MOST_SAMPLES = 16


@dataclass
class _Share:
    """What one setup has written. Its samples are consecutive parts of that, which grow as it goes on."""

    record: Record
    whole: Tally = field(default_factory=Tally)
    parts: list[tuple[int, int]] = field(default_factory=list)  # tokens and nanoseconds, by the end of each
    load: CpuLoad = field(default_factory=CpuLoad)
    chunks: int = 0
    chunks_a_part: int = 1

    def add(self, tokens: events.Tokens) -> None:
        self.whole.add(tokens.chunk, tokens.bytes_read)
        self.chunks += 1
        if self.chunks % self.chunks_a_part == 0:
            self.parts.append((self.whole.tokens, self.whole.elapsed_ns))
        if len(self.parts) == _MOST_SAMPLES:
            self.parts, self.chunks_a_part = self.parts[1::2], 2 * self.chunks_a_part

    def result(self) -> Record:
        whole, spans = self.whole, itertools.pairwise([(0, 0), *self.parts])
        samples_ts = [
            1e9 * (end[0] - start[0]) / (end[1] - start[1]) for start, end in spans if end[1] > start[1]
        ]
        return replace(
            self.load.noted_in(self.record).with_spread(whole.tok_s or 0, deviation(samples_ts)),
            method="live",
            n_gen=whole.tokens,
            samples_ts=samples_ts,
            gb_s=whole.gb_s,
            kernel_us=whole.kernel_us(),
            seconds=whole.elapsed_ns / 1e9,
            test_time=now(),
        )


class LiveLog:
    def __init__(self) -> None:
        self._record: Record | None = None
        self._shares: dict[tuple[str, str, str, str], _Share] = {}
        self._load = LiveLoad()

    def hear(self, event: object) -> list[Record]:
        """Gives the run's records when `event` has ended it."""
        load = self._load.hear(event)
        match event:
            case events.Switched():
                self._record = event.record
            case events.LimitRaised():
                self._record = event.record
                if share := self._shares.get(event.record.identity):
                    share.record = event.record
            case events.Tokens(provisional=False) if record := self._record:
                if record.identity not in self._shares:
                    self._shares[record.identity] = _Share(record)
                self._shares[record.identity].add(event)
            case events.StateChanged(state="ended" | "idle") | events.ModelOpened():
                return self.finish()
        if load and self._record and (share := self._shares.get(self._record.identity)):
            share.load += load
        return []

    def finish(self) -> list[Record]:
        shares, self._shares = self._shares.values(), {}
        return [share.result() for share in shares if share.whole.elapsed_ns]
