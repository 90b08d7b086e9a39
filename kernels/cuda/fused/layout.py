"""Where each weight lies on the GPU, and which matrices share a kernel."""

import itertools
from dataclasses import dataclass, replace

from ....core.model.op_types import Gemv, Op
from ....core.model.ops import gemvs, layer_ops, layer_shapes, lm_head_op
from ....core.model.quant import BLOCK, round_up
from ....core.model.tensors import Tensor
from ....core.model.weights import MATRICES, Layer, Weights
from .packing import row_bytes


@dataclass(frozen=True)
class Part:
    """What one kernel multiplies by: matrices of one encoding, stacked or, for gate and up, interleaved."""

    op: Gemv  # for an untied embedding, the lm_head's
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
    def row_bytes(self) -> int:
        return row_bytes(self.encoding, self.op.columns)

    @property
    def kernel(self) -> str:
        return f"{self.op.stage}_{self.encoding}_{self.rows}"

    @property
    def expansion_kernel(self) -> str:
        return f"expand_{self.encoding}_{self.op.columns}"


def with_fusable_gate_up(weights: Weights) -> Weights:
    """The rows of gate and up alternate, so they need one format. Where theirs differ, that is f16."""

    def fusable(layer: Layer[Tensor]) -> Layer[Tensor]:
        if layer.gate.encoding == layer.up.encoding:
            return layer
        return replace(layer, gate=layer.gate.converted("f16"), up=layer.up.converted("f16"))

    return replace(weights, layers=tuple(map(fusable, weights.layers)))


class Layout:
    """Matrices lie in one block, in the order in which a token reads them.

    Norms and biases lie in a table with a row for each layer, and one more for the final norm.
    """

    def __init__(self, weights: Weights) -> None:
        self.weights, self.nbytes, config = weights, 0, weights.config
        self.layer_ops = layer_ops(config, 0)
        self._parts: dict[tuple[int, str], list[Part]] = {}
        fusable = with_fusable_gate_up(weights)
        for op in gemvs(config):
            parts = self._parts[op.layer, op.stage] = []
            for _, alike in itertools.groupby(fusable.matrices_of(op), lambda tensor: tensor.encoding):
                parts.append(self._place(op, *alike, first_output=sum(part.rows for part in parts)))
        (self.lm_head,) = self.parts(lm_head_op(config))
        self.read_bytes = self.nbytes  # by each token
        self.embedding = self.lm_head if weights.tied else self._place(self.lm_head.op, weights.embedding)

        self._vector_offsets, self.vector_floats = {self.lm_head.op.norm: 0}, 0
        for name, shape in layer_shapes(config, 0).items():
            if name not in MATRICES:
                self._vector_offsets[name] = self.vector_floats
                self.vector_floats += round_up(shape[-1], BLOCK) * (shape[0] if len(shape) > 1 else 1)

    def _place(self, op: Gemv, *tensors: Tensor, first_output: int = 0) -> Part:
        part = Part(op, tensors, self.nbytes, first_output)
        self.nbytes += round_up(part.rows * part.row_bytes, 256)
        return part

    def parts(self, op: Op) -> list[Part]:
        """Attention has none, and Q, K and V have several if their encodings differ."""
        return self._parts.get((op.layer, op.stage), [])

    def multiplied(self) -> list[Part]:
        return list(itertools.chain(*self._parts.values()))

    def layer(self, number: int) -> list[Part]:
        return [part for op in self.layer_ops for part in self._parts.get((number, op.stage), ())]

    def vector_offset(self, name: str | None) -> int:
        """In floats, within a row of the table; -1 for a vector that the model lacks."""
        return self._vector_offsets[name] if name else -1

    @property
    def layer_bytes(self) -> int:
        """From one layer to the next, when `uniform`."""
        return self.lm_head.offset // len(self.weights.layers)

    @property
    def uniform(self) -> bool:
        """Every layer takes the same kernels."""
        layers = map(self.layer, range(len(self.weights.layers)))
        return len({tuple(part.kernel for part in layer) for layer in layers}) == 1
