"""Where each thread notes when it worked on each step of a token, until Python collects that."""

import numpy as np
from numpy.typing import NDArray

from ....core.backend.traces import NO_LAYER, Stamps
from ..codegen.memory import zeros
from .records import STAMP_BYTES
from .state import State

_BYTES, _FEWEST_ROWS = 8 << 20, 16


class Ring:
    def __init__(self, state: State, lanes: list[str]) -> None:
        """`lanes` names the threads, the leader first."""
        layers = len(state.model.network.layers)
        steps = [(step.label, step.op.layer if step.op.layer < layers else NO_LAYER) for step in state.steps]
        steps = [("embed", NO_LAYER), *steps, ("sample", NO_LAYER)]
        self._slots = [(lane, *step) for lane in lanes for step in steps]
        self._slots += [(lanes[0], "wait", layer) for _, layer in steps]
        self._rows = max(_FEWEST_ROWS, _BYTES // (len(self._slots) * STAMP_BYTES))
        self._state, self._times_ns = state, zeros((self._rows, len(lanes) + 1, len(steps), 2), np.int64)
        self._times_ns.fill(0)  # or the first tokens would pay for fetching the pages
        self.record = self._times_ns.ctypes.data, self._rows, *self._times_ns.strides[:2]

    def stamps(self, first: int, ends_ns: NDArray[np.int64]) -> Stamps | None:
        """Of a request's tokens from `first` on. None if later tokens have written over them."""
        count = len(ends_ns)
        rows = self._times_ns.take(np.arange(first, first + count) % self._rows, axis=0)
        if self._state.produced - first >= self._rows:
            return None
        return Stamps(ends_ns, (), self._slots, rows.reshape(count, -1, 2))
