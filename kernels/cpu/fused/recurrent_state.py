"""What a delta net or a short convolution keeps between tokens, as the kernels lay it out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.backend.state import LayerState
from ....core.model.config import DeltaNet, ShortConv
from ....core.model.quant import Floats, round_up
from ....core.model.state_sizes import state_shapes
from ..codegen.strips import STRIP, strip_count


class RecurrentState:
    """The convolution's last `taps` inputs, and each head's memory as the strips of a (value, key) matrix."""

    def __init__(self, spec: DeltaNet | ShortConv, history: Floats, memory: Floats | None = None) -> None:
        self._spec, self.history, self.memory = spec, history, memory

    @staticmethod
    def shapes(spec: DeltaNet | ShortConv) -> list[tuple[int, ...]]:
        history = spec.taps, round_up(spec.channels, STRIP)
        if isinstance(spec, ShortConv):
            return [history]
        return [history, (spec.value_heads, strip_count(spec.value_size), spec.key_size, STRIP)]

    def _views(self, state: LayerState) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Each part of this state, and the same numbers in `state`, as views of one shape."""
        yield self.history[1:, : self._spec.channels], state[0]  # The oldest input is not needed again.
        if self.memory is not None:
            for strip in range(self.memory.shape[1]):
                columns = state[1][..., strip * STRIP :][..., :STRIP]
                yield self.memory[:, strip, :, : columns.shape[2]], columns

    def export(self, length: int) -> LayerState:
        state = tuple(np.empty(shape, np.float32) for shape in state_shapes(self._spec, length))
        for own, given in self._views(state):
            given[...] = own
        return state

    def fill(self, state: LayerState, length: int) -> None:
        for own, given in self._views(state):
            own[...] = given
