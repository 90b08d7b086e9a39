"""A Llama-family model: its sizes, its weights, and what is needed to turn text into tokens."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..formats.files import File
from ..system.errors import UserError
from ..text.chat import ChatTemplate
from ..text.tokenizer import Tokenizer
from .quant import PRECISIONS, Floats
from .tensors import Tensor

DEFAULT_CONTEXT = 4096
"""The most positions that a KV cache is sized for, unless more are asked for."""

Matrix = TypeVar("Matrix")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Config:
    dim: int
    hidden: int  # width of the feed-forward block
    layers: int
    heads: int
    kv_heads: int
    head_size: int  # heads × head_size need not equal dim
    vocab: int
    context: int  # positions that the model was trained on
    norm_eps: float = 1e-5

    @property
    def q_dim(self) -> int:
        return self.heads * self.head_size

    @property
    def kv_dim(self) -> int:
        return self.kv_heads * self.head_size


@dataclass(frozen=True, eq=False)
class Layer(Generic[Matrix]):
    """Within a head, the rows of `wq` and `wk` are ordered so that RoPE turns adjacent pairs."""

    attention_norm: Floats  # (dim,)
    wq: Matrix  # (q_dim, dim)
    wk: Matrix  # (kv_dim, dim)
    wv: Matrix  # (kv_dim, dim)
    wo: Matrix  # (dim, q_dim)
    ffn_norm: Floats  # (dim,)
    gate: Matrix  # (hidden, dim)
    up: Matrix  # (hidden, dim)
    down: Matrix  # (dim, hidden)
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
    classifier: Matrix  # (vocab, dim); the embedding itself when they are tied
    rope_frequencies: Floats  # (head_size / 2,) radians a position, with any scaling applied
    tuned_like: "Weights | None" = None  # a probe for validation takes the launch shapes of its model

    @property
    def tied(self) -> bool:
        return self.classifier is self.embedding

    def multiplied(self) -> Iterator[Matrix]:
        """The matrices that one token reads whole, in the order of the forward pass."""
        for layer in self.layers:
            yield from (getattr(layer, name) for name in MATRICES)
        yield self.classifier

    def matrices(self) -> list[Matrix]:
        """Every matrix, once."""
        return [*self.multiplied()] + ([] if self.tied else [self.embedding])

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
        classifier = embedding if self.tied else matrix(self.classifier)
        final_norm = vector(self.final_norm)
        return Network(self.config, embedding, layers, final_norm, classifier, self.rope_frequencies)

    def cut(self, layers: int) -> "Network[Matrix]":
        """The same network with only its first `layers` layers."""
        kept = self.layers[:layers]
        return replace(self, config=replace(self.config, layers=len(kept)), layers=kept)

    def rope_table(self, context: int) -> NDArray[np.float32]:
        """The cosine and sine by which each pair turns: (context, head_size / 2, 2)."""
        angles = np.outer(np.arange(context, dtype=np.float32), self.rope_frequencies)
        return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


Weights = Network[Tensor]


def rope_frequencies(head_size: int, theta: float) -> Floats:
    return (theta ** (-np.arange(0, head_size, 2) / head_size)).astype(np.float32)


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
    """Whether a tuned backend keeps an f32 KV cache for these weights, rather than f16."""
    return all(tensor.encoding == "f32" for tensor in weights.matrices())


def parameter_count(weights: Weights) -> int:
    return sum(t.rows * t.columns for t in weights.matrices()) + sum(v.size for v in weights.vectors())


def weight_bytes(weights: Weights) -> int:
    return sum(t.nbytes for t in weights.matrices()) + sum(v.nbytes for v in weights.vectors())


def cache_bytes(config: Config, positions: int, f32: bool) -> int:
    """The size of the keys and values of `positions` positions."""
    return 2 * config.layers * positions * config.kv_dim * (4 if f32 else 2)


@dataclass(frozen=True, eq=False)
class Model:
    name: str  # short, for labels
    source: str  # what opens it again: an absolute path or `shape:NAME`
    weights: Weights
    stored_as: str  # the file's own name for its precision: "f32", "bf16", "Q4_K_M"
    tokenizer: Tokenizer
    stop_tokens: frozenset[int]
    chat: ChatTemplate | None = None
    random: bool = False  # a shape: the weights are random and the text means nothing
    notes: tuple[str, ...] = ()  # what the user should be told, such as a type that runs converted
    files: tuple[File, ...] = ()  # that its weights are read from

    @property
    def config(self) -> Config:
        return self.weights.config

    def require_unchanged(self) -> None:
        for file in self.files:
            file.require_unchanged()

    def context_for(self, asked: int | None = None, needed: int = 0) -> int:
        """The positions to size a cache for: what was asked, or a default that a shape grows to `needed`."""
        if asked is None:
            default = min(self.config.context, DEFAULT_CONTEXT)
            return max(default, needed) if self.random else default
        if asked < 2:
            raise UserError(f"A context of {asked} is too short: it needs room for at least 2 tokens.")
        if asked > self.config.context and not self.random:
            raise UserError(
                f"{self.name} was trained on {self.config.context:,} positions, and {asked:,} were asked "
                "for. Choose a shorter context."
            )
        return asked
