"""How finely the GPU's timer, which stamps every stage, tells the time."""

import functools

import cupy as cp
import numpy as np

from .launch import Program


def timer_tick_ns() -> int:
    """Of the current GPU."""
    return _measure(cp.cuda.Device().id)


@functools.cache
def _measure(device: int) -> int:
    tick = cp.empty(1, np.uint64)
    Program("clock.cu").kernel("timer_tick", cp.cuda.Stream.null, 1)(1, tick)
    return int(tick.get()[0])
