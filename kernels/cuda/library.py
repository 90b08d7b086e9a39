"""The `cuda-cublas` rung: the reference pass on CuPy arrays, so each line of it is a launch or two."""

import ctypes
from collections import Counter

import cupy as cp
import numpy as np

from ...core.backend import Backend, Setup
from ...core.encodings import Floats
from ...core.model import Weights
from ...core.progress import Progress
from ..teaching import Stopwatch, TeachingBackend
from .guard import guarded
from .launch import Program, pinned
from .resident import upload_f32

_TIMED_ONE_IN = 16  # A waiting gate counts as a busy GPU, so timing every token would hide how idle it is.
_MOST_LAPS_A_LAYER = 10


class GatedStopwatch(Stopwatch):
    """Tells kernels from launch gaps by the GPU's clock: each stage is queued whole behind a gate.

    The laps after `return_to_host` are the host's own.
    """

    def __init__(self, layers: int) -> None:
        self._gate = Program("gate.cu").kernel("gate", cp.cuda.Stream.null, 1)
        self._opened = pinned((1,), np.int32)
        self._times = cp.zeros((_MOST_LAPS_A_LAYER * layers + 4, 2), np.int64)
        self._tokens = -1
        self._stages: list[str] | None = None  # while gating
        self._on_gpu_ns: Counter[str] = Counter()
        super().__init__()

    def start(self) -> None:
        super().start()
        self._on_gpu_ns.clear()
        self._tokens += 1
        if self._tokens % _TIMED_ONE_IN == 2:  # The first token compiles CuPy's kernels, and is no sample.
            self._stages = []
            self._queue_gate(0)

    def _queue_gate(self, number: int) -> None:
        self._opened[0] = min(self._opened[0], number)
        self._gate(1, ctypes.c_uint64(self._opened.ctypes.data), number, self._times)
        self._opened[0] = number  # which opens the one before

    def lap(self, stage: str) -> None:
        if self._stages is None:
            super().lap(stage)
        else:
            self._stages.append(stage)
            self._queue_gate(len(self._stages))

    def return_to_host(self, array: Floats) -> Floats:
        stages, self._stages = self._stages, None
        if stages:
            self._opened[0] = len(stages) + 1
            reached, left = self._times[: len(stages) + 1].get().T
            for stage, elapsed_ns in zip(stages, (reached[1:] - left[:-1]).tolist(), strict=True):
                self._on_gpu_ns[stage] += elapsed_ns
            self._on_gpu_ns["launch"] = int((left - reached).sum())
        super().start()
        on_host = cp.asnumpy(array)
        super().lap("copy_out")
        return on_host

    def stop(self) -> dict[str, int]:
        return dict(self._on_gpu_ns) | super().stop() if self._on_gpu_ns else {}


def _load(weights: Weights, context: int, progress: Progress) -> Backend:
    arrays, reader = upload_f32(weights, progress)
    network, watch = weights.map(arrays.__getitem__, cp.asarray), GatedStopwatch(weights.config.layers)
    backend = TeachingBackend(
        network, context, lambda matrix, x: x @ matrix.T, watch, read_gb_s=reader.gb_s, xp=cp
    )
    backend.to_host, backend.prefill_chunk = watch.return_to_host, 32
    return backend


def load(weights: Weights, setup: Setup, context: int, progress: Progress) -> Backend:
    return guarded(setup.device, lambda: _load(weights, context, progress))
