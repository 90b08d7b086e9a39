"""Keeps the GPU supplied with tokens to make, and brings the finished ones back to the host."""

from collections import deque
from collections.abc import Callable, Generator
from typing import Any

import cupy as cp
import numpy as np

from ...core.backend import Batch
from . import driver
from .buffers import STAGES_A_LAYER, Buffers
from .launch import call, pinned
from .shape import LOG_ROWS

_PARCEL_NS, _PARCEL_TOKENS = 6_000_000, 128
# Enough to outlast a frame of the window, and little enough that a pause is not noticed to lag.
_QUEUED_NS, _QUEUED_PARCELS = 30_000_000, LOG_ROWS // _PARCEL_TOKENS - 1
_LAYER_KERNELS = ("norm+qkv", "rope+attention", "out", "norm+gate_up+swiglu", "down")


class Courier:
    def __init__(self, buffers: Buffers, stream: Any, gap: str | None) -> None:
        """`gap` names the time between one token's end and the next one's first stamp; None if unstamped."""
        self._log, self._vocab, self._stream, self._gap = buffers.log, len(buffers.logits), stream, gap
        self._mirror = pinned(self._log.shape, np.int64)
        self._events = [cp.cuda.Event(block=True, disable_timing=True) for _ in range(_QUEUED_PARCELS)]
        self._last_event = cp.cuda.Event(disable_timing=True)  # is waited for by spinning, which wakes sooner
        self._token_ns = _PARCEL_NS

    def _fetch(self, row: int, count: int) -> None:
        pitch = self._log.strides[0]
        addresses = self._mirror.ctypes.data + row * pitch, self._log.data.ptr + row * pitch
        call("cuMemcpyDtoHAsync_v2", *addresses, count * pitch, self._stream.ptr)

    def deliver(self, total: int, queue: Callable[[int], None], unit: int) -> Generator[Batch, None, None]:
        """Yield `total` tokens. `queue(n)` queues the next n, and does best on multiples of `unit`."""
        parcels: deque[tuple[int, int, Any]] = deque()  # first step, count, event
        queued = delivered = sent = 0
        ended_ns = None
        try:
            while delivered < total:
                while queued < total and len(parcels) < _QUEUED_PARCELS:
                    if len(parcels) >= 2 and (queued - delivered) * self._token_ns > _QUEUED_NS:
                        break
                    count = min(max(1, _PARCEL_NS // self._token_ns), _PARCEL_TOKENS)
                    count = min(count - count % unit or count, total - queued, LOG_ROWS - queued % LOG_ROWS)
                    queue(count)
                    if queued == 0:
                        self._fetch(LOG_ROWS, 1)
                    self._fetch(queued % LOG_ROWS, count)
                    event = (
                        self._last_event if queued + count == total else self._events[sent % _QUEUED_PARCELS]
                    )
                    call("cuEventRecord", event.ptr, self._stream.ptr)
                    parcels.append((queued, count, event))
                    queued, sent = queued + count, sent + 1
                first, count, event = parcels.popleft()
                event.synchronize()
                rows = self._mirror[first % LOG_ROWS :][:count]
                batch = self._unpack(rows, ended_ns or self._mirror[LOG_ROWS, 0])
                ended_ns, delivered = int(rows[-1, -2]), delivered + count
                self._token_ns = max(1, int(batch.elapsed_ns.min()))
                yield batch
        finally:
            if parcels and not driver.poisoned():
                self._stream.synchronize()

    def _unpack(self, rows: np.ndarray, began_ns: int) -> Batch:
        """Each row has a token's stamps, its end time, and then its id and probability in one word."""
        made = rows[:, -1].copy()
        tokens, probabilities = made.view(np.int32)[::2], made.view(np.float32)[1::2]
        if tokens.max() >= self._vocab:
            raise RuntimeError(
                "a wait inside the kernel ran out of time; another program may be holding the GPU"
            )
        ends = rows[:, -2]
        elapsed_ns = ends - np.concatenate([[began_ns], ends[:-1]])
        if self._gap is None:
            return Batch(tokens, probabilities, elapsed_ns, {})
        spans = (rows[:, 1:-1] - rows[:, :-2]).sum(axis=0)
        by_stage = spans[:-2].reshape(-1, STAGES_A_LAYER).sum(axis=0).tolist()
        kernel_ns = dict(zip(_LAYER_KERNELS, by_stage, strict=True))
        kernel_ns |= {"norm+logits": int(spans[-2]), "sample+embed": int(spans[-1])}
        kernel_ns[self._gap] = int(elapsed_ns.sum() - spans.sum())
        return Batch(tokens, probabilities, elapsed_ns, kernel_ns)
