"""Products of packed strips and a few inputs, traced once for each encoding.

The work is done in tiles of some rows by some inputs, whose sums stay in registers. With one input the
tile waits on memory, and prefetching is all that matters. With more, each weight that is loaded and
decoded serves them all, which is what makes a prompt faster than generation.
"""

from collections.abc import Iterator
from itertools import product

from ...core.encodings import BLOCK, BLOCK_ENCODINGS, FLOAT_TYPES, BlockEncoding
from . import layout
from .isa import Isa
from .layout import PLANE_BYTES, QUADS, STRIP
from .trace import F32, I8, I16, I32, I64, Bytes, Floats, Int, Pointer, Value, Variable, constant, fma, loop

LINE_BYTES = 64
_AHEAD_BYTES = 4096


def prefetch_ahead(stream: Pointer, size: int) -> None:
    """Ask for what follows the `size` bytes at `stream`: the hardware's own guesses stop at every page."""
    for line in range(0, size, LINE_BYTES):
        (stream + (_AHEAD_BYTES + line)).prefetch(1)


def multiply(
    isa: Isa,
    encoding: str,
    weights: Bytes,
    columns: Int,
    inputs: Bytes,
    input_bytes: Int,
    count: Int,
    out: Floats,
    out_stride: Int,
) -> None:
    """`out` (count, 32) = `inputs` (count, columns) × the strip at `weights`."""
    tile = _float_tile if encoding in FLOAT_TYPES else _quantised_tile
    done = constant(0, I64)
    for height, vectors in _tile_shapes(isa, encoding):
        for first in loop(count - (height - 1), height, done):
            xs = [inputs + (first + index) * input_bytes for index in range(height)]
            for row in loop(STRIP, vectors * isa.lanes):
                rows = [row + index * isa.lanes for index in range(vectors)]
                for (r, x), total in tile(isa, encoding, weights, columns, rows, xs).items():
                    (out + (first + x) * out_stride + rows[r]).store(total.value)
        done = count - (count - done) % height


