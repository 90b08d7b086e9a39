"""Random weights at the sizes of real models, for measuring speed without a download."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..model.config import Attention, Config
from ..model.model import Model
from ..model.ops import layer_shapes, outer_shapes
from ..model.quant import BLOCK, Floats
from ..model.tensors import Tensor
from ..model.weights import MATRICES, Layer, Weights
from ..system.errors import UserError
from .random_tensors import POOL_BLOCKS, RandomMatrices
from .shape_configs import ALL_SHAPES, SHAPES

PREFIX = "shape:"

_BIASES = "qkv_bias", "out_bias", "router_bias", "experts_gate_up_bias", "experts_down_bias"


def _network(
    config: Config, tied: bool, weight: Callable[[int | None, str, tuple[int, ...]], Any]
) -> Weights:
    """A network made of `weight(layer, name, shape)`. The layer is None for the weights outside them."""
    shapes = {name: shape for name, shape in outer_shapes(config).items() if not (tied and name == "lm_head")}
    outer = {name: weight(None, name, shape) for name, shape in shapes.items()}
    outer.setdefault("lm_head", outer["embedding"])
    layers = tuple(
        Layer[Tensor](
            **{name: weight(number, name, shape) for name, shape in layer_shapes(config, number).items()}
        )
        for number in range(len(config.layers))
    )
    return Weights(config, layers=layers, **outer)


def _tamed(config: Config, layer: int | None, name: str, vector: Floats) -> Floats:
    """Most vectors may be any numbers of about size 1. These would make the network unstable."""
    mixer = None if layer is None else config.layers[layer].mixer
    if name == "decay_rate":  # Some heads remember for a token or two, and some for hundreds.
        return -np.geomspace(0.003, 1, len(vector), dtype=np.float32) * np.abs(vector)
    if name == "qk_norm" and isinstance(mixer, Attention) and mixer.scale:
        vector[0] /= mixer.scale * mixer.head_size**0.5
    if name in ("conv", "choice_bias", "router_bias", "experts_gate_up_bias", "experts_down_bias"):
        return (np.abs(vector) - 1) * np.float32(0.2 if name == "choice_bias" else 1.5)
    return np.abs(vector) if name in ("multiplier", "expert_scales") else vector


def seeded_like(weights: Weights, layers: Sequence[int], seed: int = 0) -> Weights:
    """Random weights in the sizes and encodings of some `layers` of `weights`, with activations of size 1."""
    rng, matrices = np.random.default_rng(seed), RandomMatrices(seed)
    config = replace(weights.config, layers=tuple(weights.config.layers[number] for number in layers))

    def weight(layer: int | None, name: str, shape: tuple[int, ...]) -> Tensor | Floats:
        if name not in MATRICES:
            vector = rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)
            return _tamed(config, layer, name, vector.astype(np.float32))
        encoding = getattr(weights if layer is None else weights.layers[layers[layer]], name).encoding
        gain = shape[1] ** 0.5 / config.embedding_scale if name == "embedding" else 1
        return matrices.make(shape, math.prod(shape) > POOL_BLOCKS * BLOCK, encoding, gain)

    return _network(config, weights.tied, weight)


def random_weights(config: Config, tied: bool = True, seed: int = 0) -> Weights:
    rng, matrices = np.random.default_rng(seed), RandomMatrices(seed)

    def weight(layer: int | None, name: str, shape: tuple[int, ...]) -> Tensor | Floats:
        return matrices.make(shape, False) if name in MATRICES else _vector(rng, config, layer, name, shape)

    return _network(config, tied, weight)


def _vector(
    rng: np.random.Generator, config: Config, layer: int | None, name: str, shape: tuple[int, ...]
) -> Floats:
    vector = rng.uniform(0.5, 1.5, shape).astype(np.float32)
    if name == "final_norm":
        vector[::2] *= -1  # or a tied model would keep choosing the token that it has just read
    return _tamed(config, layer, name, vector)


def pooled_weights(config: Config, tied: bool) -> Weights:
    """Random weights for a large model. They are quick to make, and spread the tokens over the experts.

    Attention's averages and biases are nearly the same for every token. If they outweighed the embedding,
    all tokens would choose the same few experts, and a prompt would be much too fast.
    """
    rng, matrices = np.random.default_rng(0), RandomMatrices(0)
    gains = {"wo": 0.1, "embedding": 1 if tied else config.dim**0.5}

    def weight(layer: int | None, name: str, shape: tuple[int, ...]) -> Tensor | Floats:
        if name in MATRICES:
            return matrices.make(shape, name != "router", gain=gains.get(name, 1))
        if name in _BIASES:
            return (rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(0.02)
        return _vector(rng, config, layer, name, shape)

    return _network(config, tied, weight)


class ShapeTokenizer:
    """Bytes for the prompt. Every other id is shown as its number, since it stands for nothing."""

    _BOS, _FIRST_BYTE = 1, 3

    def __init__(self, size: int) -> None:
        self.size = size

    def encode(self, text: str) -> list[int]:
        return [self._BOS, *self.encode_chat(text)]

    def encode_chat(self, text: str) -> list[int]:
        return [self._FIRST_BYTE + byte for byte in text.encode(errors="replace")]

    def piece(self, token: int, previous: int | None) -> bytes:
        byte = token - self._FIRST_BYTE
        if byte < 0:
            return b""
        return bytes([byte]) if byte < 256 and (byte >= 32 or byte in b"\t\n") else b" #%d" % token


def open_shape(name: str) -> Model:
    """The model called `shape:NAME`."""
    size = next((size for size in ALL_SHAPES if size.lower() == name.lower().removeprefix(PREFIX)), None)
    if size is None:
        known = ", ".join(PREFIX + size for size in ALL_SHAPES)
        raise UserError(f"There is no shape '{name}'. Choose one of {known}.")
    config, tied = ALL_SHAPES[size]
    weights = (random_weights if size in SHAPES else pooled_weights)(config, tied)
    tokenizer = ShapeTokenizer(config.vocab)
    return Model(f"{size} (random)", PREFIX + size, weights, "f32", tokenizer, frozenset(), random=True)
