"""Times the stages of the reference pass on the host's clock."""

import time
from collections import Counter

from ...core.backend.protocols import Detail
from ...core.backend.traces import MAIN, NO_LAYER, RawSpan, Stamps


class Untimed:
    """The timer of a pass that nobody is timing."""

    layer = NO_LAYER

    def lap(self, stage: str) -> None:
        pass


class Stopwatch:
    """Splits a token's time among its stages."""

    def __init__(self, lane: str = MAIN) -> None:
        self.lane = lane
        self.start()

    def start(self, detail: Detail = Detail.TOTALS) -> None:
        self.stamping = detail > Detail.TOTALS
        self.layer = NO_LAYER
        self.spans: list[RawSpan] = []
        self._within: list[tuple[str, str | None, int, int]] = []
        self.restart()

    def restart(self) -> None:
        """Forget the totals so far, but not the timeline."""
        self._spent_ns: Counter[str] = Counter()
        self._aside_ns = 0
        self._last_ns = time.perf_counter_ns()

    def lap(self, stage: str) -> None:
        """Give `stage` the time since the last lap."""
        began_ns, now = self._last_ns, time.perf_counter_ns()
        self._spent_ns[stage] += max(0, now - began_ns - self._aside_ns)
        self._last_ns, self._aside_ns = now, 0
        if self.stamping:
            self.spans.append((self.lane, stage, self.layer, began_ns, now))
            while self._within:
                lane, name, start_ns, end_ns = self._within.pop()
                self.spans.append((lane, name or stage, self.layer, start_ns, end_ns))

    def set_aside(self, stage: str, elapsed_ns: int) -> None:
        """Give `stage` a part of the running lap that was measured by other means, such as a copy."""
        self._spent_ns[stage] += elapsed_ns
        self._aside_ns += elapsed_ns

    def note(self, lane: str, name: str | None, start_ns: int, end_ns: int) -> None:
        """Put something that ran within this lap on the timeline. With no name, it is the lap's stage."""
        if self.stamping:
            self._within.append((lane, name, start_ns, end_ns))

    def stop(self) -> dict[str, int]:
        return dict(self._spent_ns)

    def stamps(self, end_ns: int) -> Stamps | None:
        """The token's, if they were asked for. Nothing more is added to them."""
        stamping, self.stamping = self.stamping, False
        return Stamps([end_ns], self.spans) if stamping else None
