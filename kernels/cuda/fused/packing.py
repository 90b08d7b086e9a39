"""Lays rows of weights out as formats.cuh reads them."""

import numpy as np
from numpy.typing import NDArray

from ....core.model.quant import BLOCK, BLOCK_ENCODINGS, FLOAT_TYPES, Codes, encoded_bytes, round_up
from ....core.model.tensors import Nibbles, Rows

_FLOAT_KINDS = {"f32": "FLOAT32", "f16": "FLOAT16", "bf16": "BFLOAT16"}
_NIBBLES = np.uint32(0x0F0F0F0F)


def format_type(encoding: str) -> str:
    """The C++ type that reads `encoding`."""
    if encoding in FLOAT_TYPES:
        return f"FloatFormat<{_FLOAT_KINDS[encoding]}>"
    kind = BLOCK_ENCODINGS[encoding]
    zero = 0 if kind.bits == 8 else kind.zero  # whole bytes are stored signed
    table = "".join(f", {word:#x}u" for word in np.array(kind.table or (), np.int8).view(np.uint32).tolist())
    return f"BlockFormat<{kind.bits}, {zero}, {kind.group}, {str(kind.has_minimum).lower()}{table}>"


def chunk_columns(encoding: str) -> int:
    """The columns in one 16-byte load."""
    if encoding in FLOAT_TYPES:
        return 16 // FLOAT_TYPES[encoding].itemsize
    return 16 if BLOCK_ENCODINGS[encoding].bits == 8 else 32


def row_bytes(encoding: str, columns: int) -> int:
    return round_up(encoded_bytes(encoding, 1, round_up(columns, BLOCK)), 16)


def _paired(words: NDArray[np.uint32], run: int, shift: int) -> NDArray[np.uint32]:
    """Every other run of words, with the next run shifted over it. NumPy is slow along a short axis."""
    runs = words.view(np.dtype((np.void, 4 * run)))
    first, second = (runs[start::2].copy().view(np.uint32) for start in (0, 1))
    second <<= shift
    return np.bitwise_or(first, second, out=first)


def _separated(rows: Nibbles) -> NDArray[np.uint8]:
    """A file's nibbles are already in the kernels' order. They only have to be parted from their scales."""
    count, blocks = rows.scales.shape
    packed, chunk = np.empty((count, 18 * blocks), np.uint8), np.dtype((np.void, 16))
    packed[:, : 16 * blocks].view(chunk)[...] = rows.packed.view(chunk)[..., 0]
    packed[:, 16 * blocks :].view(np.float16)[...] = rows.scales
    return packed


def pack(rows: Rows | Nibbles) -> NDArray[np.uint8]:
    """(rows, bytes), without the zeros that pad a row to `row_bytes`."""
    if isinstance(rows, Nibbles):
        return _separated(rows)
    if not isinstance(rows, Codes):
        return np.ascontiguousarray(rows).view(np.uint8)
    kind, count = BLOCK_ENCODINGS[rows.encoding], len(rows.codes)
    planes: list[np.ndarray]
    if kind.bits == 8:
        planes = [rows.codes ^ np.uint8(kind.zero)]
    else:
        quads = np.ascontiguousarray(rows.codes).view(np.uint32).reshape(-1)  # four columns a word
        high_bits = kind.bits - 4
        planes = [_paired(quads & _NIBBLES if high_bits else quads, 4, 4)]
        if high_bits:
            high = quads >> np.uint32(4) & _NIBBLES
            while high_bits < 8:
                high, high_bits = _paired(high, 1, high_bits), 2 * high_bits
            planes.append(high)
    scales = rows.scales if rows.minimums is None else np.stack([rows.scales, rows.minimums], axis=-1)
    planes.append(scales.astype(np.float16))
    return np.hstack([np.ascontiguousarray(plane).reshape(count, -1).view(np.uint8) for plane in planes])
