"""A tensor as a file holds it, and the `Tensor`s that read one lazily."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..model.quant import FLOAT_TYPES
from ..model.tensors import Rows, Tensor
from ..model.views import Picked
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

    def row_bytes(self, rows: int, start: int, stop: int) -> Bytes:
        """Of its `rows` rows, those from `start` to `stop`: (rows, bytes a row)."""
        count, size = min(stop, rows) - start, self.nbytes // rows
        return self.file.read(self.offset + start * size, count * size).reshape(count, size)


class FileTensor(Tensor):
    """Rows of equal length in a file. `decode` turns their bytes (rows, bytes a row) into `encoding`."""

    def __init__(self, stored: StoredTensor, encoding: str, decode: Callable[[Bytes], Rows]) -> None:
        columns = stored.shape[-1] if stored.shape else 1
        super().__init__(stored.count // columns, columns, encoding)
        self._stored, self._decode = stored, decode

    def read(self, start: int, stop: int) -> Rows:
        return self._decode(self._stored.row_bytes(self.rows, start, stop))


def float_tensor(stored: StoredTensor) -> Tensor:
    encoding = stored.kind.lower()
    return FileTensor(stored, encoding, lambda data: data.view(FLOAT_TYPES[encoding]))


def half_split_rows(rows: np.ndarray, head_size: int) -> np.ndarray:
    """Map row numbers in RoPE's interleaved order to those in its half-split order."""
    within = rows % head_size
    return rows - within + within // 2 + within % 2 * (head_size // 2)


def InterleavedRope(source: Tensor, head_size: int) -> Tensor:
    return Picked(source, head_size, half_split_rows(np.arange(head_size), head_size).tolist())
