"""A model's matrices repacked into strips, one after another in the order in which a token reads them."""

import threading
import weakref
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ....core.model.op_types import ExpertGemv
from ....core.model.ops import gemvs
from ....core.model.tensors import Tensor
from ....core.model.weights import Weights
from ....core.system.progress import Progress
from ...loading import with_progress
from ..codegen.memory import allocate
from ..codegen.strips import STRIP, strip_bytes, strip_count, write_nibbles, write_strips


@dataclass(frozen=True, eq=False)
class Strips:
    encoding: str
    columns: int
    count: int  # of strips, or of each expert's
    data: NDArray[np.uint8]  # (strips, strip bytes); other strips may lie between them


class PackedModel:
    def __init__(self, weights: Weights, progress: Progress) -> None:
        self.weights = weights  # held so that its id, by which this is shared, stays its own
        self._experts = {
            id(tensor): op.spec.count
            for op in gemvs(weights.config)
            if isinstance(op, ExpertGemv)
            for tensor in weights.matrices_of(op)
        }
        self._memory, self._used = allocate(sum(map(self._size, weights.matrices()))), 0
        self.streamed = self._memory[: weights.sum_a_token(self._size)]  # as many bytes as a token reads
        self._places: dict[int, NDArray[np.uint8]] = {}
        for op in gemvs(weights.config):
            tensors = weights.matrices_of(op)
            for together in [tensors] if op.glu else zip(tensors):
                self._place(*together)
        for table in weights.looked_up():
            self._place(table)
        pack = with_progress(weights, progress, self._pack)
        packed = {id(tensor): pack(tensor) for tensor in weights.matrices()}
        self.network = weights.map(
            lambda tensor: packed[id(tensor)], lambda vector: np.array(vector, np.float32, order="C")
        )

    def _strip_count(self, tensor: Tensor) -> int:
        """Each expert starts a new strip."""
        experts = self._experts.get(id(tensor), 1)
        return experts * strip_count(tensor.rows // experts)

    def _size(self, tensor: Tensor) -> int:
        return self._strip_count(tensor) * strip_bytes(tensor.encoding, tensor.columns)

    def _place(self, *tensors: Tensor) -> None:
        """Their strips alternate: gate's and up's are read in turn, and one stream is faster than two."""
        strips = self._memory[self._used :][: sum(map(self._size, tensors))]
        self._used += strips.size
        strips = strips.reshape(self._strip_count(tensors[0]), -1)
        for tensor in tensors:
            width = strip_bytes(tensor.encoding, tensor.columns)
            self._places[id(tensor)], strips = strips[:, :width], strips[:, width:]

    def _pack(self, tensor: Tensor) -> Strips:
        data, experts = self._places[id(tensor)], self._experts.get(id(tensor), 1)
        rows = tensor.rows // experts
        if rows % STRIP:
            for expert, own in enumerate(np.split(data, experts)):
                _write(tensor[expert * rows : (expert + 1) * rows], own)
        else:
            _write(tensor, data)
        return Strips(tensor.encoding, tensor.columns, strip_count(rows), data)


def _write(tensor: Tensor, data: NDArray[np.uint8]) -> None:
    def write_rows(start: int, stop: int) -> None:
        strips = data[start // STRIP : strip_count(stop)]
        if nibbles := tensor.nibbles(start, stop):
            write_nibbles(nibbles, strips)
        else:
            write_strips(tensor.read(start, stop), strips)

    tensor.in_chunks(write_rows, STRIP)


_in_use: weakref.WeakValueDictionary[int, PackedModel] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def packed(weights: Weights, progress: Progress) -> PackedModel:
    """`weights` packed, or the copy that another backend already holds."""
    with _lock:
        model = _in_use.get(id(weights)) or PackedModel(weights, progress)
        _in_use[id(weights)] = model
        return model
