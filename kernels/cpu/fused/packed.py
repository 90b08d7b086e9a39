"""A model's matrices repacked into strips, one after another in the order in which a token reads them."""

import threading
import weakref
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ....core.model.ops import gemvs
from ....core.model.tensors import Tensor
from ....core.model.weights import Weights
from ....core.system.progress import Progress
from ...loading import with_progress
from ..codegen.memory import allocate
from ..codegen.strips import STRIP, strip_bytes, strip_count, write_strips


@dataclass(frozen=True, eq=False)
class Strips:
    encoding: str
    columns: int
    data: NDArray[np.uint8]  # (strips, strip bytes); other strips may lie between them


class PackedModel:
    def __init__(self, weights: Weights, progress: Progress) -> None:
        self.weights = weights  # held so that its id, by which this is shared, stays its own
        self._memory, self._used = allocate(sum(map(_size, weights.matrices()))), 0
        self.streamed = self._memory[
            : sum(map(_size, weights.multiplied()))
        ]  # an untied embedding comes last
        self._places: dict[int, NDArray[np.uint8]] = {}
        for op in gemvs(weights.config):
            tensors = weights.matrices_of(op)
            for together in [tensors] if op.glu else zip(tensors):
                self._place(*together)
        if not weights.tied:
            self._place(weights.embedding)
        pack = with_progress(weights, progress, self._pack)
        packed = {id(tensor): pack(tensor) for tensor in weights.matrices()}
        self.network = weights.map(
            lambda tensor: packed[id(tensor)], lambda vector: np.array(vector, np.float32, order="C")
        )

    def _place(self, *tensors: Tensor) -> None:
        """Their strips alternate: gate's and up's are read in turn, and one stream is faster than two."""
        strips = self._memory[self._used :][: sum(map(_size, tensors))]
        self._used += strips.size
        strips = strips.reshape(strip_count(tensors[0].rows), -1)
        for tensor in tensors:
            width = strip_bytes(tensor.encoding, tensor.columns)
            self._places[id(tensor)], strips = strips[:, :width], strips[:, width:]

    def _pack(self, tensor: Tensor) -> Strips:
        data = self._places[id(tensor)]
        tensor.in_chunks(
            lambda start, stop: write_strips(
                tensor.read(start, stop), data[start // STRIP : strip_count(stop)]
            ),
            STRIP,
        )
        return Strips(tensor.encoding, tensor.columns, data)


def _size(tensor: Tensor) -> int:
    return strip_count(tensor.rows) * strip_bytes(tensor.encoding, tensor.columns)


_in_use: weakref.WeakValueDictionary[int, PackedModel] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def packed(weights: Weights, progress: Progress) -> PackedModel:
    """`weights` packed, or the copy that another backend already holds."""
    with _lock:
        model = _in_use.get(id(weights)) or PackedModel(weights, progress)
        _in_use[id(weights)] = model
        return model
