"""MXFP4: blocks of 32 four-bit floats that share a power of two, the scale, whose exponent is one byte."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model.fields import brief
from ..model.quant import BLOCK, Codes
from ..model.tensors import Nibbles, Rows, Tensor
from ..system.errors import UserError
from .files import Bytes
from .stored import StoredTensor

KIND = "MXFP4"

# The encoding's levels are twice the four-bit floats, so its scales are half the file's.
_SCALES = np.ldexp(1.0, np.arange(256) - 128).astype(np.float32)
_LARGEST_EXPONENT = 128 + 15  # that of the largest power of two in f16
_HALF_SCALES = _SCALES[: _LARGEST_EXPONENT + 1].astype(np.float16)


class Mxfp4Tensor(Tensor):
    """Backends hold its scales as f16. One that is too large for that is refused.

    One that is too small rounds to zero there, as does any weight of its block in f16: all are under 4e-7.
    """

    def __init__(self, stored: StoredTensor) -> None:
        super().__init__(stored.count // stored.shape[-1], stored.shape[-1], "mxfp4")
        self._stored = stored

    def _blocks(self, start: int, stop: int) -> tuple[Bytes, Bytes]:
        """The codes (rows, blocks, 16), where byte i has columns i and i + 16, and the exponents."""
        blocks = self._stored.row_bytes(self.rows, start, stop).reshape(-1, self.columns // BLOCK, 17)
        return blocks[..., 1:], blocks[..., 0]

    def _scales(self, table: NDArray[Any], exponents: Bytes) -> NDArray[Any]:
        if (largest := int(exponents.max(initial=0))) > _LARGEST_EXPONENT:
            raise UserError(
                f"{self._stored.file.name} has MXFP4 weights with the scale 2^{largest - 127}, and the most "
                "that Llamascope can hold is 2^16. No trained model has those: download it again."
            )
        return table[exponents]

    def read(self, start: int, stop: int) -> Rows:
        packed, exponents = self._blocks(start, stop)
        codes = np.concatenate([packed & 15, packed >> 4], axis=-1, dtype=np.uint8).reshape(len(packed), -1)
        return Codes("mxfp4", codes, self._scales(_SCALES, exponents))

    def nibbles(self, start: int, stop: int) -> Nibbles | None:
        packed, exponents = self._blocks(start, stop)
        return Nibbles(packed, self._scales(_HALF_SCALES, exponents))


def _in_gguf_order(neighbours: Bytes) -> Bytes:
    """From blocks in which byte i has columns 2i and 2i + 1."""
    halves = np.ascontiguousarray(neighbours).view("<u8")  # eight bytes at a time
    first, second, low = halves[..., 0], halves[..., 1], np.uint64(0x0F0F0F0F0F0F0F0F)
    even, odd = first & low | (second & low) << 4, first >> 4 & low | second & ~low
    return np.stack([even.view(np.uint8), odd.view(np.uint8)], axis=-1).reshape(neighbours.shape)


class EarlyOllamaMxfp4(Mxfp4Tensor):
    """Ollama's first gpt-oss files have GGUF's blocks, with the codes in the order of safetensors."""

    def _blocks(self, start: int, stop: int) -> tuple[Bytes, Bytes]:
        neighbours, exponents = super()._blocks(start, stop)
        return _in_gguf_order(neighbours), exponents


class _Paired(Mxfp4Tensor):
    def __init__(self, whole: StoredTensor, codes: StoredTensor, exponents: StoredTensor) -> None:
        super().__init__(whole)
        self._codes, self._exponents = codes, exponents

    def _blocks(self, start: int, stop: int) -> tuple[Bytes, Bytes]:
        exponents = self._exponents.row_bytes(self.rows, start, stop)
        neighbours = self._codes.row_bytes(self.rows, start, stop).reshape(*exponents.shape, 16)
        return _in_gguf_order(neighbours), exponents


def with_pairs_joined(tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Safetensors keep a matrix as NAME_blocks and NAME_scales. Here it becomes one, under the first name."""
    joined = dict(tensors)
    for name, codes in tensors.items():
        partner = name.removesuffix("_blocks") + "_scales"
        if name.endswith("_blocks") and partner in joined and codes.kind == "U8":
            joined[name] = _pair(name, codes, joined.pop(partner))
    return joined


def _pair(name: str, codes: StoredTensor, exponents: StoredTensor) -> StoredTensor:
    are_bytes = all(one.kind == "U8" and one.nbytes == one.count for one in (codes, exponents))
    if not (are_bytes and exponents.shape and codes.shape == (*exponents.shape, 16)):
        raise codes.file.damaged(f"its tensor {brief(name)} and its scales are not MXFP4 blocks")
    return replace(
        codes,
        nbytes=codes.nbytes + exponents.nbytes,
        shape=(*exponents.shape[:-1], exponents.shape[-1] * BLOCK),
        kind=KIND,
        reader=lambda whole: _Paired(whole, codes, exponents),
    )
