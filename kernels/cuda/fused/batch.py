"""Tells the kernels of a prompt or a multi-token step what their rows are."""

import functools
from typing import Any, NamedTuple

import cupy as cp
import numpy as np
from numpy.typing import NDArray

from ....core.backend.protocols import Rows
from ..runtime.launch import call
from .sequence import PREFILL_TOKENS
from .structs import BATCH, BATCH_ROW


class Runs(NamedTuple):
    """A run is the neighbouring rows of one sequence. Each array but the last has a value for each row."""

    first: NDArray[np.intp]
    end: NDArray[np.intp]
    earlier: NDArray[np.intp]  # rows of its run
    counts: NDArray[np.intp]  # of each sequence's rows
    longest: int


@functools.lru_cache(128)
def _runs_of(numbers: bytes) -> Runs:
    sequences = np.frombuffer(numbers, np.int32)
    starts = np.flatnonzero(np.diff(sequences, prepend=-1))
    lengths = np.diff(starts, append=len(sequences))
    first, end = starts.repeat(lengths), (starts + lengths).repeat(lengths)
    return Runs(first, end, np.arange(len(sequences)) - first, np.bincount(sequences), int(lengths.max()))


class Batch:
    """Rows past the last that was sent keep what they had, so a kernel's spare rows are always valid ones."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._bytes = np.zeros(BATCH.nbytes + PREFILL_TOKENS * BATCH_ROW.nbytes, np.uint8)
        self._header = self._bytes[: BATCH.dtype.itemsize].view(BATCH.dtype)
        rows = self._bytes[BATCH.nbytes :].view(BATCH_ROW.dtype)
        self._columns = [rows[name] for name in BATCH_ROW.fields]
        self.on_gpu = cp.zeros(len(self._bytes), np.uint8)

    def send(self, rows: Rows, lengths: NDArray[np.intp]) -> Runs:
        """Each sequence's rows go at its length. The driver has taken a copy by the time this returns."""
        count, runs = len(rows.tokens), _runs_of(rows.sequences.astype(np.int32, copy=False).tobytes())
        self._header[0] = count, rows.temperature, rows.top_p
        positions = lengths[rows.sequences] + runs.earlier
        values = rows.tokens, rows.sequences, positions, runs.first, runs.end, rows.draws
        for column, own in zip(self._columns, values, strict=True):
            column[:count] = own
        nbytes = BATCH.nbytes + count * BATCH_ROW.nbytes
        call("cuMemcpyHtoDAsync_v2", self.on_gpu.data.ptr, self._bytes.ctypes.data, nbytes, self._stream.ptr)
        return runs

    def take_tokens(self, address: int, pitch: int, count: int) -> None:
        """Replace the tokens that were sent with some that are on the GPU, `pitch` bytes apart."""
        runtime, first = cp.cuda.runtime, self.on_gpu.data.ptr + BATCH.nbytes + BATCH_ROW.offset("token")
        ends = first, BATCH_ROW.nbytes, address, pitch
        runtime.memcpy2DAsync(*ends, 4, count, runtime.memcpyDeviceToDevice, self._stream.ptr)
