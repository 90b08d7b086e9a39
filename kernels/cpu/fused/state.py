"""One backend's buffers and KV cache, and the record that tells compiled code where they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.backend.protocols import Request
from ....core.model.op_types import RESIDUAL, Gemv, Op
from ....core.model.ops import layer_ops, ops
from ....core.model.quant import BLOCK, FLOAT_TYPES, Floats, round_up
from ....core.model.weights import is_f32
from ..codegen.llvm import Library
from ..codegen.memory import zeros
from ..codegen.strips import BATCH, INPUT_BLOCK_BYTES, LINE_BYTES, STRIP, strip_count
from .kv_cache import StripCache
from .packed import PackedModel, Strips
from .program import NORMED, UPDATE, Step, lower, strips_of
from .records import (
    BINS,
    ENTRY,
    FIXED,
    MATRIX,
    MOST_KERNELS,
    QUERY_TOKENS,
    ROWS,
    RUN,
    SAMPLE,
    SIGNAL,
    STEP,
    WAIT,
)

_LINE_FLOATS = LINE_BYTES // 4


class State:
    """Everything is allocated here, and nothing in the token loop."""

    def __init__(self, model: PackedModel, program: Library, context: int, threads: int) -> None:
        self.model, self.program, self._context = model, program, context
        self._held: list[NDArray[Any]] = []
        self.run = zeros((1,), RUN)
        self._address, self._produced = self.run.ctypes.data, self.run["produced"]["value"]
        self.run["threads"], self.run["cursors"] = threads, self._hold(zeros((threads,), SIGNAL))
        self.steps = lower(ops(model.network.config))
        # Under each name, the slot that sums its time.
        names = dict.fromkeys(step.kernel for step in self.steps)
        self.kernels = {name: slot for slot, name in enumerate(names, 2)} | {
            "sample+embed": SAMPLE,
            "wait": WAIT,
        }
        assert len(self.kernels) <= MOST_KERNELS
        self.cache = self._add_cache(context)
        self._buffers: dict[str, int] = {}  # the address of each one's record
        self.logits = self._add_buffers(context, threads)
        self._describe_model()

    def call(self, function: str, *arguments: int) -> None:
        """Run a compiled function on this state, without the GIL."""
        self.program.function(function, 1 + len(arguments))(self._address, *arguments)

    def check(self, tokens: NDArray[np.int32], length: int) -> None:
        """Compiled code checks no index, so a caller's slip must stop here."""
        if length > self._context or tokens.min() < 0 or tokens.max() >= len(self.logits):
            raise ValueError("A token is outside the vocabulary, or a position outside the context.")

    def post(self, request: Request, position: int) -> NDArray[Any]:
        """Describe `request` to the token loop, and give the log that it will fill."""
        count = len(request.draws)
        self.check(np.array([request.token], np.int32), position + count)
        draws, stops = np.array(request.draws, np.float32), np.array(list(request.stop_tokens), np.int32)
        log = np.zeros(count, ENTRY)
        self._posted = draws, stops, log
        arrays = draws.ctypes.data, stops.ctypes.data, len(stops), log.ctypes.data
        self.run["request"] = request.token, position, count, *arrays, request.temperature, request.top_p
        self.run["stop"]["value"] = self.run["produced"]["value"] = 0
        return log

    @property
    def produced(self) -> int:
        """How many entries of the log are complete."""
        return int(self._produced[0])

    def _hold(self, array: NDArray[Any]) -> int:
        self._held.append(array)
        return array.ctypes.data

    def _matrix(self, strips: Strips) -> tuple[int, ...]:
        kernels = (self.program.address(f"{name}_{strips.encoding}") for name in ("multiply", "unpack_row"))
        input_offset = 0 if strips.encoding in FLOAT_TYPES else 4 * round_up(strips.columns, BLOCK)
        data = strips.data
        return *kernels, data.ctypes.data, len(data), data.strides[0], strips.columns, input_offset

    def _step_record(self, step: Step, matrices: dict[Op, int], ahead: Gemv) -> tuple[int, ...]:
        network, op, biased = self.model.network, step.op, step.adds_bias_of
        vectors = network.vectors_of(op).get(op.norm), biased and network.vectors_of(biased).get(biased.bias)
        prefetches = step.counting == FIXED  # a matmul
        return (
            self.program.address(step.function),
            self.kernels[step.kernel],
            step.counting,
            step.items,
            op.layer,
            *(self._buffers[name] if name else 0 for name in (step.input, step.output)),
            *(0 if vector is None else vector.ctypes.data for vector in vectors),
            matrices.get(op, 0),
            matrices[ahead] if prefetches else 0,
            strips_of(ahead),
        )

    def _describe_model(self) -> None:
        run, network = self.run, self.model.network
        config, mixer = network.config, network.config.layers[0].mixer
        for name in ("dim", "vocab", "norm_eps"):
            run[name] = getattr(config, name)
        for name in ("heads", "kv_heads", "head_size"):
            run[name] = getattr(mixer, name)
        matmuls = [step.op for step in self.steps if step.counting == FIXED and isinstance(step.op, Gemv)]
        tables = {op: np.array(list(map(self._matrix, network.matrices_of(op))), MATRIX) for op in matmuls}
        matrices: dict[Op, int] = {op: self._hold(table) for op, table in tables.items()}
        following: dict[Op, Gemv] = dict(zip(matmuls, [*matmuls[1:], matmuls[0]], strict=True))
        records = [
            self._step_record(step, matrices, following.get(step.op, matmuls[0])) for step in self.steps
        ]
        run["steps"], run["step_count"] = self._hold(np.array(records, STEP)), len(records)
        # Nothing after the last keys and values is of use to prefill.
        run["prefill_step_count"] = max(n for n, step in enumerate(self.steps, 1) if step.function == "rope")
        run["embedding"], run["read"] = self._matrix(network.embedding), self.program.address("read")
        run["weights"], run["weight_bytes"] = self.model.streamed.ctypes.data, self.model.streamed.size

    def _add_cache(self, context: int) -> StripCache:
        encoding = "f32" if is_f32(self.model.weights) else "f16"
        cache = StripCache(self.model.network.config, context, encoding)
        keys, values = cache.keys, cache.values
        sizes = keys.itemsize, keys.strides[2], values.strides[2], keys.strides[1], values.strides[1]
        self.run["cache"] = (
            self.program.address(f"multiply_{encoding}"),
            keys.ctypes.data,
            values.ctypes.data,
            *sizes,
        )
        return cache

    def _add_rows(self, name: str, count: int, width: int, extra: int = 0) -> Floats:
        """Rows of `width` floats, padded to whole strips, with `extra` floats after them."""
        width = round_up(width, STRIP)
        # An odd number of cache lines, or the rows of a tile would all compete for one set of the cache.
        stride = (-(-(width + extra) // _LINE_FLOATS) | 1) * _LINE_FLOATS
        rows = zeros((count, stride), np.float32)
        record = self._hold(rows), stride, width
        self._buffers[name] = self._hold(np.array([record], ROWS))
        if name in (RUN.names or ()):
            self.run[name] = record
        return rows

    def _add_buffers(self, context: int, threads: int) -> Floats:
        config = self.model.network.config
        mixer, read_by_matmuls = (
            config.layers[0].mixer,
            {one.input for one in self.steps if one.counting == FIXED},
        )
        widths = {RESIDUAL: config.dim, UPDATE: config.dim, NORMED: config.dim}
        for op in layer_ops(config, 0):
            widths.setdefault(op.output, STRIP * strips_of(op) if isinstance(op, Gemv) else op.output_size)
        for name, width in widths.items():  # A matmul's input is followed by its int8 form.
            self._add_rows(
                name, BATCH, width, strip_count(width) * INPUT_BLOCK_BYTES // 4 * (name in read_by_matmuls)
            )
        self._add_rows("queries", BATCH * mixer.heads, mixer.head_size)
        self._add_rows("partial", BATCH * mixer.heads, mixer.head_size, 2)
        self._add_rows("scores", threads * QUERY_TOKENS * mixer.heads // mixer.kv_heads, context)
        self._add_rows("scratch", threads, max(BATCH * 2 * STRIP, mixer.head_size))
        turns = mixer.rope.table(mixer.head_size, context).reshape(context, -1)
        self._add_rows("turns", context, mixer.head_size)[:, : mixer.head_size] = turns
        self.run["candidates"] = self._hold(zeros((config.vocab,), np.int32))
        self.run["bins"] = self._hold(zeros((2, BINS), np.float64))
        return self._add_rows("logits", 1, config.vocab)[0, : config.vocab]
