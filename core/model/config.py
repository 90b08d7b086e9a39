"""The description of a model: its sizes, and what each layer is made of. `ops.py` turns it into work."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from .quant import Floats
from .rope import Rope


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
    v_norm: bool = False  # an RMSNorm with no gains on each value head
    window: int | None = None  # a token sees this many positions, its own among them
    scale: float | None = None  # of the scores, if not 1 / sqrt(head_size)
    # (beta, span): the scores of a query at position p are also scaled by 1 + beta × log(1 + p // span).
    sharpening: tuple[float, int] | None = None
    sinks: bool = False  # each head's softmax has one more score, a learned one, whose value is zero
    gated: bool = False  # the result is multiplied by the sigmoid of a fourth projection
    shares_kv: bool = False  # it has only queries, and reads an earlier layer's KV cache

    @property
    def q_dim(self) -> int:
        return self.heads * self.head_size

    @property
    def kv_dim(self) -> int:
        return self.kv_heads * self.head_size

    def positions_seen(self, length: int) -> int:
        """Of a sequence of `length` positions, how many its last token attends to."""
        return min(length, self.window or length)

    def slides(self, context: int) -> bool:
        """Whether a sequence of `context` positions outgrows the window."""
        return self.positions_seen(context) < context

    def query_scales(self, context: int) -> Floats:
        """What the scores of a query at each position are multiplied by: (context,)."""
        beta, span = self.sharpening or (0.0, 1)
        sharpened = 1 + beta * np.log1p(np.arange(context) // span)
        return (sharpened * (self.scale or self.head_size**-0.5)).astype(np.float32)


@dataclass(frozen=True)
class DeltaNet:
    """Gated delta net: linear attention, whose memory is one (key_size, value_size) matrix a head.

    Its queries, keys and values first pass through a short convolution. A token costs the same at any depth.
    """

    key_heads: int
    value_heads: int  # a multiple of `key_heads`
    key_size: int
    value_size: int
    taps: int = 4  # of the convolution
    tiled: bool = False  # as in a GGUF, value head h has key head h % key_heads; otherwise neighbours share

    @property
    def key_dim(self) -> int:
        return self.key_heads * self.key_size

    @property
    def value_dim(self) -> int:
        return self.value_heads * self.value_size

    @property
    def channels(self) -> int:
        """Of the convolution: the queries, keys and values."""
        return 2 * self.key_dim + self.value_dim

    def key_head(self, value_head: Any) -> Any:
        """The head of the queries and keys that `value_head` uses."""
        sharers = self.value_heads // self.key_heads
        return value_head % self.key_heads if self.tiled else value_head // sharers


@dataclass(frozen=True)
class ShortConv:
    """A gated convolution over the last few tokens: c × conv(b × x), where b, c and x are projections."""

    channels: int
    taps: int = 3


Mixer = Attention | DeltaNet | ShortConv


def is_overwritten(mixer: Mixer, context: int) -> bool:
    """Whether, within `context` positions, a token replaces some of the state that an earlier one left."""
    return not isinstance(mixer, Attention) or mixer.slides(context)


@dataclass(frozen=True)
class Glu:
    """A gated linear unit: activation(gate) × up. SwiGLU's activation is SiLU, and GeGLU's is tanh GELU."""

    name: Literal["swiglu", "geglu"] = "swiglu"
    # gpt-oss's (limit, alpha): gate is held under `limit` and up within ±`limit`, and the result is
    # gate × sigmoid(alpha × gate) × (up + 1).
    clamp: tuple[float, float] | None = None


SWIGLU, GEGLU = Glu("swiglu"), Glu("geglu")


@dataclass(frozen=True)
class Mlp:
    """The dense feed-forward block: down(glu(gate(x), up(x)))."""

    ffn_dim: int
    glu: Glu = SWIGLU


@dataclass(frozen=True)
class Experts:
    """A mixture of experts (MoE): a router scores `count` MLPs, and a token mixes the best `used` of them."""

    count: int
    used: int
    ffn_dim: int  # of each
    glu: Glu = SWIGLU
    sigmoid: bool = False  # the scores are sigmoids of the router's logits, not their softmax
    renormalise: bool = True  # the chosen scores are scaled to add up to 1
    scale: float = 1.0  # and then by this
    expert_scales: bool = False  # and by a learned number for each expert
    choice_bias: bool = False  # a bias on the scores helps to choose, and is not part of the mix
    biases: bool = False  # the router and each expert's matrices have one
    shared: Mlp | None = None  # Qwen3.5's shared expert: every token uses it, scaled by a sigmoid gate
    dense: Mlp | None = None  # Gemma 4's MLP beside the experts; it, they and the router have their own norms


@dataclass(frozen=True)
class LayerSpec:
    """A token mixer, then a feed-forward block. Each reads the normed residual stream, and adds to it."""

    mixer: Mixer
    ffn: Mlp | Experts
    post_norms: bool = False  # "sandwich" norms: each block's result is also normed, before it is added
    scaled: bool = False  # at its end, the stream is multiplied by a learned number; needs `post_norms`


@dataclass(frozen=True)
class Config:
    dim: int  # width of the residual stream
    layers: tuple[LayerSpec, ...]
    vocab: int
    context: int  # positions that the model was trained on
    norm_eps: float = 1e-5
    embedding_scale: float = 1.0
    residual_scale: float = 1.0  # of what each block adds to the residual stream; never with `post_norms`
    logit_cap: float | None = None  # soft-capping: the logits become cap × tanh(logits / cap)
    layer_input_size: int = 0  # per-layer embeddings: each layer ends by taking in this many more values

    def kv_layer(self, layer: int) -> int:
        """The layer whose KV cache `layer` reads: its own, or that of the last earlier layer of its kind."""
        mixer = self.layers[layer].mixer
        if not (isinstance(mixer, Attention) and mixer.shares_kv):
            return layer
        owner = replace(mixer, shares_kv=False)
        return max(number for number in range(layer) if self.layers[number].mixer == owner)

    @property
    def mixers(self) -> Counter[Mixer]:
        """How many layers have each kind of mixer."""
        return Counter(layer.mixer for layer in self.layers)

    @property
    def expert_layers(self) -> dict[int, Experts]:
        """The layers that route, by number."""
        return {n: layer.ffn for n, layer in enumerate(self.layers) if isinstance(layer.ffn, Experts)}

    def overwrites_state(self, context: int) -> bool:
        """Whether a token can destroy what an earlier one needed, so that going back takes a snapshot."""
        return any(is_overwritten(mixer, context) for mixer in self.mixers)

    def with_attention(self, **changes: Any) -> "Config":
        """The same, with these fields of every layer's `Attention` changed."""
        layers = (
            replace(layer, mixer=replace(layer.mixer, **changes))
            if isinstance(layer.mixer, Attention)
            else layer
            for layer in self.layers
        )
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
    spec = LayerSpec(Attention(heads, kv_heads, head_size), Mlp(ffn_dim))
    return Config(dim, (spec,) * layers, vocab, context, norm_eps)
