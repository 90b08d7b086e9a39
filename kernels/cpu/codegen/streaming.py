"""The order in which a strip is read, and the prefetches that keep memory busy meanwhile.

The hardware's own guesses stop at every page, and keep few requests in flight for any one stream. So on
some processors a thread makes several streams of its weights, in one of two ways. It prefetches several
pages side by side while it reads in order, or it reads several parts of a strip in turn.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from ....core.model.quant import BLOCK
from .isa import Isa
from .strips import LINE_BYTES, strip_bytes
from .vector_dsl import I64, Pointer, Value, Variable, constant, loop, maximum, when, where

_PAGE_BYTES = 4096
_NARROW = 512  # A model with fewer columns fits in the cache, where one stream is faster than several.
_SHORTEST_DIVIDED = 8 * _PAGE_BYTES  # A shorter strip is read faster in order.


def _in_order(first: Pointer, size: int) -> list[Pointer]:
    return [first + line for line in range(0, size, LINE_BYTES)]


def _abreast(reading: Pointer, size: int, pages: int) -> list[Pointer]:
    """While one group of `pages` pages is read in order, lines of the next group's pages side by side."""
    group = pages * _PAGE_BYTES
    read = reading.address & (group - 1)
    reached = reading + (group - read + read // pages)
    places = product(range(pages), range(0, -(-size // pages), LINE_BYTES))
    return [reached + (page * _PAGE_BYTES - line) for page, line in places]


@dataclass(frozen=True)
class Reading:
    """The `size` bytes at `start` that a kernel is about to use, from a strip of so many `columns`."""

    isa: Isa
    columns: Value
    start: Pointer
    size: int
    ahead: Value | int  # bytes from here to what the same stream will soon need

    def prefetch(self, share: int = 0, shares: int = 1) -> None:
        """Ask for as many bytes further on. Asked for in `shares`, they leave no gap in long arithmetic."""

        def ask(lines: list[Pointer]) -> None:
            for line in lines[share * len(lines) // shares : (share + 1) * len(lines) // shares]:
                line.prefetch(level=1)

        if self.isa.pages_abreast == 1:
            ask(_in_order(self.start + self.ahead, self.size))
            return
        with when(self.columns < _NARROW):
            ask(_in_order(self.start + self.ahead, self.size))
        with when(self.columns >= _NARROW):
            ask(_abreast(self.start, self.size, self.isa.pages_abreast))


def read_blocks(isa: Isa, encoding: str, strip: Pointer, columns: Value) -> Iterator[tuple[Value, Reading]]:
    """A loop over the number and the bytes of each block of a quantised strip.

    Rounding depends on their order, so that is the same for any number of inputs.
    """
    size, blocks = strip_bytes(encoding, BLOCK), (columns + (BLOCK - 1)) // BLOCK
    if isa.streams == 1:
        for index in loop(blocks):
            yield index, Reading(isa, columns, strip + index * size, size, isa.codes_ahead)
        return
    is_long = blocks * size >= _SHORTEST_DIVIDED
    length = where(is_long, (blocks + (isa.streams - 1)) // isa.streams, 1)  # 1 leaves the blocks in order
    for done in loop(length):
        # At its end, a stream goes on in the same part of the next strip.
        is_ending = is_long & (done * size + isa.codes_ahead >= length * size)
        ahead = where(is_ending, (blocks - length) * size, 0) + isa.codes_ahead
        for index in loop(blocks, length, done):
            yield index, Reading(isa, columns, strip + index * size, size, ahead)


class NextStrip:
    """Tiles that go over a cached strip in several `passes` bring in the next between them.

    A pass takes its columns `step` at a time.
    """

    def __init__(self, encoding: str, strip: Pointer, columns: Value, step: int, passes: Value) -> None:
        self._strip, self._passes = strip, passes
        self._share = constant(strip_bytes(encoding, step) - 1, I64) // maximum(passes, 1) + 1
        self._fetched = Variable(columns * strip_bytes(encoding, BLOCK) // BLOCK)  # bytes from `strip` on

    def prefetch(self, reading: Reading) -> None:
        """Ask for this step's share of the next strip. A single pass streams its own strip instead."""
        with when(self._passes < 2):
            reading.prefetch()
        with when(self._passes > 1):
            first = self._strip + self._fetched.value
            first.prefetch(level=2)  # With a whole batch of inputs, this one line is enough.
            for line in loop(self._share, LINE_BYTES, LINE_BYTES):
                (first + line).prefetch(level=2)
            self._fetched.value += self._share