def _tile_shapes(isa: Isa, encoding: str) -> Iterator[tuple[int, int]]:
    """(inputs, vectors of rows) of each tile, tallest first: the short ones take the inputs left over."""
    whole = STRIP // isa.lanes
    if encoding not in FLOAT_TYPES:
        yield from [(isa.registers // 4, 1), (1, min(whole, 4))]
        return
    for height in (8 if isa.lanes == 16 else 6, 4, 3, 2, 1):
        fitting = 3 * isa.registers // 4 // height
        yield height, min(whole, 1 << fitting.bit_length() - 1)


Sums = dict[tuple[int, int], Variable]
"""For each (vector of rows, input)."""


def _zeros(isa: Isa, rows: list[Value], xs: list[Pointer]) -> Sums:
    return {at: Variable(constant(0, F32, isa.lanes)) for at in product(range(len(rows)), range(len(xs)))}


def _floats(isa: Isa, encoding: str, column: Pointer, row: Value | int, lanes: int) -> Value:
    if encoding == "f32":
        return (column.view(F32) + row).load(lanes)
    bits = (column.view(I16) + row).load(lanes)
    return isa.from_half(bits) if encoding == "f16" else (bits.to(I32, signed=False) << 16).view(F32)


def _float_tile(
    isa: Isa, encoding: str, strip: Pointer, columns: Value, rows: list[Value], xs: list[Pointer]
) -> Sums:
    sums, size = _zeros(isa, rows, xs), layout.strip_bytes(encoding, 1)
    for index in loop(columns):
        column = strip + index * size
        prefetch_ahead(column, size)
        weights = [_floats(isa, encoding, column, row, isa.lanes) for row in rows]
        for x, r in product(range(len(xs)), range(len(rows))):
            sums[r, x].value = fma(weights[r], (xs[x].view(F32) + index).load(), sums[r, x].value)
    return sums


class _Block:
    """32 columns of `lanes` rows, unpacked: a weight is `scale × (code - zero) + minimum`."""

    def __init__(self, isa: Isa, encoding: str, block: Pointer, row: Value, lanes: int) -> None:
        kind = BLOCK_ENCODINGS[encoding]
        header = layout.header_bytes(encoding)
        factors = [_floats(isa, "f16", block + at, row, lanes) for at in range(0, header, 2 * STRIP)]
        self.minimum = factors.pop() if kind.has_minimum else None
        self.scales = factors
        planes = [
            ((block + (header + p * PLANE_BYTES)).view(I32) + row).load(lanes) for p in range(kind.bits)
        ]
        self.quads = [self._codes(kind, planes, quad) for quad in range(QUADS)]
        self.bits, self.zero = kind.bits, kind.zero
        if kind.table:
            table = [level ^ -128 for level in kind.table]  # as 8-bit codes
            self.quads = [isa.look_up(table, codes.view(I8)).view(I32) for codes in self.quads]
            self.bits, self.zero = 8, 128

    @staticmethod
    def _codes(kind: BlockEncoding, planes: list[Value], quad: int) -> Value:
        codes = constant(0, I32, planes[0].lanes)
        for plane, first_bit, code_bit, width in layout.fields(kind.bits, quad):
            down = first_bit - code_bit
            moved = planes[plane] >> down if down > 0 else planes[plane] << -down
            codes |= moved & layout.byte_mask(code_bit, width)
        return codes

    def add_product(self, isa: Isa, x: Pointer, total: Value) -> Value:
        """`total` plus these weights times the input block `x`."""
        about, groups = (x + BLOCK).view(F32), len(self.scales)
        for group, scale in enumerate(self.scales):
            quads = range(group * QUADS // groups, (group + 1) * QUADS // groups)
            inputs = [(x.view(I32) + quad).load().spread(isa.lanes) for quad in quads]
            dots, shift = isa.dot([self.quads[quad] for quad in quads], inputs, self.bits)
            total = fma(dots.to(F32), scale * (about + layout.INPUT_SCALE).load(), total)
            # What is left is the same for every weight of a row, so it multiplies the inputs' sum.
            offset = self.minimum or (scale * (shift - self.zero) if shift != self.zero else None)
            if offset is not None:
                which = layout.INPUT_SUM if groups == 1 else layout.INPUT_HALF_SUMS + group
                total = fma(offset, (about + which).load(), total)
        return total


def _quantised_tile(
    isa: Isa, encoding: str, strip: Pointer, columns: Value, rows: list[Value], xs: list[Pointer]
) -> Sums:
    sums, size = _zeros(isa, rows, xs), layout.strip_bytes(encoding, BLOCK)
    for index in loop((columns + (BLOCK - 1)) // BLOCK):
        packed = strip + index * size
        prefetch_ahead(packed, size)
        for r, row in enumerate(rows):
            block = _Block(isa, encoding, packed, row, isa.lanes)
            for x, blocks in enumerate(xs):
                sums[r, x].value = block.add_product(
                    isa, blocks + index * layout.INPUT_BLOCK_BYTES, sums[r, x].value
                )
    return sums


def unpack_row(isa: Isa, encoding: str, strip: Bytes, columns: Int, row: Int, out: Floats) -> None:
    """`out` = one row of a strip, as f32. A quantised row is written to the end of its last block."""
    if encoding in FLOAT_TYPES:
        for index in loop(columns):
            (out + index).store(
                _floats(isa, encoding, strip + index * layout.strip_bytes(encoding, 1), row, 1)
            )
        return
    for first in loop(columns, BLOCK):
        block = _Block(isa, encoding, strip + first // BLOCK * layout.strip_bytes(encoding, BLOCK), row, 1)
        for quad, codes in enumerate(block.quads):
            levels = codes.view(I8).to(I32, signed=False) - block.zero
            weights = levels.to(F32) * block.scales[quad * len(block.scales) // QUADS][0]
            (out + first + 4 * quad).store(weights + block.minimum[0] if block.minimum else weights)
