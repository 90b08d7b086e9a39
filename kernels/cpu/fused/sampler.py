"""The compiled sampler. It picks what the plain one picks, but top-p needs no sort.

Positive floats are in the same order as their bits. So a histogram of weight over ranges of bits shows in
which range the running sum, from the heaviest token down, passes a mark. Two finer histograms of that
range leave a single weight, whose tokens count in index order.
"""

import numpy as np

from ..codegen import vectors
from ..codegen.jit import Float32, compiled, doubles, external, floats, ints
from .records import BINS, Run
from .steps import exponentiate, largest

between = external(vectors.between)

_ONE = int(np.float32(1).view(np.int32))  # the bits of the heaviest weight


@compiled
def _bits(number: Float32) -> int:
    return int(np.float32(number).view(np.int32))


@compiled
def _gather(run: Run, low: int, high: int) -> int:
    """Make candidates of the tokens whose weights have bits from `low` up to `high`."""
    return between(ints(run.candidates, 0), ints(run.logits.address, 0), run.vocab, low, high)


@compiled
def _tally(run: Run, bins: int, count: int, low: int, high: int) -> int:
    """Add up the candidates' weights in `bins`, and give the shift from bits above `low` to a bin."""
    sums, shift = doubles(bins, 0), 0
    while high - 1 - low >> shift >= BINS:
        shift += 1
    for index in range(BINS):
        sums[index] = 0
    candidates, bits, weights = (
        ints(run.candidates, 0),
        ints(run.logits.address, 0),
        floats(run.logits.address, 0),
    )
    for index in range(count):
        token = candidates[index]
        sums[bits[token] - low >> shift] += weights[token]
    return shift


@compiled
def _passing(run: Run, low: int, shift: int, mark: float) -> tuple[int, float]:
    """The token that takes the running sum past `mark`, and that sum, given the first histogram."""
    bins, heavier = run.bins, 0.0
    while True:
        sums, found, passed = doubles(bins, 0), 0, heavier
        for index in range(BINS - 1, -1, -1):
            if sums[index] > 0:
                found, heavier = index, passed
                passed += sums[index]
                if passed > mark:
                    break
        low += found << shift
        count = _gather(run, low, low + (1 << shift))
        if count == 1 or shift == 0:
            weight = np.float64(floats(run.logits.address, ints(run.candidates, 0)[0])[0])
            before = int(max(0.0, min((mark - heavier) / weight, count - 1)))
            return ints(run.candidates, before)[0], heavier + (before + 1) * weight
        bins = run.bins + 8 * BINS
        shift = _tally(run, bins, count, low, low + (1 << shift))


@compiled
def _from_nucleus(run: Run, total: float, top_p: float, draw: float) -> int:
    # Tokens this light cannot be in the nucleus: all of them together weigh under 1 - top_p.
    low = _bits(min(1.0, total * (1 - top_p) / run.vocab))
    shift = _tally(run, run.bins, _gather(run, low, _ONE + 1), low, _ONE + 1)
    _, nucleus = _passing(run, low, shift, top_p * total)
    return _passing(run, low, shift, draw * nucleus)[0]


@compiled
def _from_all(run: Run, mark: float) -> int:
    weights, running, last = floats(run.logits.address, 0), 0.0, 0
    for token in range(run.vocab):
        running += weights[token]
        if running > mark:
            return token
        if weights[token] > 0:
            last = token
    return last


@compiled
def sample(run: Run, draw: float) -> tuple[int, float]:
    """The token that `draw` picks, and its probability. The logits are replaced by their weights."""
    logits, temperature, top_p = floats(run.logits.address, 0), run.request.temperature, run.request.top_p
    top, token = largest(logits, run.vocab), 0
    if temperature == 0 and _gather(run, _bits(top), _bits(top) + 1):
        token = ints(run.candidates, 0)[0]
    total = exponentiate(logits, logits, run.vocab, top, 1 / temperature if temperature else 1)
    if temperature and np.isfinite(total):
        token = _from_nucleus(run, total, top_p, draw) if 0 < top_p < 1 else _from_all(run, draw * total)
    return token, logits[token] / total
