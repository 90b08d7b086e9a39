"""The `cuda` backend: the kernels of several tokens, recorded once as a graph and replayed with one call."""

import ctypes
from typing import Any

from ....core.backend.inspection import Resources
from ....core.backend.options import BackendOptions
from ....core.backend.protocols import Backend
from ....core.backend.traces import LAUNCH_GRAPH
from ....core.model.weights import Weights
from ....core.system.progress import Progress
from ..runtime.guard import guarded
from ..runtime.launch import DEPENDENT, call
from .backend import Stages, load_decoder
from .layout import Part

_NODES, _MOST_TOKENS = 1024, 16  # in a graph


class _Matrix(ctypes.Structure):
    _fields_ = (
        ("weights", ctypes.c_uint64),
        ("ahead", ctypes.c_uint64),
        ("layer", ctypes.c_int),
        ("first_output", ctypes.c_int),
    )


class Graphs:
    gap, call = "launch", LAUNCH_GRAPH

    def __init__(self, stages: Stages) -> None:
        self._stages, self._layout = stages, stages.uploaded.layout
        parts = self._layout.multiplied()
        names = {"attention", "weigh_tokens", "next_token", *(part.kernel for part in parts)}
        attribute = DEPENDENT if stages.tuning.dependent_launch else None
        self._kernels = {name: stages.kernel(name, attribute) for name in names}
        for kernel in self._kernels.values():
            kernel.prefer_shared(50)
        self._open = stages.program.kernel("open_graph", stages.stream, 1)
        self._open.prefer_shared(50)
        self.unit = min(max(1, _NODES // (len(parts) + len(self._layout.layers) + 2)), _MOST_TOKENS)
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

    def _launch_token(self, sampled: bool) -> None:
        kernels, model, tuning = self._kernels, self._stages.buffers.model, self._stages.tuning
        layers = self._layout.layers
        prefetch = tuning.prefetch_layer and self._layout.uniform
        for layer, parts in enumerate(layers):
            for index, part in enumerate(parts):
                if part.stage == "out":
                    kernels["attention"](tuning.attend_grid, model, layer)
                self._project(part, layer, layers[(layer + 1) % len(layers)][index] if prefetch else None)
        self._project(self._layout.lm_head, len(layers), None)
        if sampled:
            kernels["weigh_tokens"](tuning.grid, model)
        kernels["next_token"](1, model)

    def _project(self, part: Part, layer: int, ahead: Part | None) -> None:
        stages, address = self._stages, self._stages.uploaded.address
        matrix = _Matrix(address(part), address(ahead) if ahead else 0, layer, part.first_output)
        self._kernels[part.kernel](stages.tuning.grid, stages.buffers.model, matrix)

    def queue(self, tokens: int, sampled: bool) -> int:
        sizes = [self.unit] * (tokens // self.unit) + [1] * (tokens % self.unit)
        for size in sizes:
            call("cuGraphLaunch", self._graphs[size, sampled].graphExec, self._stages.stream.ptr)
        return len(sizes)

    def resources(self) -> list[Resources]:
        tuning = self._stages.tuning
        uses = {part.kernel: (part.stage, tuning.grid) for part in self._layout.multiplied()}
        uses["attention"] = "attention", tuning.attend_grid
        uses |= {"weigh_tokens": ("sample", tuning.grid), "next_token": ("sample", 1)}
        return [self._kernels[name].resources(*use) for name, use in uses.items()]


def load(weights: Weights, setup: BackendOptions, context: int, progress: Progress, **tuning: Any) -> Backend:
    return guarded(setup.device, lambda: load_decoder(weights, context, progress, Graphs, False, **tuning))
