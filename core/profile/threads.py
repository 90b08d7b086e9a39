"""What the operating system has charged to each thread."""

import contextlib
import sys
import threading
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from .spans import MAIN


class Charge(NamedTuple):
    """None is what this system does not count for a single thread."""

    user_s: float | None = None
    system_s: float | None = None
    voluntary_switches: int | None = None
    involuntary_switches: int | None = None

    def plus(self, other: "Charge", sign: int = 1) -> "Charge":
        pairs = zip(self, other, strict=True)
        return Charge._make(None if a is None or b is None else a + sign * b for a, b in pairs)


def _charges(ids: Mapping[str, int]) -> dict[str, Charge]:
    """Since each thread began. One that has ended is left out, and on macOS all are."""
    found: dict[str, Charge] = {}
    with contextlib.suppress(psutil.Error, OSError):
        times = {thread.id: (thread.user_time, thread.system_time) for thread in psutil.Process().threads()}
        for name, id_ in ids.items():
            if id_ in times:
                switches = psutil.Process(id_).num_ctx_switches() if sys.platform == "linux" else ()
                found[name] = Charge(*times[id_], *switches)
    return found


class ThreadMeter:
    """Counts for the threads with the system's `ids`, from now until `stop`. Any thread may read it."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self._ids, self._stopped = ids, False
        self._first = self._latest = _charges(ids)

    def read(self) -> dict[str, Charge]:
        if not self._stopped:
            self._latest = self._latest | _charges(self._ids)
        first, latest = self._first, self._latest
        return {name: latest[name].plus(first[name], -1) if name in first else Charge() for name in self._ids}

    def reset(self) -> None:
        self._first = self._latest = self._latest if self._stopped else _charges(self._ids)

    def stop(self) -> None:
        self.read()
        self._stopped = True


def meter_threads(workers: Mapping[str, int]) -> ThreadMeter:
    """For a backend's `workers`, and for the calling thread, which must be the one that drives it."""
    return ThreadMeter({MAIN: threading.get_native_id(), **workers})
