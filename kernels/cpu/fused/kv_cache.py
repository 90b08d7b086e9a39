"""The KV cache, laid out as strips so that attention runs on the same kernel as the weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.backend.state import SequenceState
from ....core.model.config import Config
from ....core.model.quant import FLOAT_TYPES, within_range
from ..codegen.memory import zeros
from ..codegen.strips import STRIP, strip_count


class StripCache:
    """Each head's keys as the strips of a (position, head_size) matrix, and its values as its transpose's."""

    def __init__(self, config: Config, context: int, encoding: str) -> None:
        self._config, mixer, kind = config, config.layers[0].mixer, FLOAT_TYPES[encoding]
        heads = len(config.layers), mixer.kv_heads
        self.keys = zeros((*heads, strip_count(context), mixer.head_size, STRIP), kind)
        self.values = zeros((*heads, strip_count(mixer.head_size), context, STRIP), kind)
        # Or the first token would pay for fetching the pages.
        self.keys[:, :, 0] = self.values[:, :, :, 0] = 0

    def _views(self, state: SequenceState) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Each part of this cache, and the same numbers in `state`, as views of one shape."""
        whole, rest = divmod(state.length, STRIP)
        for own_keys, own_values, (keys, values) in zip(self.keys, self.values, state.layers, strict=True):
            heads, _, size = keys.shape
            yield (
                own_keys[:, :whole],
                keys[:, : whole * STRIP].reshape(heads, whole, STRIP, size).swapaxes(2, 3),
            )
            if rest:
                yield own_keys[:, whole, :, :rest], keys[:, whole * STRIP :].swapaxes(1, 2)
            for strip in range(strip_count(size)):
                columns = values[..., strip * STRIP :][..., :STRIP]
                yield own_values[:, strip, : state.length, : columns.shape[2]], columns

    def export(self, length: int) -> SequenceState:
        state = SequenceState.filled(self._config, length, lambda shape: np.empty(shape, self.keys.dtype))
        for own, given in self._views(state):
            given[...] = own
        return state

    def fill(self, state: SequenceState) -> None:
        for own, given in self._views(state):
            own[...] = within_range(given, own.dtype)
