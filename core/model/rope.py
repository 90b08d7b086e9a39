"""Rotary position embedding (RoPE), and the ways in which models stretch it to a longer context."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .quant import Floats


class Yarn(NamedTuple):
    """A pair that made over `fast` turns in the original context is not slowed; one under `slow` is."""

    context: int
    fast: float = 32.0
    slow: float = 1.0
    truncate: bool = True  # the blend between them starts and ends at a whole pair


@dataclass(frozen=True)
class Rope:
    """Each pair of values in a head turns by its own angle at each position."""

    theta: float = 1e4
    factor: float = 1.0  # by which the turning is slowed, to stretch the context
    # Llama 3 slows only the slow pairs: (original context, low, high). A pair that made under `low` turns in
    # the original context is slowed, one that made over `high` is not, and those between are blended.
    blend: tuple[int, float, float] | None = None
    yarn: Yarn | None = None
    magnitude: float = 1.0  # YaRN and LongRoPE also lengthen the pairs that they turn
    dims: int | None = None  # partial RoPE: it covers only the first `dims` values of a head
    turning_pairs: int | None = None  # Gemma 4's proportional RoPE: the slower pairs do not turn at all
    divisors: tuple[float, ...] = ()  # of each pair's frequency
    # LongRoPE: (original context, the divisors for a KV cache that is longer than that).
    long_divisors: tuple[int, tuple[float, ...]] | None = None

    def frequencies(self, head_size: int, context: int = 0) -> Floats:
        """Radians a position for each pair that it covers, in a cache of `context` positions."""
        dims = self.dims or head_size
        plain = (self.theta ** (-np.arange(0, dims, 2) / dims)).astype(np.float32).astype(np.float64)
        kept = self._share_kept(plain)
        stretched = plain * (kept + (1 - kept) / self.factor)
        if self.long_divisors and context > self.long_divisors[0]:
            stretched /= self.long_divisors[1]
        elif self.divisors:
            stretched /= self.divisors
        if self.turning_pairs is not None:
            stretched[self.turning_pairs :] = 0
        return stretched.astype(np.float32)

    def _share_kept(self, plain: NDArray[np.float64]) -> NDArray[np.floating] | float:
        """For each pair, from 0 if it is slowed by the whole factor to 1 if it is not slowed."""
        if self.blend:
            context, low, high = self.blend
            return np.interp(context * plain / math.tau, [low, high], [0, 1])
        if yarn := self.yarn:
            pairs = len(plain)
            first, last = (
                pairs * math.log(yarn.context / (turns * math.tau), self.theta)
                for turns in (yarn.fast, yarn.slow)
            )
            if yarn.truncate:
                first, last = math.floor(first), math.ceil(last)
            first, last = max(first, 0), min(last, 2 * pairs - 1)
            return 1 - np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)
        return 0.0

    def table(self, head_size: int, context: int) -> Floats:
        """The cosine and sine by which each pair of a head turns: (context, head_size / 2, 2)."""
        angles = np.outer(np.arange(context, dtype=np.float32), self.frequencies(head_size, context))
        table = np.full((context, head_size // 2, 2), (1, 0), np.float32)
        table[:, : angles.shape[1]] = np.stack([np.cos(angles), np.sin(angles)], axis=-1) * self.magnitude
        return table
