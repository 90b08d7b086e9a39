"""The description of a model: its sizes, and what each layer is made of. `ops.py` turns it into work."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .quant import Floats


@dataclass(frozen=True)
class Rope:
    """Rotary position embedding: each pair of values in a head turns by its own angle at each position."""

    theta: float = 1e4
    factor: float = 1.0  # by which the turning is slowed, to stretch the context
    # Llama 3 slows only the slow pairs: (original context, low, high). A pair that made under `low` turns in
    # the original context is slowed, one that made over `high` is not, and those between are blended.
    blend: tuple[int, float, float] | None = None

    def frequencies(self, head_size: int) -> Floats:
        """Radians a position, (head_size / 2,)."""
        plain = (
            (self.theta ** (-np.arange(0, head_size, 2) / head_size)).astype(np.float32).astype(np.float64)
        )
        kept = 0
        if self.blend:
            context, low, high = self.blend
            kept = np.interp(context * plain / math.tau, [low, high], [0, 1])
        return (plain * (kept + (1 - kept) / self.factor)).astype(np.float32)


@dataclass(frozen=True)
class Attention:
    """Causal self-attention. With fewer `kv_heads` than `heads` it is grouped-query attention (GQA)."""

    heads: int
    kv_heads: int
    head_size: int  # heads × head_size need not equal the model's dim
    rope: Rope = field(default_factory=Rope)
    qkv_bias: bool = False
    out_bias: bool = False
    qk_norm: bool = False  # an RMSNorm on each query and key head, before RoPE

    @property
    def q_dim(self) -> int:
        return self.heads * self.head_size

    @property
    def kv_dim(self) -> int:
        return self.kv_heads * self.head_size


@dataclass(frozen=True)
class SwiGlu:
    """The dense feed-forward block: down(silu(gate(x)) × up(x))."""

    ffn_dim: int


@dataclass(frozen=True)
class LayerSpec:
    """A token mixer, then a feed-forward block. Each reads the normed residual stream, and adds to it."""

    mixer: Attention
    ffn: SwiGlu


@dataclass(frozen=True)
class Config:
    dim: int  # width of the residual stream
    layers: tuple[LayerSpec, ...]
    vocab: int
    context: int  # positions that the model was trained on
    norm_eps: float = 1e-5

    @property
    def layer(self) -> LayerSpec:
        """The spec that every layer has. The fused kernels are built for one."""
        (spec,) = set(self.layers)
        return spec

    def with_attention(self, **changes: Any) -> "Config":
        """The same, with these fields of every layer's `Attention` changed."""
        layers = (replace(layer, mixer=replace(layer.mixer, **changes)) for layer in self.layers)
        return replace(self, layers=tuple(layers))


def llama_config(
    dim: int,
    ffn_dim: int,
    layers: int,
    heads: int,
    kv_heads: int,
    head_size: int,
    vocab: int,
    context: int,
    norm_eps: float = 1e-5,
) -> Config:
    """A model whose layers are all Llama's."""
    spec = LayerSpec(Attention(heads, kv_heads, head_size), SwiGlu(ffn_dim))
    return Config(dim, (spec,) * layers, vocab, context, norm_eps)
