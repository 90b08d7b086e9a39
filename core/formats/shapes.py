"""Random weights at the sizes of real models, for measuring speed without a download."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model.config import Config, llama_config
from ..model.model import Model
from ..model.ops import layer_shapes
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


def seeded_like(weights: Weights, seed: int = 0) -> Weights:
    """Random weights in the sizes and encodings of `weights`, with every activation of about size 1."""
    rng, numbers = np.random.default_rng(seed), itertools.count()

    def matrix(tensor: Tensor) -> Tensor:
        gain = tensor.columns**0.5 if tensor is weights.embedding else 1
        return RandomTensor(tensor.rows, tensor.columns, (seed, next(numbers)), tensor.encoding, gain)

    def vector(like: Floats) -> Floats:
        return (rng.uniform(0.5, 1.5, like.shape) * rng.choice([-1, 1], like.shape)).astype(np.float32)

    return weights.map(matrix, vector)


def random_weights(config: Config, tied: bool = True, seed: int = 0) -> Weights:
    rng, numbers = np.random.default_rng(seed), itertools.count()

    def matrix(rows: int, columns: int) -> Tensor:
        return RandomTensor(rows, columns, (seed, next(numbers)))

    def vector(*shape: int) -> Floats:
        return rng.uniform(0.5, 1.5, shape).astype(np.float32)

    def layer(number: int) -> Layer[Tensor]:
        parts: dict[str, Any] = {}
        for name, shape in layer_shapes(config, number).items():
            parts[name] = matrix(*shape) if name in MATRICES else vector(*shape)
        return Layer(**parts)

    embedding = matrix(config.vocab, config.dim)
    lm_head = embedding if tied else matrix(config.vocab, config.dim)
    final_norm = vector(config.dim)
    final_norm[::2] *= -1  # or a tied model would keep choosing the token that it has just read
    layers = tuple(map(layer, range(len(config.layers))))
    return Weights(config, embedding, layers, final_norm, lm_head)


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
