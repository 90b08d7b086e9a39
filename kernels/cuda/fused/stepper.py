"""Runs multi-token steps, and reads their tokens and stamps back.

A batch's next step needs only this one's samples, which are on the GPU. So it is queued before the host
waits, and the GPU does not idle while Python works. If it is not wanted after all, it has only written keys
and values beyond each sequence's length. It would spoil a recurrent state, so such models do not run ahead.
"""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import cupy as cp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ....core.backend.options import STEP_ROWS
from ....core.backend.protocols import Detail, Rows, Stepped
from ....core.backend.traces import COPY_IN, COPY_OUT, LAUNCH_GRAPH, SYNCHRONISE, Stamps
from ....core.model.config import Attention
from ....core.model.quant import Floats
from ..runtime.calls import CallLog
from ..runtime.launch import call, pinned
from .stages import PROMPT_ROWS, Stages, compiled_sizes, sampling_sizes, step_size
from .stamper import slots_of
from .step import StepGraph, StepKind


class _Queued(NamedTuple):
    draws: Floats
    counts: NDArray[np.intp]  # of each sequence's rows
    graph: StepGraph
    log: NDArray[np.int64]  # on the host, once `done` has happened
    done: Any


class Stepper:
    def __init__(self, stages: Stages) -> None:
        config, tunables = stages.uploaded.layout.weights.config, stages.tunables
        self._stages, self._sizes = stages, compiled_sizes(tunables)
        self._mirrors = itertools.cycle(
            (pinned(stages.buffers.step_log.shape, np.int64), cp.cuda.Event(disable_timing=True))
            for _ in range(2)
        )
        self._runs_ahead = all(isinstance(mixer, Attention) for mixer in config.mixers)
        self._next: _Queued | None = None
        self._ended_ns = self._offset_ns = 0  # the last step's end, and the GPU's clock less the host's
        self._slots = slots_of(config, "launch")
        self._names = list(dict.fromkeys(name for _, name, _ in self._slots))
        self._name_of_slot = np.array([self._names.index(name) for _, name, _ in self._slots])
        self._used = [experts.used for experts in config.expert_layers.values()]
        kinds = [StepKind(size, True, False) for size in self._sizes if size <= PROMPT_ROWS]
        kinds += [StepKind(size, tunables.n_parallel == 1, True) for size in sampling_sizes(tunables)]
        self._graphs = {kind: StepGraph(stages, kind) for kind in kinds}

    def _graph(self, count: int, has_runs: bool, samples: bool) -> StepGraph:
        kind = StepKind(step_size(count, self._sizes), has_runs, samples)
        if kind not in self._graphs:
            self._graphs[kind] = StepGraph(self._stages, kind)
        return self._graphs[kind]

    def read(self, count: int) -> None:
        """Queue the work for the `count` rows of a prompt that the batch has been sent."""
        self._graph(count, has_runs=True, samples=False).queue()

    def _queue(self, rows: Rows, lengths: NDArray[np.intp], calls: CallLog, feeds_samples: bool) -> _Queued:
        stream, buffers, count = self._stages.stream, self._stages.buffers, len(rows.tokens)
        runs, step_log = buffers.batch.send(rows, lengths), buffers.step_log.data.ptr
        if feeds_samples:
            buffers.batch.take_tokens(step_log + 8 * len(self._slots), 8, count)
        calls.lap(COPY_IN, 1 + feeds_samples)
        graph = self._graph(count, runs.longest > 1 or len(lengths) == 1, samples=True)
        graph.queue()
        calls.lap(LAUNCH_GRAPH)
        log, done = next(self._mirrors)
        call("cuMemcpyDtoHAsync_v2", log.ctypes.data, step_log, log.nbytes, stream.ptr)
        call("cuEventRecord", done.ptr, stream.ptr)
        calls.lap(COPY_OUT)
        return _Queued(rows.draws, runs.counts, graph, log, done)

    def step(self, rows: Rows, lengths: NDArray[np.intp]) -> Stepped:
        """`lengths` has each sequence's, and is brought up to date."""
        count, calls, queued, self._next = len(rows.tokens), CallLog(), self._next, None
        calls.begin()
        began_ns: int | None = None
        if queued is None or queued.draws is not rows.draws:
            began_ns, queued = calls.last_ns, self._queue(rows, lengths, calls, feeds_samples=False)
        lengths[: len(queued.counts)] += queued.counts
        if rows.next_draws is not None and self._runs_ahead and not rows.wants_logits:
            self._next = self._queue(replace(rows, draws=rows.next_draws), lengths, calls, feeds_samples=True)
        queued.done.synchronize()
        calls.lap(SYNCHRONISE)

        log, stamps, experts = queued.log.copy(), len(self._slots), None
        made = log[stamps:][:count]
        if self._used:
            choices = log[stamps + STEP_ROWS :].view(np.int16).reshape(STEP_ROWS, -1)
            experts = choices[:count, : sum(self._used)].reshape(count, len(self._used), -1)
        return Stepped(
            made.view(np.int32)[::2],
            made.view(np.float32)[1::2],
            *self._times(log[:stamps], calls, began_ns, rows.detail),
            experts,
            queued.graph.logits[:count].get(self._stages.stream) if rows.wants_logits else None,
        )

    def _times(
        self, times_ns: NDArray[np.int64], calls: CallLog, began_ns: int | None, detail: Detail
    ) -> tuple[dict[str, int], Stamps | None]:
        """`times_ns` are the stamps and the end. The time before them is `launch`.

        It runs from `began_ns` on the host's clock, or for a step queued ahead from the last one's end.
        """
        if not self._stages.tuning.stamps:
            return {}, None
        start_ns, self._ended_ns = self._ended_ns, int(times_ns[-1])
        offset_ns = self._ended_ns - calls.last_ns
        if began_ns is None:  # The host may have come late to its wait, so an earlier offset may be truer.
            offset_ns = max(offset_ns, self._offset_ns)
        else:
            start_ns = min(began_ns + offset_ns, times_ns[0])
        self._offset_ns, edges = offset_ns, np.concatenate([[start_ns], times_ns])
        sums = np.bincount(self._name_of_slot, edges[1:] - edges[:-1]).astype(np.int64)
        kernel_ns = dict(zip(self._names, sums.tolist(), strict=True))
        if detail == Detail.TOTALS:
            return kernel_ns, None
        spans, totals = calls.take()
        loose = [
            (lane, name, layer, start + offset_ns, end + offset_ns) for lane, name, layer, start, end in spans
        ]
        return kernel_ns, Stamps(edges[-1:], loose, self._slots, sliding_window_view(edges, 2)[None], totals)
