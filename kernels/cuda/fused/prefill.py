"""Prefill: up to 512 tokens at a time, so that each weight is read once and used on tensor cores."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy as cp
import numpy as np

from ....core.model.op_types import RESIDUAL, Attend, Gemv, Op
from ....core.model.ops import ops
from ....core.model.quant import BLOCK, round_up
from ..runtime.launch import Program
from .buffers import Buffers
from .header import shape_header
from .layout import Part
from .packing import chunk_columns
from .tuning import Tuning
from .upload import Uploaded

cublas: Any = cp.cuda.cublas

Launch = Callable[[int], object]
"""Queues one kernel or GEMM, for a number of tokens."""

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
        self._dequantised = [part for part in layout.multiplied()[:-1] if part.encoding != self._native]
        program = Program("prefill.cu", shape_header(layout))
        names = {"embed_rows", "norm_rows", "rope_rows", "attend_rows", "swiglu_rows"}
        names |= {part.expansion_kernel for part in self._dequantised}
        self._kernels = {name: program.kernel(name, stream, Tuning.threads) for name in names}
        self.capacity = min(MOST_TOKENS, len(buffers.draws))

        def rows(columns: int, kind: type = buffers.cache_type) -> Any:
            return cp.zeros((self.capacity, columns), kind)

        self._tokens = cp.zeros(self.capacity, np.int32)
        # What a matmul reads has the KV cache's type. What it writes or adds to is f32, but for gate and up.
        self._normed, self._activations = rows(round_up(config.dim, BLOCK)), {}
        for op in layout.layer_ops:
            product = isinstance(op, Gemv) and not op.glu
            if op.output not in self._activations:
                width = op.output_size
                self._activations[op.output] = (
                    rows(width, np.float32) if product else rows(round_up(width, BLOCK))
                )
        # Other weights are dequantised a slice at a time, and a thin slice leaves most of the GPU idle. So
        # every matrix but gate and up themselves also gets the room of their product.
        largest = max((part.rows * round_up(part.op.columns, BLOCK) for part in self._dequantised), default=0)
        self._own_room = round_up(min(largest, max(1 << 23, layout.nbytes // 96)), 128)
        self._expanded = cp.zeros(
            self._own_room + self.capacity * 2 * config.layers[0].ffn.ffn_dim, buffers.cache_type
        )
        self._gate_up = self._expanded[self._own_room :].reshape(self.capacity, -1)
        self._handle = _thrifty_handle()
        self._count, self._position = ctypes.c_int(), ctypes.c_int()
        self._launches = list(self._plan(ops(config)))

    def close(self) -> None:
        cublas.destroy(self._handle)

    def read(self, tokens: Sequence[int], position: int) -> None:
        """Queue the work that adds up to `capacity` tokens to the KV cache."""
        count = len(tokens)
        self._count.value, self._position.value = count, position
        with self._stream:
            self._tokens[:count].set(np.array(tokens, np.int32), self._stream)
            for launch in self._launches:
                launch(count)

    def _plan(self, every: Sequence[Op]) -> Iterator[Launch]:
        """Worked out once: up to about 1B parameters, the host's time to launch is what bounds prefill."""
        address, rows = self._uploaded.vector_address, self._activations
        last_attention = [op for op in every if isinstance(op, Attend)][-1]
        yield self._kernels["embed_rows"].bound(self._model, self._tokens, rows[RESIDUAL])
        for before, op in zip([None, *every], every, strict=False):
            x, output = rows[op.input], rows[op.output]
            if isinstance(op, Attend):
                yield self._kernels["rope_rows"].bound(self._model, op.layer, self._position, x)
                if op is last_attention:
                    return  # Nothing after the last keys and values is ever read.
                yield self._attention(op, x, output)
                continue
            if op.norm:  # A bias is added by the kernel that reads the product.
                bias = address(before, before.bias) if isinstance(before, Gemv) else address(op, None)
                yield self._kernels["norm_rows"].bound(address(op, op.norm), bias, x, self._normed)
                x = self._normed
            for part in self._uploaded.layout.parts(op):
                yield from self._gemm(self._gate_up if op.glu else output, part, x)
            if op.glu:
                yield self._kernels["swiglu_rows"].bound(self._gate_up, output)

    def _attention(self, op: Attend, qkv: Any, mixed: Any) -> Launch:
        launch = self._kernels["attend_rows"].bound(
            self._model, op.layer, self._position, self._count, qkv, mixed
        )
        return lambda count: launch(op.spec.heads * -(-count // _TOKENS_A_BLOCK))

    def _gemm(self, y: Any, part: Part, x: Any) -> Iterator[Launch]:
        """`y = x @ part.T` with sums in f32, which is added to `y` if that is the residual stream."""
        columns, kind, native = x.shape[1], _DATA_TYPES[x.itemsize], part.encoding == self._native
        keep, room = _ONE if part.op.output == RESIDUAL else _ZERO, self._expanded.size
        step = (
            part.rows
            if native
            else _slice_rows(part.rows, (self._own_room if y is self._gate_up else room) // columns)
        )
        for first in range(0, part.rows, step):
            rows, address = (
                min(step, part.rows - first),
                self._uploaded.address(part) + first * part.row_bytes,
            )
            if not native:
                blocks = -(-rows * columns // chunk_columns(part.encoding) // Tuning.threads)
                expand = self._kernels[part.expansion_kernel].bound(
                    ctypes.c_uint64(address), rows, self._expanded
                )
                yield lambda count, expand=expand, blocks=blocks: expand(blocks)
                address = self._expanded.data.ptr
            target = y.data.ptr + (part.first_output + first) * y.itemsize
            head = self._handle, cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, rows
            tail = (
                columns, _ONE.ctypes.data, address, kind, columns, x.data.ptr, kind, columns,
                keep.ctypes.data, target, _DATA_TYPES[y.itemsize], y.shape[1],
                cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT,
            )  # fmt: skip
            yield lambda count, head=head, tail=tail: cublas.gemmEx(*head, count, *tail)
