"""Keeps chunks of decode steps queued on the GPU, and brings the finished tokens back to the host."""

import ctypes
from collections import defaultdict, deque
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

import cupy as cp
import numpy as np

from ....core.backend.protocols import TokenChunk
from ....core.backend.traces import COPY_OUT, SYNCHRONISE
from ....core.model.config import Config
from ..runtime import driver
from ..runtime.calls import CallLog
from ..runtime.launch import call, pinned
from .buffers import Buffers, choice_words
from .header import LOG_ROWS
from .stamper import Stamper, slots_of

WAIT_RAN_OUT = "a wait inside the kernel ran out of time; another program may be holding the GPU"

_CHUNK_NS, _CHUNK_TOKENS = 6_000_000, 128
# Enough to outlast a frame of the window, and little enough that a pause is not noticed to lag.
_QUEUED_NS, _MOST_IN_FLIGHT = 15_000_000, LOG_ROWS // _CHUNK_TOKENS - 1


def _between_ns(first: Any, second: Any) -> int:
    milliseconds = ctypes.c_float()
    call("cuEventElapsedTime", ctypes.byref(milliseconds), first.ptr, second.ptr)
    return round(1e6 * milliseconds.value)


class DecodePipeline:
    def __init__(self, buffers: Buffers, stream: Any, config: Config, gap: str | None) -> None:
        """`gap` names the time between one token's end and the next one's first stamp; None if unstamped."""
        self._log, self._vocab, self._stream, self._gap = buffers.log, len(buffers.logits), stream, gap
        self._mirror = pinned(self._log.shape, np.int64)
        self._events = [cp.cuda.Event(block=True, disable_timing=True) for _ in range(_MOST_IN_FLIGHT)]
        self._last_event = cp.cuda.Event(disable_timing=True)  # is waited for by spinning, which wakes sooner
        self._copy_marks = [(cp.cuda.Event(), cp.cuda.Event()) for _ in range(_MOST_IN_FLIGHT)]
        self._slots = slots_of(config, gap) if gap else []
        self._columns: dict[str, list[int]] = defaultdict(list)  # of the log's spans, by kernel
        for column, (_, name, _) in enumerate(self._slots[1:]):
            self._columns[name].append(column)
        self._token_ns, self._choice_words = _CHUNK_NS, choice_words(config)
        self._used = [experts.used for experts in config.expert_layers.values()]

    def _fetch(self, row: int, count: int) -> None:
        pitch = self._log.strides[0]
        addresses = self._mirror.ctypes.data + row * pitch, self._log.data.ptr + row * pitch
        call("cuMemcpyDtoHAsync_v2", *addresses, count * pitch, self._stream.ptr)

    def _send_back(self, first: int, count: int, marks: tuple[Any, Any] | None) -> int:
        """Queue the copy of some tokens' rows, between `marks` if there are any. Gives how many copies."""
        if marks:
            call("cuEventRecord", marks[0].ptr, self._stream.ptr)
        if first == 0:
            self._fetch(LOG_ROWS, 1)
        self._fetch(first % LOG_ROWS, count)
        if marks:
            call("cuEventRecord", marks[1].ptr, self._stream.ptr)
        return 1 + (first == 0)

    def deliver(
        self, total: int, queue: Callable[[int], None], unit: int, calls: CallLog, stamping: bool
    ) -> Generator[TokenChunk, None, None]:
        """Yield `total` tokens. `queue(n)` queues the next n, and does best on multiples of `unit`."""
        in_flight: deque[tuple[int, int, Any, Any]] = deque()  # first step, count, event, the copy's marks
        stamper = Stamper(self._slots, calls) if stamping and self._slots else None
        queued = delivered = sent = 0
        ended_ns = None
        try:
            while delivered < total:
                while queued < total and len(in_flight) < _MOST_IN_FLIGHT:
                    if len(in_flight) >= 2 and (queued - delivered) * self._token_ns > _QUEUED_NS:
                        break
                    count = min(max(1, _CHUNK_NS // self._token_ns), _CHUNK_TOKENS)
                    count = min(count - count % unit or count, total - queued, LOG_ROWS - queued % LOG_ROWS)
                    queue(count)
                    marks = self._copy_marks[sent % _MOST_IN_FLIGHT] if stamper else None
                    calls.lap(COPY_OUT, self._send_back(queued, count, marks))
                    event = (
                        self._last_event if queued + count == total else self._events[sent % _MOST_IN_FLIGHT]
                    )
                    call("cuEventRecord", event.ptr, self._stream.ptr)
                    in_flight.append((queued, count, event, marks))
                    queued, sent = queued + count, sent + 1
                first, count, event, marks = in_flight.popleft()
                calls.begin()
                event.synchronize()
                calls.lap(SYNCHRONISE)
                logged = self._mirror[first % LOG_ROWS :][:count]
                rows = logged[:, self._choice_words :]
                began_ns = ended_ns or int(self._mirror[LOG_ROWS, 0])
                chunk = self._unpack(rows, began_ns)
                if self._used:
                    experts = logged[:, : self._choice_words].copy().view(np.int16)[:, : sum(self._used)]
                    chunk = replace(chunk, experts=experts.reshape(count, len(self._used), -1))
                if stamper:
                    chunk = replace(chunk, stamps=stamper.stamps(rows[:, :-1], began_ns, _between_ns(*marks)))
                ended_ns, delivered = int(rows[-1, -2]), delivered + count
                self._token_ns = max(1, int(chunk.elapsed_ns.min()))
                yield chunk
        finally:
            if in_flight and not driver.poisoned():
                self._stream.synchronize()

    def _unpack(self, rows: np.ndarray, began_ns: int) -> TokenChunk:
        """Each row has a token's stamps, its end time, and then its id and probability in one word."""
        made = rows[:, -1].copy()
        tokens, probabilities = made.view(np.int32)[::2], made.view(np.float32)[1::2]
        if tokens.max() >= self._vocab:
            raise RuntimeError(WAIT_RAN_OUT)
        ends = rows[:, -2]
        elapsed_ns = ends.copy()
        elapsed_ns[1:] -= ends[:-1]
        elapsed_ns[0] -= began_ns
        if self._gap is None:
            return TokenChunk(tokens, probabilities, elapsed_ns, {})
        sums = rows.sum(axis=0)  # These overflow, but their differences are exact.
        spans = (sums[1:-1] - sums[:-2]).tolist()
        kernel_ns = {name: sum(map(spans.__getitem__, columns)) for name, columns in self._columns.items()}
        kernel_ns[self._gap] = int(ends[-1]) - began_ns - sum(spans)
        return TokenChunk(tokens, probabilities, elapsed_ns, kernel_ns)
