"""Traced arithmetic on runs of floats of any length. An output may be one of the inputs."""

import operator
from collections.abc import Iterator

from .isa import Isa
from .vector_dsl import F32, Float, Floats, Int, Value, Variable, constant, fma, fold, loop


def pieces(isa: Isa, count: Value, smallest: int = 1) -> Iterator[tuple[Value, int]]:
    """Loop over `count` floats as (first, lanes): whole vectors, and then the rest `smallest` at a time."""
    whole = count - count % isa.lanes
    for first in loop(whole, isa.lanes):
        yield first, isa.lanes
    for first in loop(count, smallest, whole):
        yield first, smallest


def fill(isa: Isa, out: Floats, number: Float, count: Int) -> None:
    for first, lanes in pieces(isa, count):
        (out + first).store(number.spread(lanes))


def scale(isa: Isa, out: Floats, x: Floats, factor: Float, count: Int) -> None:
    """`out` = `x` × `factor`."""
    for first, lanes in pieces(isa, count):
        (out + first).store((x + first).load(lanes) * factor)


def scale_add(isa: Isa, out: Floats, x: Floats, factor: Float, y: Floats, count: Int) -> None:
    """`out` = `x` × `factor` + `y`."""
    for first, lanes in pieces(isa, count):
        (out + first).store(fma((x + first).load(lanes), factor, (y + first).load(lanes)))


def times(isa: Isa, out: Floats, x: Floats, factor: Float, y: Floats, count: Int) -> None:
    """`out` = `x` × `factor` × `y`."""
    for first, lanes in pieces(isa, count):
        (out + first).store((x + first).load(lanes) * factor * (y + first).load(lanes))


def sum_of_squares(isa: Isa, x: Floats, count: Int) -> Float:
    sums = {lanes: Variable(constant(0, F32, lanes)) for lanes in (isa.lanes, 1)}
    for first, lanes in pieces(isa, count):
        some = (x + first).load(lanes)
        sums[lanes].value = fma(some, some, sums[lanes].value)
    return fold(operator.add, sums[isa.lanes].value) + sums[1].value[0]


def turn(isa: Isa, out: Floats, x: Floats, turns: Floats, factor: Float, count: Int) -> None:
    """RoPE: turn each adjacent pair of `x` by the cosine and sine in `turns`, and scale it by `factor`."""
    for first, lanes in pieces(isa, count, smallest=2):
        pairs, angles = (x + first).load(lanes), (turns + first).load(lanes)
        cosines = angles[[lane & ~1 for lane in range(lanes)]]
        sines = angles[[lane | 1 for lane in range(lanes)]] * constant([-1.0, 1.0] * (lanes // 2), F32)
        swapped = pairs[[lane ^ 1 for lane in range(lanes)]]
        (out + first).store(fma(pairs, cosines, swapped * sines) * factor)


KERNELS = (fill, scale, scale_add, times, sum_of_squares, turn)
