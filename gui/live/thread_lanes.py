"""A strip for each of the backend's threads, under the utilisation chart's lines. Busier is stronger."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor

from ...core.profile.telemetry import PERIOD_S, Reading
from .. import theme
from ..language import tr

_MOST_CELLS = 360  # Beyond this, readings are averaged, so that drawing stays cheap.
_SHADES = 6
_LABEL_PIXELS = 13
_LANE_PIXELS, _LANE_SHARE = 14, 1 / 12  # A lane gets the larger of these, if all then fit in `_MOST_OF_PLOT`.
_MOST_OF_PLOT = 0.5

Readings = Sequence[tuple[float, Reading]]


def lane_name(lane: int) -> str:
    """A backend's first thread drives it, and any others are its workers."""
    return tr("worker {number}", number=lane) if lane else tr("main")


def _shade(share: float) -> QColor:
    return theme.faded(theme.current().accent, 0.1 + 0.8 * share)


@dataclass(frozen=True)
class Lanes:
    """Where `count` lanes lie on an axis whose lines take the part above zero."""

    count: int
    top: float
    thickness: float
    pixels: float  # of each

    @staticmethod
    def under(span: float, count: int, plot_pixels: float) -> "Lanes":
        """Lanes for a plot whose lines are `span` high on the axis."""
        pixels = min(
            max(_LANE_PIXELS, _LANE_SHARE * plot_pixels), _MOST_OF_PLOT * plot_pixels / max(1, count)
        )
        gap_pixels = 12 * bool(count)
        a_pixel = span / (plot_pixels - count * pixels - gap_pixels)
        return Lanes(count, -gap_pixels * a_pixel, pixels * a_pixel, pixels)

    @property
    def bottom(self) -> float:
        return self.top - self.count * self.thickness

    def box(self, lane: int, start_s: float, end_s: float) -> QRectF:
        filled = self.thickness * (0.84 if self.pixels >= 5 else 1)
        return QRectF(start_s, self.top - lane * self.thickness - filled, end_s - start_s, filled)

    def ticks(self) -> list[tuple[float, str]]:
        """As many names as have room, counted from the last so that the number of workers is shown."""
        step = math.ceil(_LABEL_PIXELS / self.pixels)
        named = [0, *range(self.count - 1, step - 1, -step)][: self.count]
        return [(self.box(lane, 0, 0).center().y(), lane_name(lane)) for lane in named]

    def cells(self, readings: Readings) -> Iterator[tuple[QRectF, QColor]]:
        """Neighbours of one shade are joined. Where a lane had no thread there is a gap."""
        if not self.count:
            return
        percents = np.full((len(readings), self.count), np.nan)
        for row, (_, reading) in zip(percents, readings, strict=True):
            row[: len(reading.thread_percent)] = list(reading.thread_percent.values())
        times_s = np.array([at_s for at_s, _ in readings])
        bin_s = PERIOD_S * math.ceil(percents.size / _MOST_CELLS)
        firsts = np.flatnonzero(np.diff(times_s // bin_s, prepend=-1))
        edges_s = [max(0, times_s[0] - PERIOD_S), *times_s[firsts[1:] - 1], times_s[-1]]
        counts = np.add.reduceat(np.isfinite(percents), firsts, dtype=int)
        means = np.add.reduceat(np.nan_to_num(percents), firsts) / np.maximum(1, counts)
        levels = np.where(counts, np.rint(means / 100 * (_SHADES - 1)), -1).astype(int)
        shades = [_shade(level / (_SHADES - 1)) for level in range(_SHADES)]
        for lane, lane_levels in enumerate(levels.T.tolist()):
            start = 0
            for level, alike in itertools.groupby(lane_levels):
                end = start + len(list(alike))
                if level >= 0:
                    yield self.box(lane, edges_s[start], edges_s[end]), shades[level]
                start = end

    def hints(self, readings: Readings) -> Iterator[tuple[QRectF, str]]:
        """One for all the lanes of a reading, so that even a thin lane's figure is easy to get."""
        names = [lane_name(lane) for lane in range(self.count)]
        heading, a_line = tr("Each thread's share of a core"), math.ceil(self.count / 12)
        for at_s, reading in readings:
            if shares := [
                f"{a} {b:.0f}%" for a, b in zip(names, reading.thread_percent.values(), strict=False)
            ]:
                lines = (", ".join(shares[at : at + a_line]) for at in range(0, len(shares), a_line))
                box = QRectF(at_s - PERIOD_S, self.bottom, PERIOD_S, self.top - self.bottom)
                yield box, "\n".join([heading, *lines])
