"""The number formats in which the fused backends hold weights, and conversion into them.

Every quantised type that a file can hold is one of a few block encodings here, so a backend needs
eight integer kernels rather than one for each type.
"""

from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float32]

BLOCK = 32
"""Quantised rows are padded with zeros to a multiple of this many columns."""

FLOAT_TYPES = {"f32": np.dtype(np.float32), "f16": np.dtype(np.float16), "bf16": np.dtype(ml_dtypes.bfloat16)}
PRECISIONS = ("file", "f32", "f16", "bf16", "q8_0", "q4_0")


@dataclass(frozen=True)
class BlockEncoding:
    """A weight is `scale × level + minimum`; its level is `code - zero`, or `table[code]`."""

    bits: int
    zero: int = 0
    group: int = BLOCK  # columns that share a scale
    has_minimum: bool = False
    table: tuple[int, ...] | None = None

    @property
    def bits_per_weight(self) -> float:
        """With scales and minimums held as f16."""
        return self.bits + 16 * (1 + self.has_minimum) / self.group


_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)  # doubled, to be whole numbers

BLOCK_ENCODINGS = {
    "q8_0": BlockEncoding(8, zero=128),
    "q6_0": BlockEncoding(6, zero=32, group=16),  # Q6_K
    "q5_0": BlockEncoding(5, zero=16),
    "q5_1": BlockEncoding(5, has_minimum=True),  # also Q5_K
    "q4_0": BlockEncoding(4, zero=8),
    "q4_1": BlockEncoding(4, has_minimum=True),  # also Q4_K
    "iq4_nl": BlockEncoding(4, table=_NONLINEAR),  # also IQ4_XS
    "mxfp4": BlockEncoding(4, table=_TWICE_FP4),
}


def within_range(numbers: NDArray[Any], kind: DTypeLike) -> NDArray[Any]:
    """`numbers`, with what would become infinity in `kind` set to its largest."""
    limit = np.finfo(kind).max
    return numbers.clip(-limit, limit) if numbers.itemsize > limit.itemsize else numbers


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def encoded_bytes(encoding: str, rows: int, columns: int) -> int:
    if encoding in FLOAT_TYPES:
        return rows * columns * FLOAT_TYPES[encoding].itemsize
    return int(rows * round_up(columns, BLOCK) * BLOCK_ENCODINGS[encoding].bits_per_weight) // 8


@dataclass(frozen=True)
class Codes:
    """Quantised rows, unpacked to a byte a weight: what readers give and backends repack."""

    encoding: str
    codes: NDArray[np.uint8]  # (rows, padded columns)
    scales: Floats  # (rows, groups); exact here, rounded to f16 by the backends
    minimums: Floats | None = None  # (rows, groups)

    def __getitem__(self, rows: slice | NDArray[np.integer]) -> "Codes":
        minimums = None if self.minimums is None else self.minimums[rows]
        return replace(self, codes=self.codes[rows], scales=self.scales[rows], minimums=minimums)

    def floats(self) -> Floats:
        """The weights, (rows, padded columns)."""
        kind = BLOCK_ENCODINGS[self.encoding]
        if kind.table:
            levels = np.array(kind.table, np.float32)[self.codes]
        else:
            levels = np.subtract(self.codes, kind.zero, dtype=np.float32)
        groups = levels.reshape(*self.scales.shape, kind.group)
        groups *= self.scales[..., None]
        if self.minimums is not None:
            groups += self.minimums[..., None]
        return groups.reshape(self.codes.shape)


def quantise(rows: Floats, encoding: str) -> Codes:
    """Round `rows` to q8_0 or q4_0, choosing the scales as GGUF's types of those names do."""
    count, columns = rows.shape
    if columns % BLOCK:
        rows = np.pad(rows, ((0, 0), (0, -columns % BLOCK)))
    blocks = rows.reshape(-1, BLOCK)
    lowest, highest = _fold(np.minimum, blocks), _fold(np.maximum, blocks)
    if encoding == "q8_0":
        scales = np.maximum(highest, -lowest) / np.float32(127)
    else:  # The weight farthest from zero gets level -8, whichever its sign, so that no level is wasted.
        scales = np.where(highest > -lowest, highest, lowest) / np.float32(-8)
    kind = BLOCK_ENCODINGS[encoding]
    usable = np.abs(scales) >= np.finfo(np.float32).tiny
    levels = blocks * np.divide(1, scales, out=np.zeros_like(scales), where=usable)[:, None]
    levels += np.float32(kind.zero + 0.5)
    codes = levels.astype(np.uint8)
    np.minimum(codes, 2**kind.bits - 1, out=codes)
    stored = scales.astype(np.float16).astype(np.float32)
    return Codes(encoding, codes.reshape(count, -1), stored.reshape(count, -1))


def _fold(pick: np.ufunc, blocks: Floats) -> Floats:
    """Reduce each block by pairs: NumPy is much slower along a short axis."""
    values = blocks.reshape(-1)
    while len(values) > len(blocks):
        values = pick(values[::2], values[1::2])
    return values
