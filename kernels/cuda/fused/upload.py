"""A model's weights on the GPU, shared by the two fused backends."""

import ctypes
import weakref

import cupy as cp
import numpy as np

from ....core.model.op_types import Op
from ....core.model.ops import ops
from ....core.model.quant import BLOCK, Floats
from ....core.model.tensors import Tensor
from ....core.model.weights import Weights
from ....core.system.progress import Progress
from ...loading import LoadProgress
from .layout import Layout, Part
from .packing import pack, row_bytes

_PACKED_CHUNK_WEIGHTS = 1 << 23
_shared: "weakref.WeakValueDictionary[tuple[Weights, int], Uploaded]" = weakref.WeakValueDictionary()


def _vectors(layout: Layout) -> Floats:
    """The table of norms and biases."""
    weights = layout.weights
    table = np.zeros((len(weights.layers) + 1, layout.vector_floats), np.float32)
    for op in ops(weights.config):
        for name, vector in weights.vectors_of(op).items():
            rows = np.atleast_2d(vector)
            padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % BLOCK))).reshape(-1)
            table[op.layer, layout.vector_offset(op.layer, name) :][: len(padded)] = padded
    return table


class Uploaded:
    def __init__(self, weights: Weights, progress: Progress) -> None:
        self.layout = layout = Layout(weights)
        self._device = cp.cuda.Device().id
        self.memory = cp.zeros(layout.nbytes, np.uint8)
        self.vectors = cp.asarray(_vectors(layout))
        meter = LoadProgress(weights, progress)
        for part in layout.multiplied():
            meter.begin(*part.tensors)
            first_row, interleaved = 0, bool(part.op.glu)
            for tensor in part.tensors:
                self._send(
                    tensor,
                    self.address(part) + first_row * part.row_bytes,
                    part.row_bytes * (1 + interleaved),
                )
                first_row += 1 if interleaved else tensor.rows
        for table in weights.looked_up():
            meter.begin(table)
            self._send(table, self.table_address(table), row_bytes(table.encoding, table.columns))
        cp.cuda.Stream.null.synchronize()

    def address(self, part: Part) -> int:
        return self.memory.data.ptr + part.offset

    def table_address(self, table: Tensor) -> int:
        return self.memory.data.ptr + self.layout.table_offsets[table]

    def vector_address(self, op: Op, name: str | None) -> ctypes.c_uint64:
        """Of the op's norm or its bias, as a kernel takes it. It is null if the op has none."""
        floats = op.layer * self.layout.vector_floats + self.layout.vector_offset(op.layer, name)
        return ctypes.c_uint64(self.vectors.data.ptr + 4 * floats if name else 0)

    def _send(self, tensor: Tensor, address: int, pitch: int) -> None:
        runtime = cp.cuda.runtime

        def send_rows(start: int, stop: int) -> None:
            rows = pack(tensor.nibbles(start, stop) or tensor.read(start, stop))
            count, width = rows.shape
            runtime.setDevice(self._device)
            target = address + start * pitch
            runtime.memcpy2D(target, pitch, rows.ctypes.data, width, width, count, runtime.memcpyHostToDevice)

        # Rows that stay packed take little work, so in small chunks the calls would cost more.
        stays_packed = tensor.nibbles(0, 1) is not None
        tensor.in_chunks(send_rows, -(-_PACKED_CHUNK_WEIGHTS // tensor.columns) if stays_packed else 1)


def upload(weights: Weights, progress: Progress) -> Uploaded:
    """`weights` on the current GPU: the copy that is there already, if another backend holds one."""
    key = weights, cp.cuda.Device().id
    uploaded = _shared.get(key) or Uploaded(weights, progress)
    _shared[key] = uploaded
    return uploaded
