"""The description of a model: its sizes, and what each layer is made of."""

from dataclasses import dataclass

import numpy as np

from .quant import Floats


@dataclass(frozen=True)
class Config:
    dim: int
    ffn_dim: int  # width of the feed-forward block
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


def rope_frequencies(head_size: int, theta: float) -> Floats:
    return (theta ** (-np.arange(0, head_size, 2) / head_size)).astype(np.float32)


def cache_bytes(config: Config, positions: int, f32: bool) -> int:
    """The size of the keys and values of `positions` positions."""
    return 2 * config.layers * positions * config.kv_dim * (4 if f32 else 2)
