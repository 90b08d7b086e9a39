"""How much faster one run is than another, and whether that is more than noise."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .pairing import pairs
from .records import Record

DRIFT = 0.015
"""The least deviation assumed between two runs, however steady each is: clocks, heat, memory placement."""

_NOTABLE_SHIFT = 0.05
_SENSITIVITY = {"loops_s": 0.5}  # A shared core slows the interpreter about twice as much as a kernel.
_ASSUMED_REPETITIONS = 5  # llama-bench's default; its CSV does not say
_MOST_UNREPORTED = 4  # settings that a note names although only one result reports them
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

    @property
    def settings(self) -> dict[str, tuple[str | None, str | None]]:
        """Settings that differ, with None where a result does not report one. Two backends share none."""
        if self.first.backend != self.second.backend:
            return {}
        first, second = (one.all_settings for one in (self.first, self.second))
        values = {name: (first.get(name), second.get(name)) for name in first | second}
        return {name: pair for name, pair in values.items() if pair[0] != pair[1]}

    @property
    def note(self) -> str:
        settings, shift = self.settings, self.machine_shift - 1
        named = {name: pair for name, pair in settings.items() if None not in pair}
        if len(settings) - len(named) <= _MOST_UNREPORTED:
            named = settings
        remarks = [f"{name} {old or '?'} → {new or '?'}" for name, (old, new) in named.items()]
        if unnamed := len(settings) - len(named):
            remarks.append(f"{unnamed} settings that only one reports")
        if abs(shift) >= _NOTABLE_SHIFT:
            remarks.append(f"machine {shift:+.0%}")
        first, second = self.first.disturbances, self.second.disturbances
        for words in dict.fromkeys(first + second):
            which = "second" if words not in first else "both" if words in second else "first"
            remarks.append(f"{which} {words}")
        return "; ".join(remarks)

    def fields(self) -> dict[str, Any]:
        low, high = self.interval or (None, None)
        pair = {"first": self.first, "second": self.second}
        figures = {"ratio": self.ratio, "low": low, "high": high, "machine_shift": self.machine_shift}
        return {"verdict": self.verdict} | figures | pair | {"settings": self.settings}

    def cells(self) -> list[str]:
        """One cell for each of `COLUMNS`."""
        pair = self.first, self.second
        what = ((one.model, one.asked_test, f"{one.variant} {one.precision}") for one in pair)
        return [
            *(" → ".join(dict.fromkeys(both)) for both in zip(*what, strict=True)),
            self.verdict,
            f"{self.ratio - 1:+.1%}",
            " to ".join(f"{end - 1:+.1%}" for end in self.interval or ()),
            *(f"{one.avg_ts:,.1f}" for one in pair),
            self.note,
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
    from scipy.special import stdtrit  # slow to import, and only needed here

    assert first.avg_ts and second.avg_ts
    ratio = second.avg_ts / first.avg_ts
    variances, freedoms = [], []
    for record in (first, second):
        if record.stddev_ts is None:
            return Difference(first, second, ratio, None)
        variances.append((record.stddev_ts / (record.avg_ts or 1)) ** 2 + DRIFT**2)
        freedoms.append(max(1, (len(record.samples_ts) or _ASSUMED_REPETITIONS) - 1))
    freedom = sum(variances) ** 2 / sum(v**2 / f for v, f in zip(variances, freedoms, strict=True))
    t = float(stdtrit(freedom, 0.975))
    shift = _machine_shift(first, second)
    reach = math.exp(min(50, t * math.sqrt(sum(variances)) + abs(math.log(shift))))
    return Difference(first, second, ratio, (ratio / reach, ratio * reach), shift)


def differences(first: Sequence[Record], second: Sequence[Record]) -> list[Difference]:
    """One for each pair of results that have a speed, in the first run's order."""
    measured = ([one for one in run if one.avg_ts] for run in (first, second))
    return [difference(*pair) for pair in pairs(*measured)]
