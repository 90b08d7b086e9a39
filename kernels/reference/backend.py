"""The backend that the simple backends share: the reference pass, a stopwatch and the host's sampler."""

import time
from collections.abc import Callable, Generator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...core.backend.inspection import Inspection
from ...core.backend.protocols import Request, TokenChunk
from ...core.backend.sampler import sample
from ...core.backend.state import SequenceState
from ...core.model.ops import cache_bytes, layer_ops
from ...core.model.quant import Floats
from ...core.model.weights import Network, Weights
from ...core.system.progress import Progress
from ..loading import best_gb_s, with_progress
from .forward import Matmul, Transformer
from .stopwatch import Stopwatch

_BYTES_A_READ = 64 << 20


def untimed(stage: str) -> None:
    """The `Lap` of a pass that nobody is timing."""


def expand(weights: Weights, progress: Progress) -> Network[Floats]:
    """Every matrix as f32 in host memory."""
    return weights.map(with_progress(weights, progress, lambda tensor: tensor.expanded()))


class ReferenceBackend:
    """Runs the reference pass on f32 weights with a given matmul, one token a chunk."""

    prefill_chunk = 1

    def __init__(
        self,
        network: Network[Any],
        context: int,
        matmul: Matmul,
        watch: Stopwatch | None = None,
        on_close: Callable[[], None] | None = None,
        read_gb_s: Callable[[float], float] | None = None,
        xp: Any = np,
    ) -> None:
        """`on_close` ends the matmul's threads.

        `read_gb_s` measures the limit, and `xp` is the array module, if not one host thread's.
        """
        self.transformer = Transformer(network, context, matmul, xp)
        self.watch = watch or Stopwatch()
        self.inspection = Inspection()
        self._layer_ends = [
            layer_ops(network.config, layer)[-1].stage for layer in range(len(network.layers))
        ]
        self.length = 0
        self.bytes_per_token = sum(matrix.nbytes for matrix in network.multiplied())
        self.bytes_per_position = cache_bytes(network.config, 1, f32=True)
        self._on_close, self._read_gb_s, self._xp = on_close, read_gb_s, xp

    def to_host(self, array: Floats) -> Floats:
        return array

    def prefill(self, tokens: Sequence[int]) -> None:
        if len(tokens):
            self.to_host(self.transformer.forward(tokens, self.length, untimed)[-1])
            self.length += len(tokens)

    def logits(self, tokens: Sequence[int]) -> Floats:
        return np.stack([self._step(token, untimed) for token in tokens])

    def _step(self, token: int, lap: Callable[[str], None]) -> Floats:
        x = self.transformer.forward([token], self.length, lap)
        self.length += 1
        return self.to_host(self.transformer.lm_head(x, lap)[0])

    def generate(self, request: Request) -> Generator[TokenChunk, None, None]:
        token, last_ns = request.token, time.perf_counter_ns()
        for draw in request.draws:
            self.watch.start(self._layer_ends, request.detail)
            logits = self._step(token, self.watch.lap)
            token, probability = sample(logits, request.temperature, request.top_p, draw)
            self.watch.lap("sample")
            kernel_ns, now = self.watch.stop(), time.perf_counter_ns()
            yield TokenChunk(
                np.array([token], np.int32),
                np.array([probability], np.float32),
                np.array([now - last_ns], np.int64),
                kernel_ns,
                self.watch.stamps(now),
            )
            if token in request.stop_tokens:
                return
            last_ns = now

    def truncate(self, length: int) -> None:
        self.length = min(self.length, length)

    def export_state(self) -> SequenceState:
        return SequenceState(self.transformer.caches).map(
            lambda own: self.to_host(own[:, : self.length].copy())
        )

    def import_state(self, state: SequenceState) -> None:
        self.length = state.length
        for own, given in zip(chain(*self.transformer.caches), chain(*state.layers), strict=True):
            own[:, : self.length] = self._xp.asarray(np.ascontiguousarray(given, np.float32))

    def measure_read_gb_s(self, seconds: float) -> float:
        if self._read_gb_s:
            return self._read_gb_s(seconds)

        blocks = [matrix.reshape(-1).view(np.uint32) for matrix in self.transformer.network.multiplied()]
        laps = max(1, _BYTES_A_READ // self.bytes_per_token)
        if laps > 1:  # A small model is read as one block, many times over, or Python would set the pace.
            blocks = [np.concatenate(blocks)]

        def read() -> None:
            for block in blocks:
                np.broadcast_to(block, (laps, len(block))).max(axis=1, initial=0)

        return best_gb_s(read, laps * self.bytes_per_token, seconds)

    def inspect(self) -> Inspection:
        return self.inspection

    def close(self) -> None:
        if self._on_close:
            self._on_close()
        del self.transformer, self._read_gb_s
