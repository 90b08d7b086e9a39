"""Prefill: up to 512 tokens at a time, so that each weight is read once and used on tensor cores."""

import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy as cp
import numpy as np

from ....core.model.op_types import (
    RESIDUAL,
    Attend,
    Convolve,
    DeltaRule,
    ExpertGemv,
    ExpertsDown,
    ExpertsUp,
    GateLayerInput,
    Gemv,
    LayerInputs,
    Norm,
    Op,
)
from ....core.model.ops import prefill_ops
from ....core.model.quant import BLOCK, round_up
from ..runtime.launch import Kernel, Program
from .buffers import Buffers
from .gemm import Gemms, Launch
from .header import FLASH_ROWS, GEMM_ROWS, suits_flash_attention, tile_visits, tokens_a_warp
from .layout import title
from .sequence import PREFILL_TOKENS
from .structs import CHUNK_PLAN, DELTA_CHUNK, VISIT_TILE, partial_struct
from .tuning import Tuning
from .upload import Uploaded

_WARPS = Tuning.threads // 32
_SHORTEST_SPLIT = 512  # positions; fewer are not worth the launch that merges them


def _over(blocks: Callable[[int], int], launch: Launch) -> Launch:
    """`launch` on `blocks(tokens)` blocks, rather than on one for each token."""
    return lambda count: launch(blocks(count))


