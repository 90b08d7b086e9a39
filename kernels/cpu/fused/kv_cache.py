"""One layer's KV cache, laid out as strips so that attention runs on the same kernel as the weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.backend.state import LayerState
from ....core.model.config import Attention
from ....core.model.quant import round_up, within_range
from ....core.model.state_sizes import state_shapes
from ..codegen.strips import STRIP, strip_count


class StripCache:
    """Each head's keys as the strips of a (slot, head_size) matrix, and its values as its transpose's.

    Position p is in slot p % capacity.
    """

    def __init__(self, spec: Attention, keys: NDArray[Any], values: NDArray[Any]) -> None:
        self._spec, self.keys, self.values, self.capacity = spec, keys, values, values.shape[2]
        keys[:, 0] = values[:, :, 0] = 0  # or the first token would pay for fetching the pages

    @staticmethod
    def shapes(spec: Attention, context: int, chunk: int) -> list[tuple[int, ...]]:
        """A window also holds a `chunk` of a prompt, all of which is written before any of it attends."""
        capacity = round_up(min(context, spec.positions_seen(context) + chunk), STRIP)
        return [
            (spec.kv_heads, capacity // STRIP, spec.head_size, STRIP),
            (spec.kv_heads, strip_count(spec.head_size), capacity, STRIP),
        ]

    def _runs(self, length: int) -> Iterator[tuple[int, slice]]:
        """The positions of a state as (first slot, positions), in runs of whole strips or within one."""
        position = oldest = length - self._spec.positions_seen(length)
        while position < length:
            slot = position % self.capacity
            most = min(length - position, self.capacity - slot)
            count = min(most, STRIP - slot % STRIP) if slot % STRIP or most < STRIP else most - most % STRIP
            yield slot, slice(position - oldest, position - oldest + count)
            position += count

    def _views(self, state: LayerState, length: int) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Each part of this cache, and the same numbers in `state`, as views of one shape."""
        for slot, positions in self._runs(length):
            keys, values = (array[:, positions] for array in state)
            (heads, count, size), (strip, lane) = keys.shape, divmod(slot, STRIP)
            if count < STRIP:
                yield self.keys[:, strip, :, lane : lane + count], keys.swapaxes(1, 2)
            else:
                strips = keys.reshape(heads, -1, STRIP, size).swapaxes(2, 3)
                yield self.keys[:, strip : strip + count // STRIP], strips
            for strip in range(strip_count(size)):
                columns = values[..., strip * STRIP :][..., :STRIP]
                yield self.values[:, strip, slot : slot + count, : columns.shape[2]], columns

    def export(self, length: int) -> LayerState:
        state = tuple(np.empty(shape, self.keys.dtype) for shape in state_shapes(self._spec, length))
        for own, given in self._views(state, length):
            given[...] = own
        return state

    def fill(self, state: LayerState, length: int) -> None:
        for own, given in self._views(state, length):
            own[...] = within_range(given, own.dtype)
