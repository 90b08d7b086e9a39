"""Tensors that rearrange others as they are read. Quantised rows stay quantised."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .quant import Codes, Floats
from .tensors import Nibbles, Rows, Tensor


class Picked(Tensor):
    """Of every `period` rows of another tensor, those whose places are in `order`."""

    def __init__(self, source: Tensor, period: int, order: Sequence[int]) -> None:
        super().__init__(source.rows // period * len(order), source.columns, source.encoding)
        self._source, self._period, self._order = source, period, np.array(order)

    def _span(self, start: int, stop: int) -> tuple[int, int, NDArray[np.intp]]:
        """The rows of the source to read, and which of those are wanted."""
        group, place = np.divmod(np.arange(start, min(stop, self.rows)), len(self._order))
        rows = group * self._period + self._order[place]
        return int(rows.min()), int(rows.max()) + 1, rows - rows.min()

    def read(self, start: int, stop: int) -> Rows:
        first, last, wanted = self._span(start, stop)
        return self._source.read(first, last)[wanted]

    def nibbles(self, start: int, stop: int) -> Nibbles | None:
        first, last, wanted = self._span(start, stop)
        if found := self._source.nibbles(first, last):
            return Nibbles(found.packed[wanted], found.scales[wanted])
        return None


class Stacked(Tensor):
    """Tensors of one shape, each below the last."""

    def __init__(self, parts: Sequence[Tensor]) -> None:
        if len({part.encoding for part in parts}) > 1:
            parts = [part.converted("f32") for part in parts]
        super().__init__(len(parts) * parts[0].rows, parts[0].columns, parts[0].encoding)
        self._parts = parts

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[Tensor, int, int]]:
        each, stop = self._parts[0].rows, min(stop, self.rows)
        for first in range(start - start % each, stop, each):
            yield self._parts[first // each], max(start - first, 0), min(stop - first, each)

    def read(self, start: int, stop: int) -> Rows:
        pieces: list[Any] = [part.read(first, last) for part, first, last in self._pieces(start, stop)]
        if not isinstance(pieces[0], Codes):
            return _joined(pieces)
        minimums = None if pieces[0].minimums is None else _joined([one.minimums for one in pieces])
        codes, scales = _joined([one.codes for one in pieces]), _joined([one.scales for one in pieces])
        return Codes(self.encoding, codes, scales, minimums)

    def nibbles(self, start: int, stop: int) -> Nibbles | None:
        pieces = [part.nibbles(first, last) for part, first, last in self._pieces(start, stop)]
        found = [piece for piece in pieces if piece]
        return Nibbles(*map(_joined, zip(*found, strict=True))) if all(pieces) else None


def _joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


class Transposed(Tensor):
    """Another tensor, of f32, f16 or bf16, whose columns are these rows."""

    def __init__(self, source: Tensor) -> None:
        super().__init__(source.columns, source.rows, source.encoding)
        self._source = source

    def read(self, start: int, stop: int) -> Rows:
        return np.ascontiguousarray(_whole(weakref.ref(self._source))[:, start:stop].T)


@functools.lru_cache(2)
def _whole(source: "weakref.ref[Tensor]") -> Any:
    """Every chunk of a transpose needs all of its source. A weak key lets the source's file be closed."""
    tensor = source()
    assert tensor
    return tensor.read(0, tensor.rows)


class Computed(Tensor):
    """A function of all of a small tensor's values, in rows of `columns`."""

    def __init__(self, source: Tensor, columns: int, function: Callable[[Floats], Any] = np.asarray) -> None:
        super().__init__(source.rows * source.columns // columns, columns, "f32")
        self._source, self._function = source, function

    def read(self, start: int, stop: int) -> Rows:
        with np.errstate(over="ignore"):  # Infinite weights are refused later, by name.
            return self._function(self._source.floats()).reshape(self.rows, self.columns)[start:stop]
