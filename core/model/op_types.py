"""The kinds of fused step that a token is made of. `ops.py` puts them in order.

An op reads and writes named activations. Its weights are named as the fields of `Layer` or of `Network`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from .config import Attention, DeltaNet, Experts, Glu, ShortConv

RESIDUAL = "x"
"""The activation that runs through the whole model. An op whose output it is adds to it."""

Shapes = dict[str, tuple[int, ...]]


def _present(shapes: Mapping[str | None, tuple[int, ...]]) -> Shapes:
    return {name: shape for name, shape in shapes.items() if name}


@dataclass(frozen=True, eq=False)
class Gemv:
    """Matrices times one activation, fused with the RMSNorm before them and the bias or GLU after them."""

    stage: str  # as in `stages`
    layer: int  # for the lm_head, one past the last
    input: str
    output: str
    columns: int
    matrices: Mapping[str, int]  # the rows of each; their products are joined end to end
    norm: str | None = None
    bias: str | None = None
    glu: Glu | None = None  # the output is glu(first product, second product)
    scale: float = 1.0  # of the result, with its bias
    cap: float | None = None  # the result becomes cap × tanh(result / cap)

    @property
    def rows(self) -> int:
        return sum(self.matrices.values())

    @property
    def output_size(self) -> int:
        return self.rows // 2 if self.glu else self.rows

    @property
    def label(self) -> str:
        return "+".join(filter(None, (self.norm and "norm", self.stage, self.glu and self.glu.name)))

    @property
    def flops(self) -> int:
        return 2 * self.rows * self.columns

    @property
    def share_read(self) -> float:
        """The part of its matrices that one token reads."""
        return 1

    def weight_shapes(self) -> Shapes:
        matrices = {name: (rows, self.columns) for name, rows in self.matrices.items()}
        return _present({self.norm: (self.columns,), **matrices, self.bias: (self.rows,)})


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpertGemv(Gemv):
    """A `Gemv` for each expert that the router chose. A matrix holds each expert's rows in turn."""

    spec: Experts
    scores: str  # the router's logits, and after them that of a shared expert's gate

    @property
    def flops(self) -> int:
        return self.spec.used * super().flops

    @property
    def share_read(self) -> float:
        return self.spec.used / self.spec.count

    def weight_shapes(self) -> Shapes:
        count = self.spec.count
        matrices = {name: (count * rows, self.columns) for name, rows in self.matrices.items()}
        return _present({self.norm: (self.columns,), **matrices, self.bias: (count, self.rows)})


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpertsUp(ExpertGemv):
    """Chooses the experts, and gives each one's GLU of the same input: (used, ffn_dim)."""

    @property
    def output_size(self) -> int:
        return self.spec.used * self.spec.ffn_dim

    @property
    def label(self) -> str:
        return f"{self.stage}+gate_up"

    def weight_shapes(self) -> Shapes:
        own = (name for name in ("choice_bias", "expert_scales") if getattr(self.spec, name))
        return dict.fromkeys(own, (self.spec.count,)) | super().weight_shapes()


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpertsDown(ExpertGemv):
    """Each chosen expert's down projection of its own input, mixed by the router's scores."""

    shared: str | None = None  # the shared expert's result, which joins the mix behind its gate

    @property
    def label(self) -> str:
        return f"{self.stage}+down"


@dataclass(frozen=True, eq=False)
class Attend:
    """RoPE on the queries and keys, the write to the KV cache, and attention over what it holds.

    Its input is the queries, the keys and values unless it shares a cache, and then the gate if it has one.
    """

    layer: int
    input: str
    output: str
    spec: Attention
    kv_layer: int  # whose cache it reads

    stage: ClassVar = "attention"
    label: ClassVar = stage

    @property
    def norm(self) -> str | None:
        """Of each query and key head."""
        return "qk_norm" if self.spec.qk_norm else None

    @property
    def output_size(self) -> int:
        return self.spec.q_dim

    @property
    def flops(self) -> int:
        """For each position that it sees."""
        return 4 * self.spec.q_dim

    def weight_shapes(self) -> Shapes:
        spec = self.spec
        norm = 1 if spec.shares_kv else 2, spec.head_size
        return _present({self.norm: norm, "sinks" if spec.sinks else None: (spec.heads,)})


@dataclass(frozen=True, eq=False)
class DeltaRule:
    """A delta net's convolution, the update and reading of its memory, and its gated RMSNorm.

    Its input is the queries, keys and values, the gate z, and each head's write strength b and decay a.
    """

    layer: int
    input: str
    output: str
    spec: DeltaNet

    stage: ClassVar = "delta_net"
    label: ClassVar = stage

    @property
    def output_size(self) -> int:
        return self.spec.value_dim

    @property
    def flops(self) -> int:
        """Each number of the memory is decayed, read for the key, written, and read for the query."""
        spec = self.spec
        return 7 * spec.value_dim * spec.key_size + 2 * spec.taps * spec.channels

    def weight_shapes(self) -> Shapes:
        spec = self.spec
        return {
            "conv": (spec.taps, spec.channels),
            "decay_rate": (spec.value_heads,),
            "decay_bias": (spec.value_heads,),
            "head_norm": (spec.value_size,),
        }


@dataclass(frozen=True, eq=False)
class Convolve:
    """A gated short convolution. Its input is b, c and x, each of `channels` values."""

    layer: int
    input: str
    output: str
    spec: ShortConv

    stage: ClassVar = "conv"
    label: ClassVar = stage

    @property
    def output_size(self) -> int:
        return self.spec.channels

    @property
    def flops(self) -> int:
        return 2 * (self.spec.taps + 1) * self.spec.channels

    def weight_shapes(self) -> Shapes:
        return {"conv": (self.spec.taps, self.spec.channels)}


@dataclass(frozen=True, eq=False)
class Norm:
    """An RMSNorm of a block's result: output = (output + norm(input)) × multiplier."""

    layer: int
    input: str
    output: str
    output_size: int
    norm: str
    adds: bool = True  # otherwise it replaces the output
    multiplier: str | None = None

    stage: ClassVar = "norm"
    label: ClassVar = stage
    flops: ClassVar = 0

    def weight_shapes(self) -> Shapes:
        return _present({self.norm: (self.output_size,), self.multiplier: (1,)})


@dataclass(frozen=True, eq=False)
class LayerInputs:
    """Every layer's own embedding of the token: (layers, size).

    Its input, a projection of the token's embedding, is normed a layer at a time. The result is
    (that + sqrt(size) × the token's row of `layer_embedding`) / sqrt(2).
    """

    layer: int
    input: str
    output: str
    layers: int
    size: int

    norm: ClassVar = "layer_input_norm"
    stage: ClassVar = "layer_inputs"
    label: ClassVar = stage
    flops: ClassVar = 0

    @property
    def output_size(self) -> int:
        return self.layers * self.size

    def weight_shapes(self) -> Shapes:
        return {self.norm: (self.size,)}


@dataclass(frozen=True, eq=False)
class GateLayerInput:
    """GELU of its input, times this layer's part of what `LayerInputs` gave."""

    layer: int
    input: str
    output: str
    output_size: int
    layer_inputs: str

    stage: ClassVar = "layer_inputs"
    label: ClassVar = stage
    flops: ClassVar = 0

    def weight_shapes(self) -> Shapes:
        return {}


Op = Gemv | Attend | DeltaRule | Convolve | Norm | LayerInputs | GateLayerInput
