"""The machine's measured limits as roofs, and the kernels as points under them."""

import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from PySide6.QtCore import Qt

from ...core import figures
from ...core.backend import Roof
from ...core.profile import wording
from ...core.profile.report import Profile
from ...core.stages import COPIES, MATMULS, main_stage
from .. import theme
from ..inspected import Inspected
from ..theme import STAGE_COLOURS
from ..widgets.basics import button
from . import scales
from .captions import Caption
from .chart import Chart, Row
from .legend import Key

_WHOLE = "whole token"


class _Point(NamedTuple):
    name: str
    intensity: float  # FLOP a byte
    gflop_s: float

    def describe(self) -> str:
        return (
            f"{self.name}: {figures.number(self.gflop_s)} GFLOP/s at {figures.number(self.intensity)} FLOP a "
            f"byte, which is {figures.number(self.gflop_s / self.intensity)} GB/s"
        )


def _points(profile: Profile) -> list[_Point]:
    """The kernels that ran where the roofs were measured, and the token."""
    rows = [row for row in profile.kernels if row.bytes and row.flops and main_stage(row.name) not in COPIES]
    here = [row for row in rows if row.limit_share is not None or main_stage(row.name) in MATMULS]
    points = [_Point(row.name, row.flops / row.bytes, row.flops / row.us / 1000) for row in here]
    flops, nbytes = sum(row.flops for row in rows), sum(row.bytes for row in rows)
    return [*points, _Point(_WHOLE, flops / nbytes, flops / profile.token_us / 1000)] if rows else []


class RooflineChart(Chart):
    name = "roofline"

    def __init__(self, inspected: Inspected) -> None:
        measure = button("Measure limits", "quiet", "It takes a few seconds, and Live pauses meanwhile")
        super().__init__("Roofline", measure)
        self.measure, self._inspected = measure, inspected
        measure.hide()

    def revision(self) -> Hashable:
        return self._inspected.revision

    def draw(self) -> None:
        profile = self._inspected.profile
        slopes = [roof for roof in profile.roofs if roof.kind != "arithmetic"] if profile else []
        flats = [roof for roof in profile.roofs if roof.kind == "arithmetic"] if profile else []
        if not (profile and slopes and flats and (points := _points(profile))):
            words = "The machine's limits have not been measured for this run."
            return self.explain([], empty=words if profile else "The kernels appear here, under the limits.")
        colours, top = theme.current(), max(roof.rate for roof in flats)
        intensities = [point.intensity for point in points]
        left, right = (
            min(intensities) / 3,
            max(3 * max(intensities), top / max(roof.rate for roof in slopes) * 30),
        )
        lowest = min(*(point.gflop_s for point in points), *(roof.rate * left for roof in slopes))
        x = scales.logarithmic(left, right, "FLOP a byte (log)")
        y = scales.logarithmic(lowest, 1.5 * top, "GFLOP/s (log)", figures.count)
        with self.plot.drawing(x, y):
            captions = [self._draw_flat(roof, max(slopes, key=lambda one: one.rate), x) for roof in flats]
            captions += [
                self._draw_slope(roof, top, x, y, index / len(slopes)) for index, roof in enumerate(slopes)
            ]
            keys = []
            for point in reversed(points):
                whole, stage = point.name == _WHOLE, main_stage(point.name)
                key = Key(_WHOLE, colours.text, "d", True) if whole else Key(stage, STAGE_COLOURS[stage])
                self.plot.dots([point.intensity], [point.gflop_s], key.colour, str(key.mark), whole)
                keys.insert(0, key)
            self.plot.captions(captions)
            self.plot.hint_with(lambda: ((self.plot.spot(*point[1:]), point.describe()) for point in points))
        self.explain(keys)

    def _draw_flat(self, roof: Roof, steepest: Roof, x: scales.Scale) -> Caption:
        muted = theme.current().muted
        self.plot.line(
            [roof.rate / steepest.rate, 10**x.high], [roof.rate] * 2, muted, 1, Qt.PenStyle.DashLine
        )
        return Caption(x.high, math.log10(roof.rate), [wording.roof(roof), roof.name], muted)

    def _draw_slope(self, roof: Roof, top: float, x: scales.Scale, y: scales.Scale, along: float) -> Caption:
        """Each is named at another place `along` it, since they can lie close together."""
        colours, ends = theme.current(), [10**x.low, top / roof.rate]
        colour = colours.muted if roof.kind == "cache" else colours.text
        self.plot.line(ends, [end * roof.rate for end in ends], colour, 1 if roof.kind == "cache" else 1.5)
        at = x.low + (0.15 + 0.5 * along) * (min(x.high, math.log10(ends[1])) - x.low)
        return Caption(at, at + math.log10(roof.rate), [wording.roof(roof), roof.name], colour)

    def rows(self) -> Iterator[Row]:
        if not (profile := self._inspected.profile):
            return
        for row in profile.kernels:
            for metric, value, unit in (
                ("kernel_time", row.us, "us/token"),
                ("read_rate", row.gb_s, "GB/s"),
                ("arithmetic_rate", row.gflop_s, "GFLOP/s"),
            ):
                if value is not None:
                    yield Row(metric, value, unit, kernel=row.name).of(profile.record)
        for roof in profile.roofs:
            unit = "GFLOP/s" if roof.kind == "arithmetic" else "GB/s"
            yield Row(f"limit:{roof.name}", roof.rate, unit).of(profile.record)
