"""Where each matrix lies in the GPU's one block of weights, and which matrices are fused."""

import itertools
from dataclasses import dataclass, replace

from ....core.model.quant import round_up
from ....core.model.tensors import Tensor
from ....core.model.weights import Layer, Weights
from .packing import row_bytes


@dataclass(frozen=True)
class Part:
    """What one kernel multiplies by: matrices of one encoding, stacked or, for gate and up, interleaved."""

    stage: str  # as in `core.stages`
    tensors: tuple[Tensor, ...]
    offset: int
    first_output: int

    @property
    def encoding(self) -> str:
        return self.tensors[0].encoding

    @property
    def rows(self) -> int:
        return sum(tensor.rows for tensor in self.tensors)

    @property
    def columns(self) -> int:
        return self.tensors[0].columns

    @property
    def row_bytes(self) -> int:
        return row_bytes(self.encoding, self.columns)

    @property
    def kernel(self) -> str:
        return f"{self.stage}_{self.encoding}_{self.rows}"

    @property
    def expansion_kernel(self) -> str:
        return f"expand_{self.encoding}_{self.columns}"


def with_fusable_gate_up(weights: Weights) -> Weights:
    """The rows of gate and up alternate, so they need one format. Where theirs differ, that is f16."""

    def fusable(layer: Layer[Tensor]) -> Layer[Tensor]:
        if layer.gate.encoding == layer.up.encoding:
            return layer
        return replace(layer, gate=layer.gate.converted("f16"), up=layer.up.converted("f16"))

    return replace(weights, layers=tuple(map(fusable, weights.layers)))


class Layout:
    """Parts lie in the order in which a token reads them."""

    def __init__(self, weights: Weights) -> None:
        self.weights, self.nbytes = weights, 0
        self.layers = [self._layer(layer) for layer in with_fusable_gate_up(weights).layers]
        self.lm_head = self._place("logits", weights.lm_head)
        self.read_bytes = self.nbytes  # by each token
        self.embedding = self.lm_head if weights.tied else self._place("embed", weights.embedding)

    def _place(self, stage: str, *tensors: Tensor, first_output: int = 0) -> Part:
        part = Part(stage, tensors, self.nbytes, first_output)
        self.nbytes += round_up(part.rows * part.row_bytes, 256)
        return part

    def _layer(self, layer: Layer[Tensor]) -> list[Part]:
        parts: list[Part] = []
        for _, alike in itertools.groupby((layer.wq, layer.wk, layer.wv), lambda tensor: tensor.encoding):
            parts.append(self._place("qkv", *alike, first_output=sum(part.rows for part in parts)))
        return [
            *parts,
            self._place("out", layer.wo),
            self._place("gate_up", layer.gate, layer.up),
            self._place("down", layer.down),
        ]

    def multiplied(self) -> list[Part]:
        return [*itertools.chain(*self.layers), self.lm_head]

    @property
    def layer_bytes(self) -> int:
        """From one layer to the next, when `uniform`."""
        return self.lm_head.offset // len(self.layers)

    @property
    def uniform(self) -> bool:
        """Every layer takes the same kernels."""
        return len({tuple(part.kernel for part in layer) for layer in self.layers}) == 1
