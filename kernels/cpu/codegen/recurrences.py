"""The traced kernels that take one token through a short convolution, or through a delta net's memory."""

from .isa import Isa
from .strips import LINE_BYTES, STRIP
from .vector_dsl import F32, Float, Floats, Int, Variable, constant, fma, loop


def convolve(
    isa: Isa, x: Floats, history: Floats, weights: Floats, taps: Int, stride: Int, count: Int
) -> None:
    """Push `count` channels of `x` into `history`, and replace them by its sum under `weights`.

    Both of those are (taps, stride), with the newest token last. It works in whole vectors.
    """
    for first in loop(count, isa.lanes):
        newest, last = (x + first).load(isa.lanes), (taps - 1) * stride + first
        total = Variable(newest * (weights + last).load(isa.lanes))
        for tap in loop(taps - 1):
            at = tap * stride + first
            older = (history + at + stride).load(isa.lanes)
            (history + at).store(older)
            total.value = fma(older, (weights + at).load(isa.lanes), total.value)
        (history + last).store(newest)
        (x + first).store(total.value)


def delta_step(
    isa: Isa,
    out: Floats,
    memory: Floats,
    key: Floats,
    query: Floats,
    value: Floats,
    key_size: Int,
    decay: Float,
    strength: Float,
) -> None:
    """The delta rule on one strip (key_size, 32) of a head's memory, and what `query` then recalls from it.

    The first loop brings the strip into the cache, and the second rewrites it there and fetches the next.
    """
    firsts = range(0, STRIP, isa.lanes)
    recalled = [Variable(constant(0, F32, isa.lanes)) for _ in firsts]
    for index in loop(key_size):
        for first, total in zip(firsts, recalled, strict=True):
            held = (memory + index * STRIP + first).load(isa.lanes)
            total.value = fma(held, (key + index).load(), total.value)
    written = [
        ((value + first).load(isa.lanes) - total.value * decay) * strength
        for first, total in zip(firsts, recalled, strict=True)
    ]
    answers = [Variable(constant(0, F32, isa.lanes)) for _ in firsts]
    for index in loop(key_size):
        for line in range(0, STRIP, LINE_BYTES // 4):
            (memory + (key_size + index) * STRIP + line).prefetch(level=1)
        for first, change, total in zip(firsts, written, answers, strict=True):
            place = memory + index * STRIP + first
            held = fma(change, (key + index).load(), place.load(isa.lanes) * decay)
            place.store(held)
            total.value = fma(held, (query + index).load(), total.value)
    for first, total in zip(firsts, answers, strict=True):
        (out + first).store(total.value)


KERNELS = (convolve, delta_step)
