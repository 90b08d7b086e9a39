"""The limits of the CUDA backends: a plain read of GPU memory, and a copy over the bus."""

import ctypes
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy as cp
import numpy as np

from .launch import Program, call, pinned

_THREADS, _BLOCKS_A_MULTIPROCESSOR = 256, 8
_IN_FLIGHT = 8  # as in read.cu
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
        program, multiprocessors = Program("read.cu"), cp.cuda.Device().attributes["MultiProcessorCount"]
        self._laps = min(max(1, _BYTES_A_TIMING // nbytes), 256)
        grids = {
            "read_all": multiprocessors * _BLOCKS_A_MULTIPROCESSOR,
            "read_pieces": self._laps * -(-self._count // (_THREADS * _IN_FLIGHT)),
        }
        self._ways = [(program.kernel(name, self._stream, _THREADS), grid) for name, grid in grids.items()]
        self._sink = cp.empty(1, np.uint32)

    def gb_s(self, seconds: float) -> float:
        arguments = self._memory, ctypes.c_uint64(self._count), self._laps, self._sink
        nbytes, each_s = 16 * self._count * self._laps, seconds / len(self._ways)
        return max(best_rate(partial(*way, *arguments), self._stream, nbytes, each_s) for way in self._ways)


def bus_gb_s(seconds: float) -> float:
    """From pinned memory, which is the fastest that the bus goes."""
    stream = cp.cuda.Stream(non_blocking=True)
    source, target = pinned((_COPY_BYTES,), np.uint8), cp.empty(_COPY_BYTES, np.uint8)
    return best_rate(lambda: target.set(source, stream), stream, _COPY_BYTES, seconds)
