"""Axes: a range, and round ticks that carry their unit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..language import tr

Format = Callable[[float], str]


def plain(value: float) -> str:
    """A small value is written out too, since not every reader knows 1e-05."""
    return f"{value:.10f}".rstrip("0") if 1e-8 <= value < 1e-4 else f"{value:,.10g}"


@dataclass(frozen=True)
class Scale:
    """`low`, `high` and the ticks are places on the axis: logarithms, if it is logarithmic."""

    low: float
    high: float
    ticks: tuple[tuple[float, str], ...]
    label: str = ""
    log: bool = False
    grid: bool = True
    crowded: bool = False  # Its ticks are at the data, so their words may not all fit.
    rows: bool = False  # It names rows.
    row_pixels: int | None = None  # the most that a row gets; a taller card leaves the rest empty
    text_pixels: int | None = None  # for ticks that are meant to be read as text: larger, and in full ink

    def place(self, values: ArrayLike | Sequence[float | None]) -> NDArray[np.float64]:
        """Where `values` lie. What has no place, such as None, becomes NaN, which is drawn as a gap."""
        values = np.asarray(values, np.float64)
        return np.log10(np.where(values > 0, values, np.nan)) if self.log else values


def round_step(least: float) -> float:
    decade = 10 ** math.floor(math.log10(least))
    return next(step * decade for step in (1, 2, 5, 10) if step * decade >= least)


def linear(low: float, high: float, label: str = "", text: Format = plain) -> Scale:
    """Round limits that hold `low` and `high` with room to spare."""
    room = (high - low) * 0.06 or abs(high) * 0.01 or 1
    step = round_step((high - low + room) / 5)
    first, last = math.floor((max(0, low - room)) / step), math.ceil((high + room) / step)
    ticks = tuple((index * step, text(index * step)) for index in range(first, last + 1))
    return Scale((first - 0.05) * step, (last + 0.05) * step, ticks, label)


def logarithmic(low: float, high: float, label: str = "", text: Format = plain) -> Scale:
    room = 0.08 + 0.04 * math.log10(high / low)
    bottom = math.floor((math.log10(low) - room) * 10) / 10
    top = math.ceil((math.log10(high) + room) * 10) / 10
    steps = (1,) if top - bottom > 2.6 else (1, 3) if top - bottom > 1.7 else (1, 2, 5)
    if top - bottom < 0.8:
        steps = (1, 1.5, 2, 3, 5, 7)
    values = [step * 10.0**power for power in range(math.floor(bottom), math.ceil(top) + 1) for step in steps]
    ticks = tuple((math.log10(value), text(value)) for value in values if bottom <= math.log10(value) <= top)
    clearance = 0.03 * (top - bottom)  # between the first tick's words and the other axis's
    return Scale(bottom - clearance, top, ticks, label, log=True)


def log_label(unit: str) -> str:
    return tr("{unit} (log)", unit=unit)


def without_log(label: str) -> str:
    before, _, after = log_label("\0").partition("\0")
    return label.removeprefix(before).removesuffix(after)


def fitting(values: Sequence[float], label: str) -> Scale:
    """From zero; or logarithmic, when the values are so far apart that the least would be lost."""
    low, high = min(values), max(values)
    return logarithmic(low, high, log_label(label)) if 0 < low < high / 12 else linear(0, high, label)


def rows(names: Sequence[str], least: int = 4) -> Scale:
    """Row k, from the top, is at -k."""
    ticks = tuple((-float(index), name) for index, name in enumerate(names))
    return Scale(0.5 - max(len(names), least), 0.5, ticks, grid=False, rows=True)


def timeline(now_s: float) -> Scale:
    """Up to the last 90 s. It moves in steps, so that it is seldom drawn again."""
    end = max(4, math.ceil(now_s / 2) * 2)
    start = max(0, end - 90)
    step = int(round_step((end - start) / 6))
    ticks = tuple((float(at), f"{at} s") for at in range(start, end + 1) if at % step == 0)
    return Scale(start, end, ticks, grid=False)
