"""A tensor as a file holds it, and the `Tensor`s that read one lazily."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..model.quant import FLOAT_TYPES
from ..model.tensors import Rows, Tensor
from .files import Bytes, File

MAX_TENSORS = 50_000


@dataclass(frozen=True)
class StoredTensor:
    file: File
    offset: int
    nbytes: int
    shape: tuple[int, ...]  # outermost first
    kind: str  # the file's name for the type
    reader: "Callable[[StoredTensor], Tensor] | None"  # None for a type that cannot be run

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def tensor(self) -> Tensor:
        """A vector comes as a matrix of one row."""
        assert self.reader
        return self.reader(self)


class FileTensor(Tensor):
    """Rows of equal length in a file. `decode` turns their bytes (rows, bytes a row) into `encoding`."""

    def __init__(self, stored: StoredTensor, encoding: str, decode: Callable[[Bytes], Rows]) -> None:
        super().__init__(stored.count // stored.shape[-1], stored.shape[-1], encoding)
        self._stored, self._decode = stored, decode

    def read(self, start: int, stop: int) -> Rows:
        stored, count = self._stored, min(stop, self.rows) - start
        row_bytes = stored.nbytes // self.rows
        data = stored.file.read(stored.offset + start * row_bytes, count * row_bytes)
        return self._decode(data.reshape(count, row_bytes))


def float_tensor(stored: StoredTensor) -> Tensor:
    encoding = stored.kind.lower()
    return FileTensor(stored, encoding, lambda data: data.view(FLOAT_TYPES[encoding]))


def half_split_rows(rows: np.ndarray, head_size: int) -> np.ndarray:
    """Map row numbers in RoPE's interleaved order to those in its half-split order."""
    within = rows % head_size
    return rows - within + within // 2 + within % 2 * (head_size // 2)


class InterleavedRope(Tensor):
    """A query or key matrix whose RoPE pairs are half a head apart, reordered to be adjacent."""

    def __init__(self, source: Tensor, head_size: int) -> None:
        super().__init__(source.rows, source.columns, source.encoding)
        self._source, self._head_size = source, head_size

    def read(self, start: int, stop: int) -> Rows:
        size, stop = self._head_size, min(stop, self.rows)
        first = start - start % size
        whole_heads = self._source.read(first, stop + -stop % size)
        return whole_heads[half_split_rows(np.arange(start, stop), size) - first]
