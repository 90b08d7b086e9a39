"""Matrices of random weights, which are made as they are read."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..model.quant import BLOCK, BLOCK_ENCODINGS, FLOAT_TYPES, Codes, round_up
from ..model.tensors import Nibbles, Rows, Tensor

POOL_BLOCKS = 262_147
"""A prime, so that no two of this many rows are alike. It is above any shape's vocabulary."""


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


class Pool:
    """Blocks of weights, one to each row of `source`, which are read once and then kept."""

    def __init__(self, source: Tensor) -> None:
        self._source, self.encoding = source, source.encoding
        self._converted: dict[str, Pool] = {}

    @classmethod
    def for_rows_of(cls, columns: int, seed: tuple[int, int], encoding: str, gain: float) -> "Pool":
        """Its rows of `columns` are like a `RandomTensor`'s. The last of them runs on past `POOL_BLOCKS`."""
        blocks = columns // BLOCK
        return cls(RandomTensor(POOL_BLOCKS + blocks, BLOCK, seed, encoding, gain / blocks**0.5))

    @cached_property
    def blocks(self) -> Rows:
        return self._source.read(0, self._source.rows)

    @cached_property
    def nibbles(self) -> Nibbles | None:
        if not isinstance(blocks := self.blocks, Codes) or blocks.minimums is not None:
            return None
        if BLOCK_ENCODINGS[self.encoding].bits != 4:
            return None
        low, high = np.hsplit(blocks.codes, 2)
        return Nibbles((low | high << 4).astype(np.uint8), blocks.scales.astype(np.float16))

    def converted(self, encoding: str) -> "Pool":
        return self._converted.setdefault(encoding, Pool(self._source.converted(encoding)))


class PooledTensor(Tensor):
    """Rows of whole blocks that are copied from a pool, going round it from block `first`.

    Generating and quantising 30 billion weights takes minutes, and copying them takes seconds.
    """

    def __init__(self, rows: int, columns: int, pool: Pool, first: int) -> None:
        super().__init__(rows, columns, pool.encoding)
        self._pool, self._first = pool, first

    def _rows_of(self, by_block: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
        blocks, width = self.columns // BLOCK, by_block.shape[1]
        runs = sliding_window_view(by_block.reshape(-1), blocks * width)[::width]
        return runs[(self._first + blocks * np.arange(start, min(stop, self.rows))) % POOL_BLOCKS]

    def read(self, start: int, stop: int) -> Rows:
        if not isinstance(pool := self._pool.blocks, Codes):
            return self._rows_of(pool, start, stop)
        codes, scales = self._rows_of(pool.codes, start, stop), self._rows_of(pool.scales, start, stop)
        minimums = None if pool.minimums is None else self._rows_of(pool.minimums, start, stop)
        return Codes(self.encoding, codes, scales, minimums)

    def nibbles(self, start: int, stop: int) -> Nibbles | None:
        if not (pool := self._pool.nibbles):
            return None
        packed, scales = (self._rows_of(part, start, stop) for part in pool)
        return Nibbles(packed.reshape(*scales.shape, BLOCK // 2), scales)

    def converted(self, encoding: str) -> Tensor:
        if encoding == self.encoding:
            return self
        return PooledTensor(self.rows, self.columns, self._pool.converted(encoding), self._first)


class RandomMatrices:
    """Makes the matrices of one network, each different from the last."""

    def __init__(self, seed: int) -> None:
        self._seed, self._made = seed, 0
        self._firsts = np.random.default_rng(seed)
        self._pools: dict[tuple[int, str, float], Pool] = {}

    def make(self, shape: tuple[int, ...], pooled: bool, encoding: str = "f32", gain: float = 1) -> Tensor:
        (rows, columns), seed = shape, (self._seed, self._made)
        self._made += 1
        if not pooled or columns % BLOCK:
            return RandomTensor(rows, columns, seed, encoding, gain)
        pool = self._pools.setdefault(
            (columns, encoding, gain), Pool.for_rows_of(columns, seed, encoding, gain)
        )
        return PooledTensor(rows, columns, pool, int(self._firsts.integers(POOL_BLOCKS)))
