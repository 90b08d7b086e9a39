"""Reads a prompt many tokens at a time, so that each weight is fetched once and used on the tensor cores."""

import ctypes
import os
from collections.abc import Sequence
from typing import Any

import cupy as cp
import numpy as np

from ....core.model.quant import BLOCK, round_up
from ..runtime.launch import Program
from .buffers import Buffers
from .header import shape_header
from .layout import Part
from .packing import chunk_columns
from .tuning import Tuning
from .upload import Uploaded

cublas: Any = cp.cuda.cublas

MOST_TOKENS = 512
_TOKENS_A_BLOCK = 4 * Tuning.threads // 32  # in attend_rows
_ZERO, _ONE = np.zeros(1, np.float32), np.ones(1, np.float32)
_DATA_TYPES = {4: cp.cuda.runtime.CUDA_R_32F, 2: cp.cuda.runtime.CUDA_R_16F}


def _thrifty_handle() -> int:
    """A cuBLAS handle with 4 MB of workspace. Unasked, it takes 64 MB on sm_90."""
    name = "CUBLAS_WORKSPACE_CONFIG"
    if name in os.environ:
        return cublas.create()
    os.environ[name] = ":4096:1"
    try:
        return cublas.create()
    finally:
        os.environ.pop(name, None)


def _slice_rows(rows: int, most: int) -> int:
    """For as few slices as can be, of about one size, in whole tiles of cuBLAS's."""
    tile = 128 if 128 < most < rows else 1
    slices = -(-rows // (most - most % tile))
    return round_up(-(-rows // slices), tile)


class Prefill:
    def __init__(self, uploaded: Uploaded, buffers: Buffers, stream: Any) -> None:
        self._uploaded, self._model, self._stream = uploaded, buffers.model, stream
        layout = uploaded.layout
        self._config = config = layout.weights.config
        self._native = "f32" if buffers.cache_type is np.float32 else "f16"  # what cuBLAS reads as it lies
        self._foreign = [part for part in layout.multiplied()[:-1] if part.encoding != self._native]
        program = Program("prefill.cu", shape_header(layout))
        names = {"embed_rows", "norm_rows", "rope_rows", "attend_rows", "swiglu_rows"}
        names |= {part.expansion_kernel for part in self._foreign}
        self._kernels = {name: program.kernel(name, stream, Tuning.threads) for name in names}
        self.capacity = min(MOST_TOKENS, len(buffers.draws))

        def rows(columns: int, kind: type = buffers.cache_type) -> Any:
            return cp.zeros((self.capacity, columns), kind)

        self._tokens = cp.zeros(self.capacity, np.int32)
        self._x, self._qkv = rows(config.dim, np.float32), rows(config.q_dim + 2 * config.kv_dim, np.float32)
        self._normed, self._mixed = rows(round_up(config.dim, BLOCK)), rows(round_up(config.q_dim, BLOCK))
        self._hidden = rows(round_up(config.ffn_dim, BLOCK))
        # Foreign weights are expanded a slice at a time, and a thin slice leaves most of the GPU idle. So
        # every matrix but gate and up themselves also gets the room of their product.
        largest = max((part.rows * round_up(part.columns, BLOCK) for part in self._foreign), default=0)
        self._own_room = round_up(min(largest, max(1 << 23, layout.nbytes // 96)), 128)
        self._expanded = cp.zeros(self._own_room + self.capacity * 2 * config.ffn_dim, buffers.cache_type)
        self._gate_up = self._expanded[self._own_room :].reshape(self.capacity, -1)
        self._handle = _thrifty_handle()

    def close(self) -> None:
        cublas.destroy(self._handle)

    def read(self, tokens: Sequence[int], position: int) -> None:
        """Queue the work that adds up to `capacity` tokens to the cache."""
        kernels, model, count = self._kernels, self._model, len(tokens)
        layers = self._uploaded.layout.layers
        with self._stream:
            self._tokens[:count].set(np.array(tokens, np.int32), self._stream)
            kernels["embed_rows"](count, model, self._tokens, self._x)
            for layer, (*qkv, out, gate_up, down) in enumerate(layers):
                kernels["norm_rows"](count, model, layer, 0, self._x, self._normed)
                for part in qkv:
                    self._multiply(self._qkv, part, self._normed, count)
                kernels["rope_rows"](count, model, layer, position, self._qkv)
                if layer == len(layers) - 1:
                    return  # Nothing after the last keys and values is ever read.
                blocks = self._config.heads * -(-count // _TOKENS_A_BLOCK)
                kernels["attend_rows"](blocks, model, layer, position, count, self._qkv, self._mixed)
                self._multiply(self._x, out, self._mixed, count, keep=_ONE)
                kernels["norm_rows"](count, model, layer, 1, self._x, self._normed)
                self._multiply(self._gate_up, gate_up, self._normed, count)
                kernels["swiglu_rows"](count, self._gate_up, self._hidden)
                self._multiply(self._x, down, self._hidden, count, keep=_ONE)

    def _multiply(self, y: Any, part: Part, x: Any, count: int, keep: np.ndarray = _ZERO) -> None:
        """`y = keep × y + x @ part.T`, for the first `count` rows, with sums in f32."""
        columns, kind, native = x.shape[1], _DATA_TYPES[x.itemsize], part.encoding == self._native
        room = self._own_room if y is self._gate_up else self._expanded.size
        step = part.rows if native else _slice_rows(part.rows, room // columns)
        for first in range(0, part.rows, step):
            rows, address = (
                min(step, part.rows - first),
                self._uploaded.address(part) + first * part.row_bytes,
            )
            if not native:
                blocks = -(-rows * columns // chunk_columns(part.encoding) // Tuning.threads)
                self._kernels[part.expansion_kernel](blocks, ctypes.c_uint64(address), rows, self._expanded)
                address = self._expanded.data.ptr
            target = y.data.ptr + (part.first_output + first) * y.itemsize
            cublas.gemmEx(
                self._handle, cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, rows, count, columns,
                _ONE.ctypes.data, address, kind, columns, x.data.ptr, kind, columns,
                keep.ctypes.data, target, _DATA_TYPES[y.itemsize], y.shape[1],
                cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT,
            )  # fmt: skip
