"""The work of one token, as a list of fused steps. This is the only place that gives their order.

The CPU's token loop, the CUDA graph, CUDA prefill and the persistent kernel all follow this list, and so do
timing labels, bytes, FLOPs and the shapes of the weights. `kernels/reference/forward.py` is written by hand,
apart from it, so that each checks the other.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from .config import Attention, Config

RESIDUAL = "x"
"""The activation that runs through the whole model. An op whose output it is adds to it."""


@dataclass(frozen=True, eq=False)
class Gemv:
    """Matrices times one activation, fused with the RMSNorm before them and the bias or SwiGLU after them.

    Weights are named as the fields of `Layer`, or for the lm_head as those of `Network`.
    """

    stage: str  # as in `stages`
    layer: int  # for the lm_head, one past the last
    input: str
    output: str
    columns: int
    matrices: Mapping[str, int]  # the rows of each; their products are joined end to end
    norm: str | None = None
    bias: str | None = None
    swiglu: bool = False  # the output is silu(first product) × second product

    @property
    def rows(self) -> int:
        return sum(self.matrices.values())

    @property
    def output_size(self) -> int:
        return self.rows // 2 if self.swiglu else self.rows

    @property
    def label(self) -> str:
        return "norm+" * bool(self.norm) + self.stage + "+swiglu" * self.swiglu

    @property
    def flops(self) -> int:
        return 2 * self.rows * self.columns

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            **({self.norm: (self.columns,)} if self.norm else {}),
            **{name: (rows, self.columns) for name, rows in self.matrices.items()},
            **({self.bias: (self.rows,)} if self.bias else {}),
        }


@dataclass(frozen=True, eq=False)
class Attend:
    """RoPE on the queries and keys, the write to the KV cache, and attention over all that it holds."""

    layer: int
    input: str
    output: str
    spec: Attention
    norm: str | None = None  # of each query and key head

    stage = label = "attention"

    @property
    def output_size(self) -> int:
        return self.spec.q_dim

    @property
    def flops(self) -> int:
        """For each position in the KV cache."""
        return 4 * self.spec.q_dim

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {self.norm: (2, self.spec.head_size)} if self.norm else {}


Op = Gemv | Attend


def layer_ops(config: Config, layer: int) -> tuple[Op, ...]:
    dim, mixer, ffn_dim = config.dim, config.layers[layer].mixer, config.layers[layer].ffn.ffn_dim
    qkv = {"wq": mixer.q_dim, "wk": mixer.kv_dim, "wv": mixer.kv_dim}
    gate_up = {"gate": ffn_dim, "up": ffn_dim}
    qkv_bias, out_bias, qk_norm = (
        name if getattr(mixer, name) else None for name in ("qkv_bias", "out_bias", "qk_norm")
    )
    return (
        Gemv("qkv", layer, RESIDUAL, "qkv", dim, qkv, norm="attention_norm", bias=qkv_bias),
        Attend(layer, "qkv", "mixed", mixer, norm=qk_norm),
        Gemv("out", layer, "mixed", RESIDUAL, mixer.q_dim, {"wo": dim}, bias=out_bias),
        Gemv("gate_up", layer, RESIDUAL, "hidden", dim, gate_up, norm="ffn_norm", swiglu=True),
        Gemv("down", layer, "hidden", RESIDUAL, ffn_dim, {"down": dim}),
    )


def lm_head_op(config: Config) -> Gemv:
    matrices = {"lm_head": config.vocab}
    return Gemv("logits", len(config.layers), RESIDUAL, "logits", config.dim, matrices, norm="final_norm")


@functools.lru_cache(16)
def ops(config: Config) -> tuple[Op, ...]:
    """Everything between the embedding look-up and the sampler."""
    return *(op for layer in range(len(config.layers)) for op in layer_ops(config, layer)), lm_head_op(config)


def gemvs(config: Config) -> list[Gemv]:
    return [op for op in ops(config) if isinstance(op, Gemv)]


def layer_shapes(config: Config, layer: int) -> dict[str, tuple[int, ...]]:
    """The shape of each of a layer's weights, in the order in which a token reads them."""
    return {name: shape for op in layer_ops(config, layer) for name, shape in op.weight_shapes().items()}


def cache_bytes(config: Config, positions: int, f32: bool) -> int:
    """The size of the keys and values of `positions` positions, all of which a token reads."""
    numbers = sum(2 * op.spec.kv_dim for op in ops(config) if isinstance(op, Attend))
    return numbers * positions * (4 if f32 else 2)
