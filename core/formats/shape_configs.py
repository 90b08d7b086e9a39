"""The layers and sizes of the real models that `shape:NAME` stands for."""

import math
from dataclasses import replace

from ..model.config import GEGLU, Attention, Config, DeltaNet, Experts, Glu, LayerSpec, Mlp, llama_config
from ..model.rope import Rope, Yarn

# name: (config, whether the lm_head is the embedding). These are the ones that a sweep of sizes offers.
SHAPES = {
    "15M": (llama_config(288, 768, 6, 6, 6, 48, 32000, 256), True),  # stories15M
    "42M": (llama_config(512, 1376, 8, 8, 8, 64, 32000, 1024), True),  # stories42M
    "110M": (llama_config(768, 2048, 12, 12, 12, 64, 32000, 1024), True),  # stories110M
    "135M": (llama_config(576, 1536, 30, 9, 3, 64, 49152, 8192), True),  # SmolLM2-135M
    "360M": (llama_config(960, 2560, 32, 15, 5, 64, 49152, 8192), True),  # SmolLM2-360M
    "1B": (llama_config(2048, 8192, 16, 32, 8, 64, 128256, 131072), True),  # Llama-3.2-1B
    "7B": (llama_config(4096, 11008, 32, 32, 32, 128, 32000, 4096), False),  # Llama-2-7B
}


def _llama_8b() -> Config:
    rope = Rope(5e5, factor=8, blend=(8192, 1, 4))
    return llama_config(4096, 14336, 32, 32, 8, 128, 128256, 131072).with_attention(rope=rope)


def _granite_moe() -> Config:
    layer = LayerSpec(Attention(16, 8, 64, Rope(1.5e6), scale=1 / 64), Experts(32, 8, 512))
    return Config(1024, (layer,) * 24, 49155, 131072, 1e-6, embedding_scale=12, residual_scale=0.22)


def _qwen3_moe() -> Config:
    layer = LayerSpec(Attention(32, 4, 128, Rope(1e6), qk_norm=True), Experts(128, 8, 768))
    return Config(2048, (layer,) * 48, 151936, 40960, 1e-6)


def _qwen35(dim: int, layers: int, kv_heads: int, ffn: Mlp | Experts) -> Config:
    net = LayerSpec(DeltaNet(16, 32, 128, 128), ffn)
    attention = LayerSpec(Attention(16, kv_heads, 256, Rope(1e7, dims=64), qk_norm=True, gated=True), ffn)
    return Config(dim, (net, net, net, attention) * (layers // 4), 248320, 262144, 1e-6)


def _gpt_oss() -> Config:
    rope = Rope(1.5e5, factor=32, yarn=Yarn(4096, truncate=False), magnitude=1 + 0.1 * math.log(32))
    full = Attention(64, 8, 64, rope, qkv_bias=True, out_bias=True, sinks=True)
    experts = Experts(32, 4, 2880, Glu(clamp=(7.0, 1.702)), biases=True)
    pair = LayerSpec(replace(full, window=128), experts), LayerSpec(full, experts)
    return Config(2880, pair * 12, 201088, 131072)


def _gemma_e2b() -> Config:
    """Its last 20 layers share the KV caches of earlier ones, and their MLPs are twice as wide."""
    local = Attention(8, 1, 256, qk_norm=True, v_norm=True, window=512, scale=1.0)
    full = replace(local, head_size=512, window=None, rope=Rope(1e6, turning_pairs=64))
    layers = tuple(
        LayerSpec(replace(mixer, shares_kv=shares_kv), Mlp(ffn_dim, GEGLU), post_norms=True, scaled=True)
        for runs, shares_kv, ffn_dim in ((3, False, 6144), (4, True, 12288))
        for mixer in (local, local, local, local, full) * runs
    )
    return Config(
        1536, layers, 262144, 131072, 1e-6, embedding_scale=1536**0.5, logit_cap=30.0, layer_input_size=256
    )


# At f32, most of these are too large for most machines, so nothing runs them unless they are named.
NEWER_SHAPES = {
    "8B": (_llama_8b(), False),  # Llama-3.1-8B
    "1B-A400M": (_granite_moe(), True),  # granite-3.1-1b-a400m
    "30B-A3B": (_qwen3_moe(), False),  # Qwen3-30B-A3B
    "4B-hybrid": (_qwen35(2560, 32, 4, Mlp(9216)), True),  # Qwen3.5-4B
    "35B-A3B": (_qwen35(2048, 40, 2, Experts(256, 8, 512, shared=Mlp(512))), False),  # Qwen3.5-35B-A3B
    "gpt-oss-20B": (_gpt_oss(), False),
    "gemma-E2B": (_gemma_e2b(), True),  # gemma-4-E2B
}

ALL_SHAPES = SHAPES | NEWER_SHAPES
