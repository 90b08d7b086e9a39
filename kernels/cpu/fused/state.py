"""One backend's buffers and KV cache, and the record that tells compiled code where they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.backend.protocols import Request
from ....core.backend.state import SequenceState
from ....core.model.config import Config
from ....core.model.quant import BLOCK, FLOAT_TYPES, Floats, round_up, within_range
from ....core.model.weights import MATRICES, VECTORS, is_f32
from ..codegen.llvm import Library
from ..codegen.memory import allocate
from ..codegen.records import BATCH, BINS, ENTRY, LAYER, QUERY_TOKENS, RUN, SIGNAL, STEPS
from ..codegen.strips import INPUT_BLOCK_BYTES, LINE_BYTES, STRIP, strip_count
from .packed import PackedModel, Strips

_LINE_FLOATS = LINE_BYTES // 4


def zeros(shape: tuple[int, ...], kind: Any) -> NDArray[Any]:
    return allocate(int(np.prod(shape)) * np.dtype(kind).itemsize).view(kind).reshape(shape)


class KvCache:
    """Each head's keys as the strips of a (position, head_size) matrix, and its values as its transpose's."""

    def __init__(self, config: Config, context: int, encoding: str) -> None:
        heads, kind, self._size = (config.layers, config.kv_heads), FLOAT_TYPES[encoding], config.head_size
        self.keys = zeros((*heads, strip_count(context), self._size, STRIP), kind)
        self.values = zeros((*heads, strip_count(self._size), context, STRIP), kind)
        self.keys[:, :, 0] = self.values[:, :, :, 0] = (
            0  # or the first token would pay for fetching the pages
        )

    def _twins(self, cache: SequenceState) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Each strip, and the same numbers in `cache`, as views of one shape."""
        for strip in range(strip_count(cache.length)):
            keys = cache.keys[:, :, strip * STRIP :][:, :, :STRIP]
            yield self.keys[:, :, strip, :, : keys.shape[2]], keys.swapaxes(2, 3)
        for strip in range(strip_count(self._size)):
            values = cache.values[..., strip * STRIP :][..., :STRIP]
            yield self.values[:, :, strip, : cache.length, : values.shape[3]], values

    def export(self, length: int) -> SequenceState:
        cache = SequenceState(*np.empty((2, *self.keys.shape[:2], length, self._size), self.keys.dtype))
        for own, given in self._twins(cache):
            given[...] = own
        return cache

    def fill(self, cache: SequenceState) -> None:
        for own, given in self._twins(cache):
            own[...] = within_range(given, own.dtype)


class State:
    """Everything is allocated here, and nothing in the token loop."""

    def __init__(self, model: PackedModel, program: Library, context: int, threads: int) -> None:
        self.model, self.program, self._context = model, program, context
        self._held: list[NDArray[Any]] = []
        self.run = zeros((1,), RUN)
        self._address, self._produced = self.run.ctypes.data, self.run["produced"]["value"]
        self.run["threads"], self.run["cursors"] = threads, self._hold(zeros((threads,), SIGNAL))
        self.run["steps"] = tuple(program.address(step) for step in STEPS)
        self._describe_model()
        self.cache = self._add_cache(context)
        self.logits = self._add_buffers(context, threads)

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

    def _describe_model(self) -> None:
        run, network = self.run, self.model.network
        for name in ("dim", "layers", "heads", "kv_heads", "head_size", "vocab", "norm_eps"):
            run[name] = getattr(network.config, name)
        table = np.zeros(len(network.layers), LAYER)
        for name in MATRICES:
            table[name] = [self._matrix(getattr(layer, name)) for layer in network.layers]
        for name in VECTORS:
            vectors = [getattr(layer, name) for layer in network.layers]
            table[name] = [0 if vector is None else vector.ctypes.data for vector in vectors]
        run["layer_table"], run["final_norm"] = self._hold(table), network.final_norm.ctypes.data
        run["embedding"], run["lm_head"] = (
            self._matrix(network.embedding),
            self._matrix(network.lm_head),
        )
        run["weights"], run["weight_bytes"] = self.model.streamed.ctypes.data, self.model.streamed.size

    def _add_cache(self, context: int) -> KvCache:
        encoding = "f32" if is_f32(self.model.weights) else "f16"
        cache = KvCache(self.model.network.config, context, encoding)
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
        self.run[name] = self._hold(rows), stride, width
        return rows

    def _add_buffers(self, context: int, threads: int) -> Floats:
        config = self.model.network.config
        for name, width in (("normed", config.dim), ("mixed", config.q_dim), ("hidden", config.ffn_dim)):
            self._add_rows(name, BATCH, width, strip_count(width) * INPUT_BLOCK_BYTES // 4)
        self._add_rows("x", BATCH, config.dim)
        self._add_rows("update", BATCH, config.dim)
        self._add_rows("qkv", BATCH, round_up(config.q_dim, STRIP) + 2 * round_up(config.kv_dim, STRIP))
        self._add_rows("queries", BATCH * config.heads, config.head_size)
        self._add_rows("partial", BATCH * config.heads, config.head_size, 2)
        queries = QUERY_TOKENS * config.heads // config.kv_heads
        self._add_rows("scores", threads * queries, context)
        self._add_rows("scratch", threads, max(BATCH * 2 * STRIP, config.head_size))
        turns = self.model.network.rope_table(context).reshape(context, -1)
        self._add_rows("turns", context, config.head_size)[:, : config.head_size] = turns
        self.run["candidates"] = self._hold(zeros((config.vocab,), np.int32))
        self.run["bins"] = self._hold(zeros((2, BINS), np.float64))
        return self._add_rows("logits", 1, config.vocab)[0, : config.vocab]
