"""The `cpu` and `threads` rungs: the whole token compiled, on one thread or several."""

import time
import weakref
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.backend import Backend, Batch, Cache, Request, Setup
from ...core.encodings import Floats
from ...core.model import Weights, cache_bytes, is_f32
from ...core.progress import Progress
from ..loading import best_gb_s
from .build import tuned_library
from .packed import packed
from .pool import Pool
from .records import BATCH, KERNELS, READ_STYLES
from .state import State

_COLLECT_SECONDS = 0.01


class TunedBackend:
    prefill_chunk = BATCH

    def __init__(self, state: State, threads: int) -> None:
        weights = state.model.weights
        self.length = 0
        self.bytes_per_token = sum(tensor.nbytes for tensor in weights.multiplied())
        self.bytes_per_position = cache_bytes(weights.config, 1, is_f32(weights))
        self._state, self._pool = state, Pool(state, threads)
        # Also at exit, so that no thread is in compiled code while the interpreter frees its memory.
        self._end_threads = weakref.finalize(self, self._pool.close)

    def _feed(self, tokens: Sequence[int], classify: bool) -> None:
        ids = np.array(tokens, np.int32)
        self._state.check(ids, self.length + len(ids))
        self._state.call("feed", ids.ctypes.data, len(ids), self.length, classify)
        self.length += len(ids)

    def prefill(self, tokens: Sequence[int]) -> None:
        with self._pool.awake():
            for first in range(0, len(tokens), BATCH):
                self._feed(tokens[first : first + BATCH], classify=False)

    def logits(self, tokens: Sequence[int]) -> Floats:
        rows = np.empty((len(tokens), len(self._state.logits)), np.float32)
        with self._pool.awake():
            for row, token in zip(rows, tokens, strict=True):
                self._feed([token], classify=True)
                row[:] = self._state.logits
        return rows

    def generate(self, request: Request) -> Generator[Batch, None, None]:
        last_ns, state, leader = time.perf_counter_ns(), self._state, self._pool.leader
        log = state.post(request, self.length)
        start, delivered, ended = self.length, 0, False
        with self._pool.awake():
            leader.wake()
            try:
                while not ended:
                    ended = leader.finished.wait(_COLLECT_SECONDS)
                    if (produced := state.produced) > delivered:
                        entries, delivered = log[delivered:produced], produced
                        self.length = start + produced
                        yield _batch(entries, last_ns)
                        last_ns = entries["end_ns"][-1]
            finally:
                state.run["stop"]["value"] = 1
                leader.finished.wait()

    def truncate(self, length: int) -> None:
        self.length = min(self.length, length)

    def export_cache(self) -> Cache:
        return self._state.cache.export(self.length)

    def import_cache(self, cache: Cache) -> None:
        self._state.cache.fill(cache)
        self.length = cache.length

    def measure_read_gb_s(self, seconds: float) -> float:
        state = self._state

        def rate(style: int) -> float:
            return best_gb_s(
                lambda: state.call("read_weights", style),
                state.model.streamed.size,
                seconds / len(READ_STYLES),
            )

        with self._pool.awake():
            return max(map(rate, range(len(READ_STYLES))))

    def close(self) -> None:
        if self._end_threads.alive:
            self._end_threads()
            del self._state, self._pool


def _batch(entries: NDArray[Any], last_ns: int) -> Batch:
    spent = zip(KERNELS, entries["spent_ns"].sum(axis=0).tolist(), strict=True)
    elapsed_ns = np.diff(entries["end_ns"], prepend=last_ns)
    return Batch(
        entries["token"].copy(),
        entries["probability"].copy(),
        elapsed_ns,
        {name: ns for name, ns in spent if ns},
    )


def load(weights: Weights, setup: Setup, context: int, progress: Progress) -> Backend:
    threads = 1 if setup.backend == "cpu" else setup.threads
    library = tuned_library(progress)
    return TunedBackend(State(packed(weights, progress), library, context, threads), threads)
