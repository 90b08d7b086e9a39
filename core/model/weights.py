"""A model's parameters, and their sizes at each precision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..system.errors import UserError
from .config import Attention, Config
from .ops import Gemv, Op, gemvs
from .quant import PRECISIONS, Floats
from .tensors import Tensor

Matrix = TypeVar("Matrix")
Other = TypeVar("Other")


@dataclass(frozen=True, eq=False)
class Layer(Generic[Matrix]):
    """Within a head, the rows of `wq` and `wk` are ordered so that RoPE turns adjacent pairs."""

    attention_norm: Floats  # (dim,)
    wq: Matrix  # (q_dim, dim)
    wk: Matrix  # (kv_dim, dim)
    wv: Matrix  # (kv_dim, dim)
    wo: Matrix  # (dim, q_dim)
    ffn_norm: Floats  # (dim,)
    gate: Matrix  # (ffn_dim, dim)
    up: Matrix  # (ffn_dim, dim)
    down: Matrix  # (dim, ffn_dim)
    qkv_bias: Floats | None = None  # (q_dim + 2 × kv_dim,)
    out_bias: Floats | None = None  # (dim,)
    qk_norm: Floats | None = None  # (2, head_size): RMSNorm gains for each query and key head, before RoPE


MATRICES = ("wq", "wk", "wv", "wo", "gate", "up", "down")
VECTORS = tuple(field.name for field in fields(Layer) if field.name not in MATRICES)


@dataclass(frozen=True, eq=False)
class Network(Generic[Matrix]):
    """The parameters of a model, with its matrices in whatever form a backend wants them."""

    config: Config
    embedding: Matrix  # (vocab, dim)
    layers: tuple[Layer[Matrix], ...]
    final_norm: Floats  # (dim,)
    lm_head: Matrix  # (vocab, dim); the embedding itself when they are tied
    rope_divisors: Floats | None = None  # (head_size / 2,): how a GGUF holds the scaling of Llama 3's RoPE
    tuned_like: "Weights | None" = None  # a probe for validation takes the launch shapes of its model

    @property
    def tied(self) -> bool:
        return self.lm_head is self.embedding

    def _weight(self, op: Op, name: str) -> Any:
        return getattr(self.layers[op.layer] if op.layer < len(self.layers) else self, name)

    def matrices_of(self, op: Gemv) -> list[Matrix]:
        return [self._weight(op, name) for name in op.matrices]

    def vector_of(self, op: Op, name: str | None) -> Floats | None:
        """`name` is the op's norm or its bias, which it may not have."""
        return self._weight(op, name) if name else None

    def multiplied(self) -> list[Matrix]:
        """The matrices that one token reads whole, in the order of the forward pass."""
        return [matrix for op in gemvs(self.config) for matrix in self.matrices_of(op)]

    def matrices(self) -> list[Matrix]:
        """Every matrix, once."""
        return self.multiplied() + ([] if self.tied else [self.embedding])

    def vectors(self) -> list[Floats]:
        found = [getattr(layer, name) for layer in self.layers for name in VECTORS]
        return [vector for vector in found if vector is not None] + [self.final_norm]

    def map(
        self, matrix: Callable[[Matrix], Other], vector: Callable[[Floats], Any] = lambda same: same
    ) -> "Network[Other]":
        """The same network with `matrix` applied to each matrix and `vector` to each norm and bias."""

        def mapped(layer: Layer[Matrix]) -> Layer[Other]:
            parts: dict[str, Any] = {name: matrix(getattr(layer, name)) for name in MATRICES}
            present = (name for name in VECTORS if getattr(layer, name) is not None)
            return Layer(**parts, **{name: vector(getattr(layer, name)) for name in present})

        layers = tuple(map(mapped, self.layers))
        embedding = matrix(self.embedding)
        lm_head = embedding if self.tied else matrix(self.lm_head)
        final_norm = vector(self.final_norm)
        return Network(self.config, embedding, layers, final_norm, lm_head, self.rope_divisors)

    def cut(self, layers: int) -> "Network[Matrix]":
        """The same network with only its first `layers` layers."""
        return self.with_layers(range(len(self.layers))[:layers])

    def with_layers(self, numbers: Sequence[int]) -> "Network[Matrix]":
        config = replace(self.config, layers=tuple(self.config.layers[number] for number in numbers))
        return replace(self, config=config, layers=tuple(self.layers[number] for number in numbers))

    def rope_table(self, mixer: Attention, context: int) -> NDArray[np.float32]:
        """The cosine and sine by which each pair turns: (context, head_size / 2, 2)."""
        frequencies = mixer.rope.frequencies(mixer.head_size)
        if self.rope_divisors is not None:
            frequencies /= self.rope_divisors
        angles = np.outer(np.arange(context, dtype=np.float32), frequencies)
        return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


Weights = Network[Tensor]


def require_precision(precision: str) -> str:
    if precision not in PRECISIONS:
        raise UserError(f"There is no precision '{precision}'. Choose one of {', '.join(PRECISIONS)}.")
    return precision


def at_precision(weights: Weights, precision: str) -> Weights:
    """`weights` with every matrix rounded to `precision` as it is read."""
    if require_precision(precision) == "file":
        return weights
    return weights.map(lambda tensor: tensor.converted(precision))


def is_f32(weights: Weights) -> bool:
    """Whether a fused backend keeps an f32 KV cache for these weights, rather than f16."""
    return all(tensor.encoding == "f32" for tensor in weights.matrices())


def parameter_count(weights: Weights) -> int:
    return sum(t.rows * t.columns for t in weights.matrices()) + sum(v.size for v in weights.vectors())


def weight_bytes(weights: Weights) -> int:
    return sum(t.nbytes for t in weights.matrices()) + sum(v.nbytes for v in weights.vectors())
