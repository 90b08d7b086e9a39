"""A model's weights on the GPU, shared by the two fused backends."""

import weakref

import cupy as cp
import numpy as np

from ....core.model.quant import BLOCK, Floats, round_up
from ....core.model.tensors import Tensor
from ....core.model.weights import Weights
from ....core.system.progress import Progress
from ...loading import LoadProgress
from .layout import Layout, Part
from .packing import pack

_shared: "weakref.WeakValueDictionary[tuple[Weights, int], Uploaded]" = weakref.WeakValueDictionary()


def _vectors(weights: Weights) -> Floats:
    """model.cuh's `Vectors`, for each layer and then for the final norm."""
    config = weights.config
    sizes = (
        config.dim,
        config.dim,
        config.q_dim + 2 * config.kv_dim,
        config.dim,
        config.head_size,
        config.head_size,
    )
    starts = np.cumsum([0, *(round_up(size, BLOCK) for size in sizes)])
    table = np.zeros((config.layers + 1, starts[-1]), np.float32)
    for row, layer in zip(table, weights.layers, strict=False):
        head_norms = () if layer.qk_norm is None else layer.qk_norm
        vectors = layer.attention_norm, layer.ffn_norm, layer.qkv_bias, layer.out_bias, *head_norms
        for start, vector in zip(starts, vectors, strict=False):
            if vector is not None:
                row[start : start + len(vector)] = vector
    table[-1, : config.dim] = weights.final_norm
    return table


class Uploaded:
    def __init__(self, weights: Weights, progress: Progress) -> None:
        self.layout = layout = Layout(weights)
        self._device = cp.cuda.Device().id
        self.memory = cp.zeros(layout.nbytes, np.uint8)
        self.vectors = cp.asarray(_vectors(weights))
        meter = LoadProgress(weights, progress)
        for part in dict.fromkeys([*layout.multiplied(), layout.embedding]):
            meter.begin(*part.tensors)
            first_row = 0
            for tensor in part.tensors:
                interleaved = part.stage == "gate_up"
                self._send(
                    tensor,
                    self.address(part) + first_row * part.row_bytes,
                    part.row_bytes * (1 + interleaved),
                )
                first_row += 1 if interleaved else tensor.rows
        cp.cuda.Stream.null.synchronize()

    def address(self, part: Part) -> int:
        return self.memory.data.ptr + part.offset

    def _send(self, tensor: Tensor, address: int, pitch: int) -> None:
        runtime = cp.cuda.runtime

        def send_rows(start: int, stop: int) -> None:
            rows = pack(tensor.read(start, stop))
            count, width = rows.shape
            runtime.setDevice(self._device)
            target = address + start * pitch
            runtime.memcpy2D(target, pitch, rows.ctypes.data, width, width, count, runtime.memcpyHostToDevice)

        tensor.in_chunks(send_rows)


def upload(weights: Weights, progress: Progress) -> Uploaded:
    """`weights` on the current GPU: the copy that is there already, if another backend holds one."""
    key = weights, cp.cuda.Device().id
    uploaded = _shared.get(key) or Uploaded(weights, progress)
    _shared[key] = uploaded
    return uploaded
