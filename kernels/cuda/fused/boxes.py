"""Where in the GPU's "mail" each op of a token finds its input and leaves its output."""

from typing import NamedTuple

from ....core.model.config import Config
from ....core.model.op_types import RESIDUAL, ExpertGemv, ExpertsUp, GateLayerInput, Norm, Op
from ....core.model.ops import layer_ops, opening_ops
from ....core.model.quant import BLOCK, round_up

NONE = -1


class Wiring(NamedTuple):
    """Offsets in floats, as the fields of the same names in model.cuh."""

    input: int
    output: int
    residual: int
    side: int


class Boxes:
    """A box for each activation and size, so that the zeros that pad one are never written over.

    The residual stream has three. The persistent kernel tells new values from old by their tags, so no op
    may write the box that it reads.
    """

    def __init__(self, config: Config) -> None:
        self.floats = 0
        self._offsets: dict[tuple[str, int], int] = {}
        self.stream, self._within_layer, self.final = (
            self._box(name, config.dim) for name in (RESIDUAL, "within a layer", "final")
        )
        self.shared_expert = self._box("shared", config.dim)
        self._opened = {RESIDUAL: self.stream}  # the box of each activation as a layer starts
        self.opening = self._wire(opening_ops(config), self._opened)
        self.lm_head = Wiring(self.stream, NONE, NONE, NONE)
        first_layers = {config.layers.index(spec) for spec in config.layers}
        self.layers = {
            layer: self._wire(layer_ops(config, layer), dict(self._opened)) for layer in sorted(first_layers)
        }

    def _box(self, name: str, size: int) -> int:
        if (name, size) not in self._offsets:
            self._offsets[name, size] = self.floats
            self.floats += round_up(size, BLOCK)
        return self._offsets[name, size]

    def _wire(self, ops: tuple[Op, ...], latest: dict[str, int]) -> list[Wiring]:
        """`latest` has the box that holds each activation, and is kept up to date."""
        wirings = []
        for op in ops:
            adds = op.adds if isinstance(op, Norm) else op.output == RESIDUAL
            side = (
                op.scores
                if isinstance(op, ExpertGemv)
                else op.layer_inputs
                if isinstance(op, GateLayerInput)
                else None
            )
            if op.output == RESIDUAL:
                output = self.stream if op is ops[-1] else self._within_layer
            elif isinstance(op, ExpertsUp):
                output = self._box(
                    f"{op.output} of {op.spec.ffn_dim}", op.spec.used * round_up(op.spec.ffn_dim, BLOCK)
                )
            else:
                output = self._box(op.output, op.output_size)
            wirings.append(
                Wiring(
                    latest[op.input],
                    output,
                    latest[op.output] if adds else NONE,
                    latest[side] if side else NONE,
                )
            )
            latest[op.output] = output
        return wirings
