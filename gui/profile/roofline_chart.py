"""The machine's measured limits as roofs, and the kernels as points under them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from PySide6.QtCore import Qt

from ...core.model.stages import COPIES, MATMULS, main_stage
from ...core.profile import wording
from ...core.profile.report import Profile
from ...core.system import figures
from .. import theme
from ..charts import scales
from ..charts.captions import Caption
from ..charts.chart import CsvRow
from ..charts.legend import Key, stage_key
from ..language import QT_TR_NOOP, tr
from ..widgets.basics import button
from .chart import ProfileChart
from .selection import ProfileSelection

_WHOLE = QT_TR_NOOP("whole token")


class _Point(NamedTuple):
    name: str
    intensity: float  # FLOP a byte
    gflop_s: float

    def describe(self) -> str:
        return tr(
            "{kernel}: {gflop_s} GFLOP/s at {intensity} FLOP a byte, which is {gb_s} GB/s",
            kernel=tr(_WHOLE) if self.name == _WHOLE else self.name,
            gflop_s=figures.number(self.gflop_s),
            intensity=figures.number(self.intensity),
            gb_s=figures.number(self.gflop_s / self.intensity),
        )


def _points(profile: Profile) -> list[_Point]:
    """The kernels that ran where the roofs were measured, and the token."""
    rows = [row for row in profile.kernels if row.bytes and row.flops and main_stage(row.name) not in COPIES]
    here = [row for row in rows if row.limit_share is not None or main_stage(row.name) in MATMULS]
    points = [_Point(row.name, row.flops / row.bytes, row.flops / row.us / 1000) for row in here]
    flops, nbytes = sum(row.flops for row in rows), sum(row.bytes for row in rows)
    return [*points, _Point(_WHOLE, flops / nbytes, flops / profile.token_us / 1000)] if rows else []


class RooflineChart(ProfileChart):
    name = "roofline"
    lesson = QT_TR_NOOP(
        "No kernel can rise above the roofs. One that touches a slope is bound by that memory, and one that "
        "touches a flat line by arithmetic."
    )

    def __init__(self, selection: ProfileSelection) -> None:
        measure = button(
            tr("Measure limits"), "quiet", tr("It takes a few seconds, and Live pauses meanwhile")
        )
        super().__init__(selection, tr("Roofline"), measure)
        self.measure = measure
        measure.hide()

    def draw(self) -> None:
        profile = self._selection.profile
        slopes = [roof for roof in profile.roofs if roof.kind != "arithmetic"] if profile else []
        flats = [roof for roof in profile.roofs if roof.kind == "arithmetic"] if profile else []
        if not (profile and slopes and flats and (points := _points(profile))):
            words = tr("The machine's limits have not been measured for this run.")
            return self.explain(
                [], empty=words if profile else tr("The kernels appear here, under the limits.")
            )
        colours, top = theme.current(), max(roof.rate for roof in flats)
        left = min(point.intensity for point in points) / 2
        right = 12 * top / min(roof.rate for roof in slopes if roof.kind != "bus" or len(slopes) == 1)
        heights = (
            *(one.gflop_s for one in points),
            *(one.rate for one in flats),
            *(one.rate * left for one in slopes),
        )
        x = replace(
            scales.logarithmic(left, max(right, 10 * left), tr("FLOP a byte (log)"), figures.count),
            grid=False,
        )
        y = scales.logarithmic(min(heights), 1.5 * max(heights), scales.log_label("GFLOP/s"), figures.count)
        steepest = max(roof.rate for roof in slopes)
        tints = itertools.cycle(colours.sensors.values())
        keys = []
        with self.plot.drawing(x, replace(y, grid=False)):
            for roof in flats:
                ends = [roof.rate / steepest, 10**x.high]
                self.plot.line(ends, [roof.rate] * 2, colours.muted, 1, Qt.PenStyle.DashLine)
            for roof in sorted(slopes, key=lambda one: (one.kind != "memory", one.rate)):
                ends, tint = [10**x.low, top / roof.rate], next(tints)
                self.plot.line(ends, [end * roof.rate for end in ends], tint, 1.3)
                keys.append(Key(wording.roof(roof), tint, Qt.PenStyle.SolidLine))
            for point in points:
                whole, stage = point.name == _WHOLE, main_stage(point.name)
                keys.append(Key(tr(_WHOLE), colours.text, "+") if whole else stage_key(stage, "o"))
                self.plot.dots([point.intensity], [point.gflop_s], keys[-1].colour, str(keys[-1].mark))
            self.plot.captions(
                [
                    Caption(x.high, math.log10(one.rate), [wording.roof(one), one.name], colours.muted)
                    for one in flats
                ]
            )
            self.plot.hint_with(lambda: ((self.plot.spot(*point[1:]), point.describe()) for point in points))
        self.explain(keys)

    def rows(self) -> Iterator[CsvRow]:
        if not (profile := self._selection.profile):
            return
        for row in profile.kernels:
            for metric, value, unit in (
                ("kernel_time", row.us, "us/token"),
                ("read_rate", row.gb_s, "GB/s"),
                ("arithmetic_rate", row.gflop_s, "GFLOP/s"),
            ):
                if value is not None:
                    yield CsvRow(metric, value, unit, kernel=row.name).of(profile.record)
        for roof in profile.roofs:
            unit = "GFLOP/s" if roof.kind == "arithmetic" else "GB/s"
            yield CsvRow(f"limit:{roof.name}", roof.rate, unit).of(profile.record)
