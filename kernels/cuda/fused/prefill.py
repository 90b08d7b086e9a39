"""Reads a prompt many tokens at a time, so that each weight is fetched once and used on the tensor cores."""

import ctypes
import os
from collections.abc import Sequence
from typing import Any

import cupy as cp
import numpy as np

from ....core.model.ops import RESIDUAL, Attend, Gemv, ops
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
        config = layout.weights.config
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
        # What a matmul reads has the KV cache's type. What it writes or adds to is f32, but for gate and up.
        self._normed, self._activations = rows(round_up(config.dim, BLOCK)), {}
        for op in layout.layer_ops:
            product = isinstance(op, Gemv) and not op.swiglu
            if op.output not in self._activations:
                width = op.output_size
                self._activations[op.output] = (
                    rows(width, np.float32) if product else rows(round_up(width, BLOCK))
                )
        # Nothing after the last keys and values is ever read.
        every = ops(config)
        self._ops = every[: max(number for number, op in enumerate(every, 1) if isinstance(op, Attend))]
        # Foreign weights are expanded a slice at a time, and a thin slice leaves most of the GPU idle. So
        # every matrix but gate and up themselves also gets the room of their product.
        largest = max((part.rows * round_up(part.op.columns, BLOCK) for part in self._foreign), default=0)
        self._own_room = round_up(min(largest, max(1 << 23, layout.nbytes // 96)), 128)
        self._expanded = cp.zeros(
            self._own_room + self.capacity * 2 * config.layer.ffn.ffn_dim, buffers.cache_type
        )
        self._gate_up = self._expanded[self._own_room :].reshape(self.capacity, -1)
        self._handle = _thrifty_handle()

    def close(self) -> None:
        cublas.destroy(self._handle)

    def read(self, tokens: Sequence[int], position: int) -> None:
        """Queue the work that adds up to `capacity` tokens to the cache."""
        kernels, count, x = self._kernels, len(tokens), self._activations[RESIDUAL]
        with self._stream:
            self._tokens[:count].set(np.array(tokens, np.int32), self._stream)
            kernels["embed_rows"](count, self._model, self._tokens, x)
            bias = ctypes.c_uint64(0)  # A bias is added by the kernel that reads the product.
            for op in self._ops:
                if isinstance(op, Attend):
                    self._attend(op, position, count)
                    bias = ctypes.c_uint64(0)
                else:
                    self._project(op, bias, count)
                    bias = self._uploaded.vector_address(op, op.bias)

    def _attend(self, op: Attend, position: int, count: int) -> None:
        qkv, mixed = self._activations[op.input], self._activations[op.output]
        self._kernels["rope_rows"](count, self._model, op.layer, position, qkv)
        if op is not self._ops[-1]:
            blocks = op.spec.heads * -(-count // _TOKENS_A_BLOCK)
            self._kernels["attend_rows"](blocks, self._model, op.layer, position, count, qkv, mixed)

    def _project(self, op: Gemv, bias_before: ctypes.c_uint64, count: int) -> None:
        x, output = self._activations[op.input], self._activations[op.output]
        if op.norm:
            gains = self._uploaded.vector_address(op, op.norm)
            self._kernels["norm_rows"](count, gains, bias_before, x, self._normed)
            x = self._normed
        for part in self._uploaded.layout.parts(op):
            keep = _ONE if op.output == RESIDUAL else _ZERO
            self._multiply(self._gate_up if op.swiglu else output, part, x, count, keep)
        if op.swiglu:
            self._kernels["swiglu_rows"](count, self._gate_up, output)

    def _multiply(self, y: Any, part: Part, x: Any, count: int, keep: np.ndarray) -> None:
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
