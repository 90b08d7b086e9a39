"""Random weights at the sizes of real models, for measuring speed without a download."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model.config import Attention, Config, llama_config
from ..model.model import Model
from ..model.ops import layer_shapes, outer_shapes
from ..model.quant import BLOCK, BLOCK_ENCODINGS, FLOAT_TYPES, Codes, Floats, round_up
from ..model.tensors import Rows, Tensor
from ..model.weights import MATRICES, Layer, Weights
from ..system.errors import UserError

PREFIX = "shape:"

# name: (config, whether the lm_head is the embedding)
SHAPES = {
    "15M": (llama_config(288, 768, 6, 6, 6, 48, 32000, 256), True),  # stories15M
    "42M": (llama_config(512, 1376, 8, 8, 8, 64, 32000, 1024), True),  # stories42M
    "110M": (llama_config(768, 2048, 12, 12, 12, 64, 32000, 1024), True),  # stories110M
    "135M": (llama_config(576, 1536, 30, 9, 3, 64, 49152, 8192), True),  # SmolLM2-135M
    "360M": (llama_config(960, 2560, 32, 15, 5, 64, 49152, 8192), True),  # SmolLM2-360M
    "1B": (llama_config(2048, 8192, 16, 32, 8, 64, 128256, 131072), True),  # Llama-3.2-1B
    "7B": (llama_config(4096, 11008, 32, 32, 32, 128, 32000, 4096), False),  # Llama-2-7B
}


class RandomTensor(Tensor):
    """Uniform random weights that scale a vector's norm by `gain`, generated from the seed on each read."""

    def __init__(
        self, rows: int, columns: int, seed: tuple[int, int], encoding: str = "f32", gain: float = 1
    ) -> None:
        super().__init__(rows, columns, encoding)
        self._seed, self._largest = seed, gain * (3 / columns) ** 0.5

    def _bits(self, start: int, stop: int, row_bytes: int) -> NDArray[np.uint64]:
        words = -(-row_bytes // 8)
        bits = np.random.PCG64(self._seed).advance(start * words).random_raw((stop - start) * words)
        return bits.reshape(stop - start, words)

    def read(self, start: int, stop: int) -> Rows:
        if self.encoding not in FLOAT_TYPES:
            return self._codes(start, stop)
        integers = self._bits(start, stop, 4 * self.columns).view(np.int32)[:, : self.columns]
        weights = np.multiply(integers, self._largest / 2**31, dtype=np.float32)
        return weights.astype(FLOAT_TYPES[self.encoding], copy=False)

    def _codes(self, start: int, stop: int) -> Codes:
        """Every code is as likely as any other. Scales are of either sign, and exact in f16."""
        kind, padded = BLOCK_ENCODINGS[self.encoding], round_up(self.columns, BLOCK)
        groups, span = padded // kind.group, 256 if kind.table else 2**kind.bits
        noise = self._bits(start, stop, padded + groups).view(np.uint8)
        fractions = noise[:, padded : padded + groups].view(np.int8) / np.float32(128)
        scales = (fractions + np.copysign(np.float32(0.5), fractions)) * np.float32(2 * self._largest / span)
        scales = scales.astype(np.float16).astype(np.float32)
        minimums = -scales * np.float32(span / 2) if kind.has_minimum else None
        return Codes(self.encoding, noise[:, :padded] & np.uint8(2**kind.bits - 1), scales, minimums)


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
    rng, numbers = np.random.default_rng(seed), itertools.count()
    config = replace(weights.config, layers=tuple(weights.config.layers[number] for number in layers))

    def weight(layer: int | None, name: str, shape: tuple[int, ...]) -> Tensor | Floats:
        if name not in MATRICES:
            vector = rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)
            return _tamed(config, layer, name, vector.astype(np.float32))
        encoding = getattr(weights if layer is None else weights.layers[layers[layer]], name).encoding
        gain = shape[1] ** 0.5 / config.embedding_scale if name == "embedding" else 1
        return RandomTensor(shape[0], shape[1], (seed, next(numbers)), encoding, gain)

    return _network(config, weights.tied, weight)


def random_weights(config: Config, tied: bool = True, seed: int = 0) -> Weights:
    rng, numbers = np.random.default_rng(seed), itertools.count()

    def weight(layer: int | None, name: str, shape: tuple[int, ...]) -> Tensor | Floats:
        if name in MATRICES:
            return RandomTensor(shape[0], shape[1], (seed, next(numbers)))
        vector = rng.uniform(0.5, 1.5, shape).astype(np.float32)
        if name == "final_norm":
            vector[::2] *= -1  # or a tied model would keep choosing the token that it has just read
        return _tamed(config, layer, name, vector)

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
    size = name.removeprefix(PREFIX).upper()
    if size not in SHAPES:
        known = ", ".join(PREFIX + size for size in SHAPES)
        raise UserError(f"There is no shape '{name}'. Choose one of {known}.")
    config, tied = SHAPES[size]
    weights, tokenizer = random_weights(config, tied), ShapeTokenizer(config.vocab)
    return Model(f"{size} (random)", PREFIX + size, weights, "f32", tokenizer, frozenset(), random=True)
