"""Times the host's calls to CUDA."""

import time
from dataclasses import replace

from ....core.backend.protocols import Detail
from ....core.backend.traces import HOST, NO_LAYER, RawSpan, Stamps
from ...reference.stopwatch import Stopwatch


class CallLog:
    def __init__(self) -> None:
        self.spans: list[RawSpan] = []
        self.totals: dict[str, tuple[int, int]] = {}  # how many, and their nanoseconds
        self.last_ns = 0

    def begin(self) -> None:
        self.last_ns = time.perf_counter_ns()

    def lap(self, name: str, count: int = 1) -> None:
        """`count` calls have taken the time since `begin`, or since the last lap."""
        began_ns, self.last_ns = self.last_ns, time.perf_counter_ns()
        self.spans.append((HOST, name, NO_LAYER, began_ns, self.last_ns))
        self.add(name, count, self.last_ns - began_ns)

    def add(self, name: str, count: int, elapsed_ns: int) -> None:
        calls, spent_ns = self.totals.get(name, (0, 0))
        self.totals[name] = calls + count, spent_ns + elapsed_ns

    def take(self) -> tuple[list[RawSpan], dict[str, tuple[int, int]]]:
        """All that has been logged since the last time."""
        taken, self.spans, self.totals = (self.spans, self.totals), [], {}
        return taken


class HostStopwatch(Stopwatch):
    """For a reference pass that calls CUDA."""

    def __init__(self) -> None:
        self.calls = CallLog()
        super().__init__(HOST)

    def start(self, detail: Detail = Detail.TOTALS) -> None:
        self.calls.take()
        super().start(detail)

    def stamps(self, end_ns: int) -> Stamps | None:
        (spans, totals), stamps = self.calls.take(), super().stamps(end_ns)
        return stamps and replace(stamps, loose=[*stamps.loose, *spans], calls=totals)
