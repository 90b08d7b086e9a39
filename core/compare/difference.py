"""How much faster one run is than another, and whether that is more than noise."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from ..results.records import Record

DRIFT = 0.015
"""The least deviation assumed between two runs, however steady each is: clocks, heat, memory placement."""

_NOTABLE_SHIFT = 0.05
_SENSITIVITY = {"loops_s": 0.5}  # A shared core slows the interpreter about twice as much as a kernel.
_ASSUMED_REPETITIONS = 5  # llama-bench's default; its CSV does not say
# Student's t at 97.5%, by degrees of freedom.
_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 10: 2.23, 15: 2.13, 30: 2.04, 60: 2.0}
COLUMNS = ("model", "test", "setup", "verdict", "change", "95% interval", "tok/s", "then", "note")
FIGURES = COLUMNS[4:8]
NO_PAIRS = "These runs have no results that pair up. Compare runs of the same model, or of one result each."


class Difference(NamedTuple):
    first: Record
    second: Record
    ratio: float  # the second's speed over the first's
    interval: tuple[float, float] | None  # of the ratio; None if either has a single sample
    machine_shift: float = 1  # the same ratio, for work that did not change

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return "too few samples"
        low, high = self.interval
        return "faster" if low > 1 else "slower" if high < 1 else "within noise"

    def fields(self) -> dict[str, Any]:
        low, high = self.interval or (None, None)
        pair = {"first": asdict(self.first), "second": asdict(self.second)}
        figures = {"ratio": self.ratio, "low": low, "high": high, "machine_shift": self.machine_shift}
        return {"verdict": self.verdict} | figures | pair

    def cells(self) -> list[str]:
        """For `COLUMNS`."""
        pair, shift = (self.first, self.second), self.machine_shift - 1
        what = ((one.model, one.asked_test, f"{one.variant} {one.precision}") for one in pair)
        return [
            *(" → ".join(dict.fromkeys(both)) for both in zip(*what, strict=True)),
            self.verdict,
            f"{self.ratio - 1:+.1%}",
            " to ".join(f"{end - 1:+.1%}" for end in self.interval or ()),
            *(f"{one.avg_ts:,.1f}" for one in pair),
            f"machine {shift:+.0%}" * (abs(shift) >= _NOTABLE_SHIFT),
        ]


def _machine_shift(first: Record, second: Record) -> float:
    """The ratio that is furthest from 1 among the controls, where both runs gave them the same work."""
    if any(getattr(first, name) != getattr(second, name) for name in ("machine", "system", "on_battery")):
        return 1
    names = first.controls.keys() & second.controls.keys()
    if (first.variant, first.model_size) != (second.variant, second.model_size):
        names -= {"read_gb_s"}
    if first.versions.get("python") != second.versions.get("python"):
        names -= {"loops_s"}
    pairs = ((first.controls[name], second.controls[name], _SENSITIVITY.get(name, 1)) for name in names)
    ratios = ((later / earlier) ** power for earlier, later, power in pairs if earlier and later)
    return max(ratios, key=lambda ratio: abs(math.log(ratio)), default=1)


def difference(first: Record, second: Record) -> Difference:
    """A 95% interval on the logarithm of the ratio, as in Welch's test but for two things.

    A run's repetitions follow each other within seconds, and share whatever state the machine is in. They are
    not independent draws, so their deviation is not divided by the root of their number. And that state may
    differ between the runs, so the interval widens by as much as their fixed control work changed in speed.
    """
    assert first.avg_ts and second.avg_ts
    ratio = second.avg_ts / first.avg_ts
    variances, freedoms = [], []
    for record in (first, second):
        if record.stddev_ts is None:
            return Difference(first, second, ratio, None)
        variances.append((record.stddev_ts / (record.avg_ts or 1)) ** 2 + DRIFT**2)
        freedoms.append(max(1, (len(record.samples_ts) or _ASSUMED_REPETITIONS) - 1))
    freedom = sum(variances) ** 2 / sum(v**2 / f for v, f in zip(variances, freedoms, strict=True))
    t = _T[max(known for known in _T if known <= max(1, freedom + 1e-9))]
    shift = _machine_shift(first, second)
    reach = math.exp(min(50, t * math.sqrt(sum(variances)) + abs(math.log(shift))))
    return Difference(first, second, ratio, (ratio / reach, ratio * reach), shift)


# What two results must share to be a pair, strictest first.
_LIKENESSES: tuple[Callable[[Record], Hashable], ...] = (
    lambda one: (one.model, one.asked_test, one.variant, one.precision.lower(), *one.settings.items()),
    lambda one: (one.model_key, one.asked_test, one.variant, one.precision.lower()),
    lambda one: (one.model_key, one.asked_test, one.backend, one.precision.lower()),
    lambda one: (one.model_key, one.generates, one.n_depth, one.variant, one.precision.lower()),
    lambda one: (one.model_key, one.asked_test, one.backend),
    lambda one: (one.model_key, one.asked_test, one.precision.lower()),
    lambda one: (one.model_key, one.asked_test),
    lambda one: (one.model_key, one.generates, one.n_depth, one.backend),
    lambda one: (one.generates, one.n_depth),
)


def differences(first: Sequence[Record], second: Sequence[Record]) -> list[Difference]:
    """Pairs like with like. A looser likeness pairs what is left only where there is no choice to make."""
    left, right = ({index: one for index, one in enumerate(run) if one.avg_ts} for run in (first, second))
    found: dict[int, Difference] = {}
    for likeness in _LIKENESSES:
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, records in enumerate((left, right)):
            for index, record in records.items():
                groups[likeness(record)][side].append(index)
        for ours, theirs in groups.values():
            if likeness is _LIKENESSES[0] or len(ours) == len(theirs) == 1:
                for one, other in zip(ours, theirs, strict=False):
                    found[one] = difference(left.pop(one), right.pop(other))
        if found and likeness is _LIKENESSES[3]:
            break  # These are runs of the same things, and what is left over has no partner.
    return [found[index] for index in sorted(found)]