class Prefill:
    """The launches are worked out once: up to about 1B parameters, the host's time is what bounds prefill."""

    def __init__(
        self, uploaded: Uploaded, programs: Sequence[Program], buffers: Buffers, stream: Any
    ) -> None:
        self._uploaded, self._programs, self._stream = uploaded, programs, stream
        self._model, self._sequence, self._input_type = buffers.model, buffers.sequence, buffers.cache_type
        self._config = config = uploaded.layout.weights.config
        self.capacity = min(PREFILL_TOKENS, len(buffers.draws))
        self._multiprocessors = cp.cuda.Device().attributes["MultiProcessorCount"]
        self._tokens = cp.zeros(self.capacity, np.int32)
        self._count, self._position = ctypes.c_int(), ctypes.c_int()
        self._gemms = Gemms(uploaded, self.capacity, buffers.cache_type)
        self._arrays: dict[tuple[str, int, type], Any] = {}
        self._latest = {RESIDUAL: self._rows(RESIDUAL, config.dim)}  # the array that holds each activation
        self._normed_by: tuple[int, str | None] | None = (
            None  # the layer and norm that "normed" is up to date for
        )

        ops = prefill_ops(config)
        self._last = ops[-1]
        self._launches = [
            self._kernel(ops[0], "embed_rows").bound(self._model, self._tokens, self._latest[RESIDUAL])
        ]
        self._launches += [launch for op in ops for launch in self._plan(op)]

    def close(self) -> None:
        self._gemms.close()

    def read(self, tokens: Sequence[int], position: int) -> None:
        """Queue the work that adds up to `capacity` tokens to the sequence."""
        count = len(tokens)
        self._count.value, self._position.value = count, position
        with self._stream:
            self._tokens[:count].set(np.array(tokens, np.int32), self._stream)
            for launch in self._launches:
                launch(count)

    def _kernel(self, op: Op, name: str) -> Kernel:
        return self._programs[self._uploaded.layout.kind_of(op)].kernel(name, self._stream, Tuning.threads)

    def _rows(self, name: str, width: int, kind: type = np.float32) -> Any:
        """A row for each token. All layers share it."""
        if (name, width, kind) not in self._arrays:
            self._arrays[name, width, kind] = cp.zeros((self.capacity, width), kind)
        return self._arrays[name, width, kind]

    def _output(self, op: Op, for_matmul: bool = False) -> Any:
        """What a matmul reads has the KV cache's type, and is padded with zeros. All else is f32."""
        size = op.output_size
        if for_matmul:
            self._latest[op.output] = self._rows(
                f"{op.output} of {size}", round_up(size, BLOCK), self._input_type
            )
        else:
            self._latest[op.output] = self._rows(op.output, size)
        if op.output == RESIDUAL:
            self._normed_by = None
        return self._latest[op.output]

    def _plan(self, op: Op) -> Iterator[Launch]:
        x, kernel = self._latest[op.input], functools.partial(self._kernel, op)
        if isinstance(op, Gemv) and op.input == RESIDUAL:
            stream, x = x, self._rows("normed", round_up(op.columns, BLOCK), self._input_type)
            if self._normed_by != (op.layer, op.norm):
                self._normed_by = op.layer, op.norm
                yield kernel("norm_rows").bound(self._uploaded.vector_address(op, op.norm), stream, x)
        match op:
            case ExpertGemv():
                yield from self._experts(op, x)
            case Gemv():
                yield from self._matmul(op, x)
            case Attend():
                yield from self._attention(op, x)
            case DeltaRule() | Convolve():
                yield from self._recurrence(op, x)
            case Norm():
                yield kernel(title(op)).bound(self._model, op.layer, x, self._output(op))
            case LayerInputs():
                launch = kernel(title(op)).bound(self._model, self._tokens, x, self._output(op))
                yield _over(lambda count: count * op.layers, launch)
            case GateLayerInput():
                inputs = self._latest[op.layer_inputs]
                yield kernel(title(op)).bound(
                    self._model, op.layer, x, inputs, self._output(op, for_matmul=True)
                )

    def _matmul(self, op: Gemv, x: Any) -> Iterator[Launch]:
        kernel = functools.partial(self._kernel, op)
        y = self._gemms.gate_up(op.rows) if op.glu else self._output(op)
        for part in self._uploaded.layout.parts(op):
            yield from self._gemms.launches(y, part, x, kernel)
        if op.glu:
            yield kernel("glu_rows").bound(y, self._output(op, for_matmul=True))
        elif op.bias and op.stage != "qkv":  # RoPE's kernel adds that one.
            bias = self._uploaded.vector_address(op, op.bias)
            yield kernel("bias_rows").bound(bias, op.rows, float(op.scale), y, y.shape[1])

    def _attention(self, op: Attend, qkv: Any) -> Iterator[Launch]:
        common = self._model, self._sequence.step(op.layer), self._position
        yield self._kernel(op, "rope_rows").bound(*common, qkv)
        if op is self._last:
            return  # Nothing after the last keys and values is ever read.
        mixed = self._output(op, for_matmul=True)
        if suits_flash_attention(op.spec, self._input_type is np.float32):
            yield self._flash_attention(op, common, qkv, mixed)
        else:
            launch = self._kernel(op, "attend_rows").bound(*common, self._count, qkv, mixed)
            a_block = _WARPS * tokens_a_warp(op.spec)
            yield _over(lambda count: op.spec.heads * -(-count // a_block), launch)

    def _flash_attention(self, op: Attend, common: tuple[Any, ...], qkv: Any, mixed: Any) -> Launch:
        spec, splits, processors = op.spec, ctypes.c_int(), self._multiprocessors
        partial_bytes = processors * FLASH_ROWS * partial_struct(spec.head_size).nbytes
        arrays = qkv, self._rows("partials", -(-partial_bytes // self.capacity), np.uint8), mixed
        attend = self._kernel(op, "flash_attention").bound(*common, self._count, splits, *arrays)
        merge = self._kernel(op, "merge_splits").bound(self._model, op.layer, self._count, splits, *arrays)

        def launch(count: int) -> None:
            blocks = spec.kv_heads * -(-count * spec.heads // spec.kv_heads // FLASH_ROWS)
            seen = spec.positions_seen(self._position.value + count)
            splits.value = max(1, min(processors // blocks, seen // _SHORTEST_SPLIT))
            attend(blocks * splits.value)
            if splits.value > 1:
                merge(-(-count * spec.q_dim // Tuning.threads))

        return launch

    def _recurrence(self, op: DeltaRule | Convolve, projected: Any) -> Iterator[Launch]:
        kernel, step, count = functools.partial(self._kernel, op), self._sequence.step(op.layer), self._count
        mixed = self._output(op, for_matmul=True)
        convolved = mixed if isinstance(op, Convolve) else self._rows("convolved", op.spec.channels)
        yield kernel("conv_rows").bound(self._model, step, self._position, projected, convolved)
        keep = kernel("keep_conv_inputs").bound(step, self._position, count, projected)
        yield _over(lambda _: max(1, op.spec.taps - 1), keep)
        if isinstance(op, Convolve):
            return
        heads, recalled = op.spec.value_heads, self._rows("recalled", op.spec.value_dim)
        chunks = -(-self.capacity // DELTA_CHUNK)
        plans = self._rows("plans", -(-chunks * heads * CHUNK_PLAN.nbytes // self.capacity), np.uint8)
        plan = kernel("plan_chunks").bound(self._model, op.layer, count, projected, convolved, plans)
        yield _over(lambda tokens: heads * -(-tokens // DELTA_CHUNK), plan)
        scan = kernel("scan_chunks").bound(step, count, convolved, plans, recalled)
        yield _over(lambda _: heads * -(-op.spec.value_size // 32), scan)
        yield kernel("gate_rows").bound(self._model, op.layer, projected, recalled, mixed)

    def _experts(self, op: ExpertGemv, x: Any) -> Iterator[Launch]:
        kernel, spec, count = functools.partial(self._kernel, op), op.spec, self._count
        (part,), scores = self._uploaded.layout.parts(op), self._latest[op.scores]
        experts, order = (self._rows(name, spec.used, np.int32) for name in ("experts", "order"))
        weights, a_tile = self._rows("weights", spec.used), tile_visits(self._input_type is np.float32)

        def most_tiles(tokens: int) -> int:
            """Every expert may end with a tile that is not full."""
            return min(spec.count, tokens * spec.used) + tokens * spec.used // a_tile

        tiles = self._rows(
            "tiles", -(-most_tiles(self.capacity) * VISIT_TILE.nbytes // self.capacity), np.uint8
        )
        if isinstance(op, ExpertsUp):
            route = kernel("route_rows").bound(self._model, op.layer, count, scores, experts, weights)
            yield _over(lambda tokens: -(-tokens // _WARPS), route)
            yield _over(
                lambda _: 1,
                kernel("sort_visits").bound(count, experts, order, tiles, most_tiles(self.capacity)),
            )
            width = spec.used * round_up(spec.ffn_dim, BLOCK)
            y = self._latest[op.output] = self._rows(f"experts of {spec.ffn_dim}", width, self._input_type)
        else:
            y = self._rows("visits' results", spec.used * part.rows)
        matrix = ctypes.c_uint64(self._uploaded.address(part))
        gemm = kernel(part.kernel).bound(self._model, op.layer, matrix, order, tiles, x, y)
        yield _over(lambda tokens: most_tiles(tokens) * -(-part.rows // GEMM_ROWS), gemm)
        if isinstance(op, ExpertsDown):
            shared, adds = self._latest[op.shared] if op.shared else ctypes.c_uint64(), op.output == RESIDUAL
            yield kernel("mix_rows").bound(
                y, weights, scores, shared, float(op.scale), int(adds), self._output(op)
            )
