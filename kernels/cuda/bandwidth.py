"""The limits of the CUDA rungs: a plain read of GPU memory, and a copy over the bus."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

import cupy as cp
import numpy as np

from .launch import Program, call, pinned

_THREADS, _BLOCKS_A_MULTIPROCESSOR = 256, 8
_BYTES_A_TIMING = 1 << 30  # so that the launch is no part of the figure
_COPY_BYTES = 32 << 20


def best_rate(queue: Callable[[], None], stream: Any, amount: int, seconds: float) -> float:
    """Billions a second, by the quickest run of the work that `queue` queues."""
    start, end, times_ms = cp.cuda.Event(), cp.cuda.Event(), []
    deadline = time.perf_counter() + seconds
    while len(times_ms) < 2 or time.perf_counter() < deadline:
        call("cuEventRecord", start.ptr, stream.ptr)
        queue()
        call("cuEventRecord", end.ptr, stream.ptr)
        end.synchronize()
        times_ms.append(cp.cuda.get_elapsed_time(start, end))
    return amount / min(times_ms) / 1e6


class Reader:
    """Reads the first `nbytes` of `memory` over and over, so a model that fits L2 is read from there."""

    def __init__(self, memory: Any, nbytes: int) -> None:
        self._stream, self._memory, self._count = cp.cuda.Stream(non_blocking=True), memory, nbytes // 16
        self._kernel = Program("read.cu").kernel("read_all", self._stream, _THREADS)
        self._sink = cp.empty(1, np.uint32)

    def gb_s(self, seconds: float) -> float:
        blocks = cp.cuda.Device().attributes["MultiProcessorCount"] * _BLOCKS_A_MULTIPROCESSOR
        laps = min(max(1, _BYTES_A_TIMING // (16 * self._count)), 256)
        arguments = self._memory, ctypes.c_uint64(self._count), laps, self._sink
        return best_rate(
            lambda: self._kernel(blocks, *arguments), self._stream, 16 * self._count * laps, seconds
        )


def bus_gb_s(seconds: float) -> float:
    """From pinned memory, which is the fastest that the bus goes."""
    stream = cp.cuda.Stream(non_blocking=True)
    source, target = pinned((_COPY_BYTES,), np.uint8), cp.empty(_COPY_BYTES, np.uint8)
    return best_rate(lambda: target.set(source, stream), stream, _COPY_BYTES, seconds)
