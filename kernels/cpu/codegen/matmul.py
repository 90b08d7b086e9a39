"""Products of packed strips and a few inputs, traced once for each encoding.

The work is done in tiles of some rows by some inputs, whose sums stay in registers. With one input the
tile waits on memory, and prefetching is all that matters. With more, each weight that is loaded and
decoded serves them all, which is what makes a prompt faster than generation.
"""

from dataclasses import dataclass
from itertools import product

from ....core.model.quant import BLOCK, BLOCK_ENCODINGS, FLOAT_TYPES, BlockEncoding
from . import strips
from .isa import Isa
from .strips import BATCH, LINE_BYTES, PLANE_BYTES, QUADS, STRIP
from .vector_dsl import (
    F32,
    I8,
    I16,
    I32,
    I64,
    Bytes,
    Floats,
    Int,
    Pointer,
    Value,
    Variable,
    constant,
    fma,
    loop,
    pointer_to,
    when,
)

_UNROLL = 4  # columns a turn, so that stepping the inputs' addresses costs little
_SHORT = 4  # a tile of up to this many inputs waits on memory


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
    picks: Int,
) -> None:
    """`out` (count, 32) = `inputs` (count, columns) × the strip at `weights`.

    The inputs are consecutive, unless `picks` is the address of their numbers: an expert's tokens.
    """
    add_products = _add_float_products if encoding in FLOAT_TYPES else _add_quantised_products
    done, fetched = constant(0, I64), Variable(columns * strips.strip_bytes(encoding, BLOCK) // BLOCK)
    for height, vectors in _tile_shapes(isa, encoding):
        for first in loop(count - (height - 1), height, done):
            xs = [inputs + _picked(picks, first + index) * input_bytes for index in range(height)]
            for row in loop(STRIP, vectors * isa.lanes):
                rows = [row + index * isa.lanes for index in range(vectors)]
                places = product(range(vectors), range(height))
                sums = {place: Variable(constant(0, F32, isa.lanes)) for place in places}
                add_products(_Tile(isa, encoding, weights, fetched, rows, xs, sums), columns)
                for (r, x), total in sums.items():
                    (out + (first + x) * out_stride + rows[r]).store(total.value)
        done = count - (count - done) % height


def _picked(picks: Value, index: Value) -> Value:
    number = Variable(index)
    with when(picks > 0):
        number.value = (pointer_to(picks, I32) + index).load().to(I64)
    return number.value


def _tile_shapes(isa: Isa, encoding: str) -> list[tuple[int, int]]:
    """(inputs, vectors of rows) of each tile, tallest first: the short ones take the inputs left over."""
    whole = STRIP // isa.lanes
    if encoding not in FLOAT_TYPES:
        return [(8, 1), (1, min(whole, 4))]
    most = 5 * isa.registers // 8  # sums; the other registers hold weights and inputs
    heights = min(8, most // 2), 4, 3, 2, 1
    return [(height, max(n for n in (2, 4, 8) if n <= whole and n * height <= most)) for height in heights]


@dataclass(frozen=True)
class _Tile:
    isa: Isa
    encoding: str
    strip: Pointer
    fetched: Variable  # bytes from the strip's start, which tall tiles have asked for
    rows: list[Value]  # the first row of each vector
    xs: list[Pointer]  # the inputs
    sums: dict[tuple[int, int], Variable]  # for each (vector of rows, input)

    def prefetch(self, reading: Pointer, size: int) -> None:
        """Keep memory busy while the `size` bytes at `reading` are used.

        A short tile asks for what it will soon need, since the hardware's guesses stop at every page. Tall
        tiles go over a cached strip many times, and between them bring in the next one.
        """
        if len(self.xs) <= _SHORT:
            ahead = self.isa.floats_ahead if self.encoding in FLOAT_TYPES else self.isa.codes_ahead
            for line in range(0, size, LINE_BYTES):
                (reading + (ahead + line)).prefetch(level=1)
            return
        share = -(-size * len(self.sums) * self.isa.lanes // (BATCH * STRIP))
        for line in range(0, share, LINE_BYTES):
            (self.strip + self.fetched.value + line).prefetch(level=2)
        self.fetched.value += share


def _floats(isa: Isa, encoding: str, column: Pointer, row: Value | int, lanes: int) -> Value:
    if encoding == "f32":
        return (column.view(F32) + row).load(lanes)
    bits = (column.view(I16) + row).load(lanes)
    return isa.from_half(bits) if encoding == "f16" else (bits.to(I32, signed=False) << 16).view(F32)


def _add_float_products(tile: _Tile, columns: Value) -> None:
    isa, size = tile.isa, strips.strip_bytes(tile.encoding, 1)

    def add_column(first: Value, offset: int) -> None:
        column = tile.strip + first * size + offset * size
        weights = [_floats(isa, tile.encoding, column, row, isa.lanes) for row in tile.rows]
        for x, start in enumerate(tile.xs):
            value = (start.view(F32) + first + offset).load().spread(isa.lanes)
            for r, weight in enumerate(weights):
                tile.sums[r, x].value = fma(weight, value, tile.sums[r, x].value)

    unrolled = columns - columns % _UNROLL
    for first in loop(unrolled, _UNROLL):
        tile.prefetch(tile.strip + first * size, _UNROLL * size)
        for offset in range(_UNROLL):
            add_column(first, offset)
    for first in loop(columns, 1, unrolled):
        add_column(first, 0)


class _Block:
    """32 columns of `lanes` rows, unpacked: a weight is `scale × (code - zero) + minimum`."""

    def __init__(self, isa: Isa, encoding: str, block: Pointer, row: Value, lanes: int) -> None:
        kind = BLOCK_ENCODINGS[encoding]
        header = strips.header_bytes(encoding)
        factors = [_floats(isa, "f16", block + at, row, lanes) for at in range(0, header, 2 * STRIP)]
        self.minimum = factors.pop() if kind.has_minimum else None
        self.scales = factors
        planes = [
            ((block + (header + p * PLANE_BYTES)).view(I32) + row).load(lanes) for p in range(kind.bits)
        ]
        self.quads = [self._codes(kind, planes, quad) for quad in range(QUADS)]
        self.bits, self.zero = kind.bits, kind.zero
        if kind.table:
            self.bits = (max(kind.table) - min(kind.table)).bit_length()  # 5 for MXFP4, and else 8
            self.zero = 128 if self.bits == 8 else -min(kind.table)
            table = [level + self.zero for level in kind.table]
            self.quads = [isa.look_up(table, codes.view(I8)).view(I32) for codes in self.quads]

    @staticmethod
    def _codes(kind: BlockEncoding, planes: list[Value], quad: int) -> Value:
        codes = constant(0, I32, planes[0].lanes)
        for plane, first_bit, code_bit, width in strips.fields(kind.bits, quad):
            down = first_bit - code_bit
            moved = planes[plane] >> down if down > 0 else planes[plane] << -down
            codes |= moved & strips.byte_mask(code_bit, width)
        return codes

    def add_scaled(self, group: int, dots: Value, shift: int, x: Pointer, total: Value) -> Value:
        """`total` plus a group of these weights times the input block `x`, from what `Isa.dot` gave."""
        about, scale = (x + BLOCK).view(F32), self.scales[group]
        total = fma(dots.to(F32), scale * (about + strips.INPUT_SCALE).load(), total)
        # What is left is the same for every weight of a row, so it multiplies the inputs' sum.
        offset = self.minimum or (scale * (shift - self.zero) if shift != self.zero else None)
        if offset is None:
            return total
        which = strips.INPUT_SUM if len(self.scales) == 1 else strips.INPUT_HALF_SUMS + group
        return fma(offset, (about + which).load(), total)


def _four_inputs(isa: Isa, x: Pointer, quad: int) -> Value:
    return (x.view(I32) + quad).load().spread(isa.lanes)


def _add_row_by_row(tile: _Tile, packed: Pointer, xs: list[Pointer]) -> None:
    isa = tile.isa
    for r, row in enumerate(tile.rows):
        block = _Block(isa, tile.encoding, packed, row, isa.lanes)
        groups = len(block.scales)
        for (index, x), group in product(enumerate(xs), range(groups)):
            quads = range(group * QUADS // groups, (group + 1) * QUADS // groups)
            inputs = [_four_inputs(isa, x, quad) for quad in quads]
            dots, shift = isa.dot([block.quads[quad] for quad in quads], inputs, block.bits)
            total = tile.sums[r, index]
            total.value = block.add_scaled(group, dots, shift, x, total.value)


def _add_quad_by_quad(tile: _Tile, packed: Pointer, xs: list[Pointer]) -> None:
    """One input times 8-bit weights, in the order in which they lie and with one quad of it in a register."""
    isa, (x,) = tile.isa, xs
    blocks = [_Block(isa, tile.encoding, packed, row, isa.lanes) for row in tile.rows]
    dots, shift = [constant(0, I32, isa.lanes)] * len(blocks), 0
    for quad in range(QUADS):
        inputs = [_four_inputs(isa, x, quad)]
        for r, block in enumerate(blocks):
            more, shift = isa.dot([block.quads[quad]], inputs, block.bits)
            dots[r] += more
    for r, block in enumerate(blocks):
        tile.sums[r, 0].value = block.add_scaled(0, dots[r], shift, x, tile.sums[r, 0].value)


def _add_quantised_products(tile: _Tile, columns: Value) -> None:
    size = strips.strip_bytes(tile.encoding, BLOCK)
    by_quads = tile.isa.bytes_by_quads and tile.encoding == "q8_0" and len(tile.xs) == 1
    add_block = _add_quad_by_quad if by_quads else _add_row_by_row
    for index in loop((columns + (BLOCK - 1)) // BLOCK):
        packed = tile.strip + index * size
        tile.prefetch(packed, size)
        add_block(tile, packed, [start + index * strips.INPUT_BLOCK_BYTES for start in tile.xs])


def unpack_row(isa: Isa, encoding: str, strip: Bytes, columns: Int, row: Int, out: Floats) -> None:
    """`out` = one row of a strip, as f32. A quantised row is written to the end of its last block."""
    if encoding in FLOAT_TYPES:
        for index in loop(columns):
            (out + index).store(
                _floats(isa, encoding, strip + index * strips.strip_bytes(encoding, 1), row, 1)
            )
        return
    for first in loop(columns, BLOCK):
        block = _Block(isa, encoding, strip + first // BLOCK * strips.strip_bytes(encoding, BLOCK), row, 1)
        for quad, codes in enumerate(block.quads):
            levels = codes.view(I8).to(I32, signed=False) - block.zero
            weights = levels.to(F32) * block.scales[quad * len(block.scales) // QUADS][0]
            (out + first + 4 * quad).store(weights + block.minimum[0] if block.minimum else weights)
