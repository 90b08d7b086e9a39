"""Tokens per joule, from the GPU's own energy counter."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..results.records import Record, deviation

_POLL_S = 0.004
_SPAN_S, _SPANS = 0.15, 3
_GIVE_UP_S = 3.0

Tick = tuple[float, int]
"""When the counter changed, in seconds, and the millijoules that it changed to."""


def span_ends(ticks: Sequence[Tick]) -> list[Tick]:
    """The first tick, and then each that is at least a span after the last one chosen."""
    ends = list(ticks[:1])
    for tick in ticks:
        if tick[0] - ends[-1][0] >= _SPAN_S:
            ends.append(tick)
    return ends


def with_energy(record: Record, millijoules: Callable[[], int | None], generate: Callable[[], int]) -> Record:
    """`record` with the energy of calling `generate` repeatedly. `generate` returns its count of tokens.

    The counter moves in steps of up to a tenth of a second, longer than a whole repetition on a fast GPU.
    So this is a pass of its own, and power is taken from one step to another.
    """
    if (last := millijoules()) is None:
        return record
    ticks: list[Tick] = []
    over = threading.Event()

    def watch() -> None:
        nonlocal last
        while not over.is_set():
            time.sleep(_POLL_S)  # On Windows, waiting for the event would last up to 15.6 ms.
            if (reading := millijoules()) is not None and reading != last:
                ticks.append((time.perf_counter(), last := reading))

    watcher, tokens, start_s = threading.Thread(target=watch, name="energy"), 0, time.perf_counter()
    watcher.start()
    try:
        while len(span_ends(ticks)) <= _SPANS and time.perf_counter() - start_s < _GIVE_UP_S:
            tokens += generate()
        tok_s = tokens / (time.perf_counter() - start_s)
    finally:
        over.set()
        watcher.join()
    return from_ticks(record, span_ends(ticks), tok_s)


def from_ticks(record: Record, ends: Sequence[Tick], tok_s: float) -> Record:
    def watts(first: Tick, last: Tick) -> float:
        return (last[1] - first[1]) / 1000 / (last[0] - first[0])

    spans_w = list(itertools.starmap(watts, itertools.pairwise(ends)))
    if not spans_w or min(spans_w) <= 0:
        return record
    power_w, spread = watts(ends[0], ends[-1]), deviation([tok_s / one for one in spans_w])
    return replace(record, gpu_power_w=power_w, tok_j=tok_s / power_w, stddev_tok_j=spread)
