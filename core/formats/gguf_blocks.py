"""GGUF's quantised blocks, unpacked exactly into the encodings that the backends multiply.

Each function takes blocks (count, bytes a block), and gives their integer codes, scales and minimums.
"""

from collections.abc import Callable
from functools import cache, partial

import gguf
import numpy as np

from ..model.quant import BLOCK, FLOAT_TYPES, Codes, Floats
from ..model.tensors import Nibbles, Tensor
from .files import Bytes
from .mxfp4 import Mxfp4Tensor
from .stored import FileTensor, StoredTensor, float_tensor

Unpacked = tuple[Bytes, Floats, Floats | None]


def _half(blocks: Bytes, at: int) -> Floats:
    """The f16 at byte `at` of each block: (count, 1)."""
    return blocks[:, at : at + 2].view(np.float16).astype(np.float32)


def _fields(packed: Bytes, bits: int, run: int) -> Bytes:
    """Split bytes into fields of `bits`: the lowest field of `run` bytes, then their next, and so on."""
    word = np.dtype(f"u{min(run, 8)}")  # several bytes at a time
    words = np.ascontiguousarray(packed).reshape(-1)
    whole_run = np.dtype((np.void, run))
    mask = int.from_bytes(bytes([2**bits - 1]) * word.itemsize)
    fields = np.empty((words.size // run, 8 // bits), whole_run)
    for index in range(8 // bits):
        fields[:, index] = (words.view(word) >> index * bits & mask).view(whole_run)
    return fields.view(np.uint8).reshape(len(packed), -1)


def _with_high_bits(low: Bytes, high: Bytes) -> Bytes:
    return np.add(low, high * np.uint8(16), out=low)


def _five_bits(packed: Bytes) -> Bytes:
    """Four bytes of fifth bits, then sixteen of nibbles."""
    fifths = np.unpackbits(packed[:, :4].reshape(-1), bitorder="little").reshape(-1, 32)
    return _with_high_bits(_fields(packed[:, 4:], 4, 16), fifths)


def _q8_0(blocks: Bytes) -> Unpacked:
    return blocks[:, 2:] ^ np.uint8(0x80), _half(blocks, 0), None


def _q4_0(blocks: Bytes) -> Unpacked:
    return _fields(blocks[:, 2:], 4, 16), _half(blocks, 0), None


def _q4_1(blocks: Bytes) -> Unpacked:
    return _fields(blocks[:, 4:], 4, 16), _half(blocks, 0), _half(blocks, 2)


def _q5_0(blocks: Bytes) -> Unpacked:
    return _five_bits(blocks[:, 2:]), _half(blocks, 0), None


def _q5_1(blocks: Bytes) -> Unpacked:
    return _five_bits(blocks[:, 4:]), _half(blocks, 0), _half(blocks, 2)


def _k_scales(blocks: Bytes) -> tuple[Floats, Floats]:
    """Eight 6-bit scales and minimums in twelve bytes. The last four borrow their top bits from the first."""
    scales, minimums, rest = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = np.hstack([scales & 63, rest & 15 | scales >> 6 << 4], dtype=np.float32)
    minimums = np.hstack([minimums & 63, rest >> 4 | minimums >> 6 << 4], dtype=np.float32)
    return _half(blocks, 0) * scales, -_half(blocks, 2) * minimums


def _q4_k(blocks: Bytes) -> Unpacked:
    return _fields(blocks[:, 16:], 4, 32), *_k_scales(blocks)


def _q5_k(blocks: Bytes) -> Unpacked:
    codes = _with_high_bits(_fields(blocks[:, 48:], 4, 32), _fields(blocks[:, 16:48], 1, 32))
    return codes, *_k_scales(blocks)


def _q6_k(blocks: Bytes) -> Unpacked:
    codes = _with_high_bits(_fields(blocks[:, :128], 4, 64), _fields(blocks[:, 128:192], 2, 32))
    return codes, _half(blocks, 208) * blocks[:, 192:208].view(np.int8), None


def _iq4_xs(blocks: Bytes) -> Unpacked:
    scales = _with_high_bits(_fields(blocks[:, 4:8], 4, 1), _fields(blocks[:, 2:4], 2, 1))
    return _fields(blocks[:, 8:], 4, 16), _half(blocks, 0) * np.subtract(scales, 32, dtype=np.float32), None


# For each type: (the encoding that holds it exactly, its unpacker)
_EXACT: dict[str, tuple[str, Callable[[Bytes], Unpacked]]] = {
    "Q8_0": ("q8_0", _q8_0),
    "Q4_0": ("q4_0", _q4_0),
    "Q4_1": ("q4_1", _q4_1),
    "Q5_0": ("q5_0", _q5_0),
    "Q5_1": ("q5_1", _q5_1),
    "Q4_K": ("q4_1", _q4_k),
    "Q5_K": ("q5_1", _q5_k),
    "Q6_K": ("q6_0", _q6_k),
    "IQ4_NL": ("iq4_nl", _q4_0),  # the same bytes; its codes index a table
    "IQ4_XS": ("iq4_nl", _iq4_xs),
}


class _NibbleTensor(FileTensor):
    """Each block is an f16 scale and sixteen bytes of codes."""

    def nibbles(self, start: int, stop: int) -> Nibbles | None:
        blocks = self._stored.row_bytes(self.rows, start, stop).reshape(-1, self.columns // BLOCK, 18)
        return Nibbles(blocks[..., 2:], blocks.view(np.float16)[..., 0].copy())


def _exact_tensor(stored: StoredTensor) -> Tensor:
    encoding, unpack = _EXACT[stored.kind]
    _, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[stored.kind]]

    def decode(rows: Bytes) -> Codes:
        codes, scales, minimums = unpack(rows.reshape(-1, block_bytes))
        by_row = len(rows), -1
        minimums = None if minimums is None else minimums.reshape(by_row)
        return Codes(encoding, codes.reshape(by_row), scales.reshape(by_row), minimums)

    return (_NibbleTensor if unpack is _q4_0 else FileTensor)(stored, encoding, decode)


def converted_tensor(stored: StoredTensor) -> Tensor:
    """A type with no kernel of its own: expanded by the `gguf` package, and rounded to q8_0."""
    decode = partial(gguf.dequantize, qtype=gguf.GGMLQuantizationType[stored.kind])
    return FileTensor(stored, "f32", decode).converted("q8_0")


@cache
def reader_of(kind: gguf.GGMLQuantizationType) -> Callable[[StoredTensor], Tensor] | None:
    if kind.name.lower() in FLOAT_TYPES:
        return float_tensor
    if kind.name == "MXFP4":
        return Mxfp4Tensor
    if kind.name in _EXACT:
        return _exact_tensor
    try:
        gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[kind][1], np.uint8), kind)
    except NotImplementedError:
        return None
    return converted_tensor
