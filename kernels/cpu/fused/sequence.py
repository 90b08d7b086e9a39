"""The state of one sequence in every layer, and snapshots of the part that tokens overwrite."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.backend.state import SequenceState
from ....core.model.config import Attention, Config, Mixer, is_overwritten
from ....core.model.quant import FLOAT_TYPES
from ....core.model.state_sizes import SNAPSHOTS
from ..codegen.memory import allocate
from .kv_cache import StripCache
from .recurrent_state import RecurrentState

_Layout = tuple[tuple[int, ...], np.dtype[Any]]


def _size(layout: _Layout) -> int:
    shape, kind = layout
    return math.prod(shape) * kind.itemsize


class Sequence:
    """All of it is one block of memory. What tokens overwrite comes first, so a snapshot is one copy."""

    def __init__(self, config: Config, context: int, chunk: int, cache_encoding: str) -> None:
        self.cache_encoding, self._context, self._chunk = cache_encoding, context, chunk
        mixers = [layer.mixer for layer in config.layers]
        sizes = [sum(map(_size, self._layouts(mixer))) for mixer in mixers]
        overwritten = [is_overwritten(mixer, context) for mixer in mixers]
        memory = allocate(sum(sizes))
        self._overwritten = memory[
            : sum(size for size, is_so in zip(sizes, overwritten, strict=True) if is_so)
        ]
        self._overwritten.fill(0)  # or the first token would pay for fetching the pages
        self._snapshots = [allocate(self._overwritten.size or 1) for _ in range(SNAPSHOTS)]
        self._saved_lengths: dict[int, int] = {}
        self.layers: dict[int, StripCache | RecurrentState] = {}  # none for a layer that shares a cache
        for number in sorted(range(len(mixers)), key=lambda number: not overwritten[number]):
            if sizes[number]:
                self.layers[number], memory = self._layer(mixers[number], memory), memory[sizes[number] :]
        self._layer_count = len(mixers)

    def _layouts(self, mixer: Mixer) -> list[_Layout]:
        if not isinstance(mixer, Attention):
            return [(shape, FLOAT_TYPES["f32"]) for shape in RecurrentState.shapes(mixer)]
        shapes = [] if mixer.shares_kv else StripCache.shapes(mixer, self._context, self._chunk)
        return [(shape, FLOAT_TYPES[self.cache_encoding]) for shape in shapes]

    def _layer(self, mixer: Mixer, memory: NDArray[np.uint8]) -> StripCache | RecurrentState:
        """A layer's state, at the start of `memory`."""
        arrays: list[Any] = []
        for layout in self._layouts(mixer):
            shape, kind = layout
            arrays.append(memory[: _size(layout)].view(kind).reshape(shape))
            memory = memory[_size(layout) :]
        return StripCache(mixer, *arrays) if isinstance(mixer, Attention) else RecurrentState(mixer, *arrays)

    def export(self, length: int) -> SequenceState:
        exported = {number: layer.export(length) for number, layer in self.layers.items()}
        return SequenceState(length, [exported.get(number, ()) for number in range(self._layer_count)])

    def fill(self, state: SequenceState) -> None:
        for number, layer in self.layers.items():
            layer.fill(state.layers[number], state.length)

    def save(self, slot: int, length: int) -> None:
        self._snapshots[slot][: self._overwritten.size] = self._overwritten
        self._saved_lengths[slot] = length

    def restore(self, slot: int | None) -> int:
        """Gives the length that was saved."""
        if slot is None:
            self._overwritten.fill(0)
            return 0
        self._overwritten[:] = self._snapshots[slot][: self._overwritten.size]
        return self._saved_lengths[slot]
