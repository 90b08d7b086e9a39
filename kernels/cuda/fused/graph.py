"""The `cuda` backend: the kernels of several tokens, recorded once as a graph and replayed with one call."""

from collections.abc import Iterator
from typing import Any

from ....core.backend.inspection import Resources
from ....core.backend.options import BackendOptions
from ....core.backend.protocols import Backend
from ....core.backend.traces import LAUNCH_GRAPH
from ....core.model.op_types import Attend
from ....core.model.ops import ops
from ....core.model.weights import Weights
from ....core.system.progress import Progress
from ..runtime.guard import guarded
from ..runtime.launch import DEPENDENT, call
from .backend import Stages, load_decoder
from .structs import MATRIX

_NODES, _MOST_TOKENS = 1024, 16  # in a graph


Launch = tuple[str, int, Any]
"""A kernel, its blocks, and its argument after the model."""


class Graphs:
    gap, call = "launch", LAUNCH_GRAPH

    def __init__(self, stages: Stages) -> None:
        self._stages, self._layout = stages, stages.uploaded.layout
        self._forward = list(self._launches())
        names = {"weigh_tokens", "next_token", *(name for name, _, _ in self._forward)}
        attribute = DEPENDENT if stages.tuning.dependent_launch else None
        self._kernels = {name: stages.kernel(name, attribute) for name in names}
        for kernel in self._kernels.values():
            kernel.prefer_shared(50)
        self._open = stages.program.kernel("open_graph", stages.stream, 1)
        self._open.prefer_shared(50)
        self.unit = min(max(1, _NODES // (len(self._forward) + 2)), _MOST_TOKENS)
        self._graphs = {
            (tokens, sampled): self._record(tokens, sampled)
            for tokens in {1, self.unit}
            for sampled in (False, True)
        }

    def _record(self, tokens: int, sampled: bool) -> Any:
        stream = self._stages.stream
        stream.begin_capture()
        try:
            self._open(1)
            for _ in range(tokens):
                self._launch_token(sampled)
        finally:
            graph = stream.end_capture()
        graph.upload(stream)
        return graph

    def _launches(self) -> Iterator[Launch]:
        """One forward pass."""
        stages, layout, tuning = self._stages, self._layout, self._stages.tuning
        first, layers_bytes = stages.uploaded.memory.data.ptr, layout.lm_head.offset
        prefetch = tuning.prefetch_layer and layout.uniform
        for op in ops(layout.weights.config):
            if isinstance(op, Attend):
                yield "attention", tuning.attend_grid, op.layer
            for part in layout.parts(op):
                next_layers = first + (part.offset + layout.layer_bytes) % layers_bytes
                matrix = MATRIX.pack(
                    weights=first + part.offset,
                    ahead=next_layers if prefetch and part is not layout.lm_head else 0,
                    layer=op.layer,
                    first_output=part.first_output,
                )
                yield part.kernel, tuning.grid, matrix

    def _launch_token(self, sampled: bool) -> None:
        kernels, model = self._kernels, self._stages.buffers.model
        for name, blocks, argument in self._forward:
            kernels[name](blocks, model, argument)
        if sampled:
            kernels["weigh_tokens"](self._stages.tuning.grid, model)
        kernels["next_token"](1, model)

    def queue(self, tokens: int, sampled: bool) -> int:
        sizes = [self.unit] * (tokens // self.unit) + [1] * (tokens % self.unit)
        for size in sizes:
            call("cuGraphLaunch", self._graphs[size, sampled].graphExec, self._stages.stream.ptr)
        return len(sizes)

    def resources(self) -> list[Resources]:
        tuning = self._stages.tuning
        uses = {part.kernel: (part.op.stage, tuning.grid) for part in self._layout.multiplied()}
        uses["attention"] = "attention", tuning.attend_grid
        uses |= {"weigh_tokens": ("sample", tuning.grid), "next_token": ("sample", 1)}
        return [self._kernels[name].resources(*use) for name, use in uses.items()]


def load(weights: Weights, setup: BackendOptions, context: int, progress: Progress, **tuning: Any) -> Backend:
    return guarded(setup.device, lambda: load_decoder(weights, context, progress, Graphs, False, **tuning))
