"""Weight matrices that are read a few rows at a time, so that no model is ever in memory twice."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..system.cores import usable_cores
from .quant import FLOAT_TYPES, Codes, Floats, encoded_bytes, quantise, round_up

Rows = NDArray[Any] | Codes
"""An array of f32, f16 or bf16 when the encoding is one of those, else `Codes`."""

# NumPy hands the GIL over at every call, so many threads need large chunks, and more than this do not help.
_MOST_THREADS, _CHUNK_WEIGHTS_A_THREAD = 8, 1 << 18


class Nibbles(NamedTuple):
    """Rows of q4_0, iq4_nl or mxfp4, still packed as in a GGUF. The arrays need not be contiguous."""

    packed: NDArray[np.uint8]  # (rows, blocks, 16): byte i has column i in its low half, and i + 16 above it
    scales: NDArray[np.float16]  # (rows, blocks)


class Tensor(ABC):
    """A matrix (rows, columns) that maps an input of `columns` to an output of `rows`."""

    def __init__(self, rows: int, columns: int, encoding: str) -> None:
        self.rows, self.columns, self.encoding = rows, columns, encoding
        self._expanded: weakref.ref[Floats] | None = None

    @abstractmethod
    def read(self, start: int, stop: int) -> Rows:
        """Rows `start` to `stop`, in `self.encoding`. Safe to call from several threads."""

    def nibbles(self, start: int, stop: int) -> Nibbles | None:
        """The same rows without unpacking them, which is much faster; None unless a file holds them so."""
        return None

    @property
    def nbytes(self) -> int:
        """The size in `self.encoding`."""
        return encoded_bytes(self.encoding, self.rows, self.columns)

    def floats(self, start: int = 0, stop: int | None = None) -> Floats:
        """Rows `start` to `stop` as f32."""
        rows = self.read(start, self.rows if stop is None else stop)
        if isinstance(rows, Codes):
            return rows.floats()[:, : self.columns]
        return rows.astype(np.float32, copy=False)

    def __getitem__(self, rows: Sequence[int] | slice) -> Any:
        """A slice gives a tensor, and a list of rows gives their f32 values."""
        if isinstance(rows, slice):
            return RowSlice(self, *rows.indices(self.rows)[:2])
        return np.concatenate([self.floats(row, row + 1) for row in rows])

    def in_chunks(self, work: Callable[[int, int], object], multiple: int = 1) -> None:
        """Call `work(start, stop)` over all rows, on threads. Each start is a multiple of `multiple`."""
        threads = min(usable_cores(), _MOST_THREADS)
        step = round_up(max(1, threads * _CHUNK_WEIGHTS_A_THREAD // self.columns), multiple)
        starts = range(0, self.rows, step)
        if len(starts) == 1:
            work(0, self.rows)
            return
        with ThreadPoolExecutor(min(threads, len(starts)), "repack") as pool:
            list(pool.map(lambda start: work(start, min(start + step, self.rows)), starts))

    def expanded(self) -> Floats:
        """The whole matrix as contiguous f32. All who hold it at one time share one copy."""
        if self._expanded and (shared := self._expanded()) is not None:
            return shared
        whole = np.empty((self.rows, self.columns), np.float32)
        self.in_chunks(lambda start, stop: np.copyto(whole[start:stop], self.floats(start, stop)))
        self._expanded = weakref.ref(whole)
        return whole

    def converted(self, encoding: str) -> "Tensor":
        """These weights rounded to f32, f16, bf16, q8_0 or q4_0."""
        return self if encoding == self.encoding else Converted(self, encoding)


class Plain(Tensor):
    """An array of f32, f16 or bf16 that is already in memory."""

    def __init__(self, array: NDArray[Any]) -> None:
        encoding = next(name for name, kind in FLOAT_TYPES.items() if kind == array.dtype)
        super().__init__(array.shape[0], array.shape[1], encoding)
        self._array = array

    def read(self, start: int, stop: int) -> Rows:
        return self._array[start:stop]


class RowSlice(Tensor):
    """Some consecutive rows of another tensor."""

    def __init__(self, source: Tensor, start: int, stop: int) -> None:
        super().__init__(stop - start, source.columns, source.encoding)
        self._source, self._start = source, start

    def read(self, start: int, stop: int) -> Rows:
        return self._source.read(self._start + start, self._start + min(stop, self.rows))

    def nibbles(self, start: int, stop: int) -> Nibbles | None:
        return self._source.nibbles(self._start + start, self._start + min(stop, self.rows))


class Converted(Tensor):
    """Another tensor, rounded as it is read."""

    def __init__(self, source: Tensor, encoding: str) -> None:
        super().__init__(source.rows, source.columns, encoding)
        self._source = source

    def read(self, start: int, stop: int) -> Rows:
        rows = self._source.floats(start, stop)
        if self.encoding in FLOAT_TYPES:
            return rows.astype(FLOAT_TYPES[self.encoding], copy=False)
        return quantise(rows, self.encoding)
