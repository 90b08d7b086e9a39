"""The traced kernels that are built on the exponential: activations, and what follows a matmul."""

import math

from ....core.model.config import Glu
from .elementwise import pieces
from .isa import Isa
from .strips import STRIP
from .vector_dsl import F32, I32, Float, Floats, Int, Value, constant, fma, loop, maximum, when, where

ROUNDER = 1.5 * 2**23  # adding this to an f32 rounds it to an integer, and leaves that in its low bits
_EXP_LIMIT = 64.0  # beyond it, e ** -x counts as 0: that keeps slow subnormal numbers out of later sums


def exp(x: Value) -> Value:
    """e ** x as 2 ** n × e ** r, where r is so small that a short Taylor series gives all of an f32."""
    bounded = where(x > _EXP_LIMIT, _EXP_LIMIT, x)
    rounded = fma(bounded, 1 / math.log(2), ROUNDER)
    n = rounded - ROUNDER
    coarse = 355 / 512  # the first bits of ln 2, so few that multiplying them by n is exact
    r = fma(n, coarse - math.log(2), fma(n, -coarse, bounded))
    series = constant(1 / math.factorial(7), F32, x.lanes)
    for power in reversed(range(7)):
        series = fma(series, r, 1 / math.factorial(power))
    return where(x < -_EXP_LIMIT, 0, series * ((rounded.view(I32) + 127) << 23).view(F32))


def sigmoid_gate(isa: Isa, out: Floats, x: Floats, gate: Floats, count: Int) -> None:
    """`out` = `x` × sigmoid(`gate`). Where they are the same, that is SiLU."""
    for first, lanes in pieces(isa, count):
        (out + first).store((x + first).load(lanes) / (1 + exp(0 - (gate + first).load(lanes))))


def softplus(isa: Isa, x: Floats, count: Int) -> None:
    """log(1 + e ** x), in place and in whole vectors. log(1 + y) is the series of 2 atanh(y / (2 + y))."""
    for first in loop(count, isa.lanes):
        some = (x + first).load(isa.lanes)
        small = exp(0 - maximum(some, 0 - some))
        ratio, series = small / (2 + small), constant(0, F32, isa.lanes)
        for power in range(15, 0, -2):
            series = fma(series, ratio * ratio, 2 / power)
        (x + first).store(fma(series, ratio, maximum(some, 0)))


def glu_constants(kind: Glu) -> tuple[float, float, float, float]:
    """Every GLU is gate × sigmoid(linear × gate + cubic × gate³) × (up + shift), within a limit."""
    if kind.clamp:
        limit, alpha = kind.clamp
        return alpha, 0, 1, limit
    if kind.name == "geglu":
        linear = 2 * math.sqrt(2 / math.pi)
        return linear, 0.044715 * linear, 0, math.inf
    return 1, 0, 0, math.inf


def glu(isa: Isa, out: Floats, gates: Floats, ups: Floats, constants: Floats, count: Int) -> None:
    """The feed-forward activation that `glu_constants` describes."""
    linear, cubic, shift, limit = ((constants + index).load() for index in range(4))
    for first, lanes in pieces(isa, count):
        gate, up = (gates + first).load(lanes), (ups + first).load(lanes)
        gate = where(gate > limit, limit, gate)
        up = where(up > limit, limit, where(up < 0 - limit, 0 - limit, up))
        (out + first).store(gate / (1 + exp(0 - gate * fma(gate * cubic, gate, linear))) * (up + shift))


def finish_strip(
    isa: Isa,
    out: Floats,
    out_stride: Int,
    sums: Floats,
    count: Int,
    bias: Floats,
    factor: Float,
    cap: Float,
    adds: Int,
) -> None:
    """Bias and scale `sums` (count, 32), soft-cap them unless `cap` is 0, and set or add them to `out`."""
    for index in loop(count):
        for first in range(0, STRIP, isa.lanes):
            source, target = sums + index * STRIP + first, out + index * out_stride + first
            source.store((source.load(isa.lanes) + (bias + first).load(isa.lanes)) * factor)
            with when(cap > 0):
                source.store(cap - 2 * cap / (1 + exp(source.load(isa.lanes) * (2 / cap))))
            with when(adds > 0):
                source.store(source.load(isa.lanes) + target.load(isa.lanes))
            target.store(source.load(isa.lanes))


KERNELS = (sigmoid_gate, softplus, glu, finish_strip)
