"""A tensor as a file holds it, and the `Tensor`s that read one lazily."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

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

    def row_bytes(self, rows: int, start: int, stop: int) -> Bytes:
        """Of its `rows` rows, those from `start` to `stop`: (rows, bytes a row)."""
        count, size = min(stop, rows) - start, self.nbytes // rows
        return self.file.read(self.offset + start * size, count * size).reshape(count, size)


def shapes_of(tensors: Mapping[str, StoredTensor]) -> dict[str, tuple[int, ...]]:
    return {name: stored.shape for name, stored in tensors.items()}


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
