"""Joins the stamps of the fused kernels and the host's calls into timelines, on the GPU's clock."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....core.backend.traces import COPY, KERNEL, NO_LAYER, RawSpan, Slot, Stamps
from ....core.model.config import Config
from ....core.model.op_types import Attend
from ....core.model.ops import ops
from ..runtime.calls import CallLog


def slots_of(config: Config, gap: str) -> list[Slot]:
    """What lies between each two of a token's stamps. RoPE is part of the attention kernel."""
    names = [
        ("rope+" * isinstance(op, Attend) + op.label, op.layer if op.layer < len(config.layers) else NO_LAYER)
        for op in ops(config)
    ]
    return [(KERNEL, *slot) for slot in ((gap, NO_LAYER), *names, ("sample+embed", NO_LAYER))]


class Stamper:
    """For one request. The last of `calls` must be the launch that stamps the request's start."""

    def __init__(self, slots: list[Slot], calls: CallLog) -> None:
        self._slots, self._calls = slots, calls
        self._launched_ns = calls.last_ns
        self._ahead_ns: int | None = None  # the GPU's clock, of the host's
        self._carried: list[RawSpan] = []

    def stamps(self, times_ns: np.ndarray, began_ns: int, copy_ns: int) -> Stamps:
        """`times_ns` has each token's stamps and end. The last call must be the wait for these tokens."""
        edges = np.empty((len(times_ns), len(self._slots) + 1), np.int64)
        edges[:, 1:], edges[0, 0], edges[1:, 0] = times_ns, began_ns, times_ns[:-1, -1]
        ended_ns = int(edges[-1, -1])
        if self._ahead_ns is None:
            self._ahead_ns = began_ns - self._launched_ns
        # The host cannot have woken before the copy was done.
        ahead = self._ahead_ns = max(self._ahead_ns, ended_ns + copy_ns - self._calls.last_ns)
        calls, totals = self._calls.take()
        own = [(lane, name, layer, start + ahead, end + ahead) for lane, name, layer, start, end in calls]
        own.append((COPY, "copy_out", NO_LAYER, ended_ns, ended_ns + copy_ns))
        loose = [*self._carried, *own]
        self._carried = [span for span in loose if span[-1] > ended_ns]  # They reach into the next tokens.
        return Stamps(edges[:, -1], loose, self._slots, sliding_window_view(edges, 2, axis=1), totals)
