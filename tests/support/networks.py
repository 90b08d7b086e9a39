"""Small random networks that between them have every feature a backend must handle."""

import itertools
from dataclasses import replace

import numpy as np

from llamascope.core.formats.shapes import random_weights
from llamascope.core.model.config import (
    GEGLU,
    Attention,
    Config,
    DeltaNet,
    Experts,
    Glu,
    LayerSpec,
    Mlp,
    ShortConv,
    llama_config,
)
from llamascope.core.model.quant import BLOCK, BLOCK_ENCODINGS, Codes, round_up
from llamascope.core.model.rope import Rope, Yarn
from llamascope.core.model.tensors import Tensor

CONTEXT = 320


class RandomCodes(Tensor):
    """Random codes in any block encoding, scaled like `RandomTensor`."""

    def __init__(self, rows, columns, encoding, seed):
        super().__init__(rows, columns, encoding)
        kind, rng = BLOCK_ENCODINGS[encoding], np.random.default_rng(seed)
        padded = round_up(columns, BLOCK)
        span = 256 if kind.table else 2**kind.bits
        scales = rng.uniform(0.5, 1.5, (rows, padded // kind.group)) * (12 / columns) ** 0.5 / span
        scales = (scales * rng.choice([-1, 1], scales.shape)).astype(np.float16).astype(np.float32)
        minimums = -scales * np.float32(span / 2) if kind.has_minimum else None
        codes = rng.integers(0, 2**kind.bits, (rows, padded), np.uint8)
        self._codes = Codes(encoding, codes, scales, minimums)

    def read(self, start, stop):
        return self._codes[start:stop]


def quantised(weights, *encodings):
    """`weights` with its matrices replaced by random ones in each of `encodings` in turn."""
    turns = enumerate(itertools.cycle(encodings))

    def matrix(tensor):
        seed, encoding = next(turns)
        if encoding not in BLOCK_ENCODINGS:
            return tensor.converted(encoding)
        return RandomCodes(tensor.rows, tensor.columns, encoding, seed)

    return weights.map(matrix)


def with_extras(weights, bias=False, qk_norm=False):
    config = weights.config.with_attention(qkv_bias=bool(bias), out_bias=bool(bias), qk_norm=bool(qk_norm))
    return random_weights(config, weights.tied)


def first_layers(weights, count):
    config = replace(weights.config, layers=weights.config.layers[:count])
    return replace(weights, config=config, layers=weights.layers[:count])


def _network(dim, layers, tied=False, **more):
    return random_weights(Config(dim, tuple(layers), 301, CONTEXT, 1e-6, **more), tied)


def _gemma(dim, ffn, **more):
    """Windows and full attention with heads of two sizes, and then two layers that share their caches."""
    local = Attention(4, 1, 24, qk_norm=True, v_norm=True, window=9, scale=1.0)
    whole = replace(local, head_size=48, window=None, rope=Rope(1e6, turning_pairs=6))
    mixers = local, whole, local, replace(local, shares_kv=True), replace(whole, shares_kv=True)
    layers = (LayerSpec(mixer, ffn, post_norms=True, scaled=True) for mixer in mixers)
    return _network(dim, layers, True, embedding_scale=dim**0.5, logit_cap=3.0, **more)


_PLAIN = Attention(6, 2, 16)
_GATED = Attention(4, 2, 40, Rope(dims=10), qk_norm=True, gated=True)
_DELTA_NET = DeltaNet(2, 4, 24, 20)
_SHARED = Experts(12, 3, 40, shared=Mlp(56))
_SINKS = Attention(8, 2, 16, Rope(factor=4, yarn=Yarn(64), magnitude=1.1), True, True, sinks=True)
_CLAMPED = Experts(6, 2, 70, Glu(clamp=(1.0, 1.702)), biases=True)
_SIGMOID = Experts(7, 3, 48, sigmoid=True, scale=1.5, choice_bias=True)

# Between them they have every part of the newer families, in awkward sizes.
NEWER_NETWORKS = {
    "experts": _network(
        96,
        [LayerSpec(replace(_PLAIN, scale=0.1), Experts(9, 3, 45, renormalise=False))] * 2,
        embedding_scale=12.0,
        residual_scale=0.6,
    ),
    "delta-net": _network(
        90, (LayerSpec(mixer, Mlp(100)) for mixer in (_DELTA_NET, _GATED, replace(_DELTA_NET, tiled=True)))
    ),
    "delta-net-experts": _network(64, (LayerSpec(mixer, _SHARED) for mixer in (_DELTA_NET, _GATED))),
    "windows": _network(
        72,
        (
            LayerSpec(replace(_PLAIN, window=window, sharpening=(0.1, 8)), Mlp(96))
            for window in (5, None, 270)
        ),
    ),
    "sandwich": _gemma(80, Mlp(100, GEGLU), layer_input_size=20),
    "sandwich-experts": _gemma(64, Experts(8, 2, 36, GEGLU, expert_scales=True, dense=Mlp(50, GEGLU))),
    "sinks": _network(70, (LayerSpec(replace(_SINKS, window=window), _CLAMPED) for window in (7, None))),
    "convolution": _network(
        76,
        [LayerSpec(ShortConv(76), Mlp(120)), LayerSpec(_PLAIN, _SIGMOID), LayerSpec(ShortConv(76), _SIGMOID)],
    ),
}

NETWORKS = {
    "plain": random_weights(llama_config(96, 256, 2, 2, 2, 48, 320, CONTEXT)),
    "grouped-untied": random_weights(llama_config(128, 352, 3, 8, 2, 16, 1000, CONTEXT), tied=False),
    "odd-sizes": random_weights(llama_config(90, 173, 2, 9, 3, 10, 301, CONTEXT), tied=False),
    "wide-heads-bias": with_extras(
        random_weights(llama_config(64, 160, 2, 7, 1, 64, 300, CONTEXT)), bias=True
    ),
    "qk-norm": with_extras(
        random_weights(llama_config(160, 288, 2, 4, 2, 128, 300, CONTEXT, 1e-6)), qk_norm=True
    ),
}
