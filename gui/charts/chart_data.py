"""A chart's "Chart data": a small table of just what is drawn, in the units of its axes."""

import math
import re
from collections.abc import Iterator, Sequence

from ...core.results.tables import to_csv
from ..language import tr
from .scales import Scale, without_log
from .sketch import Boxes, Panel, Table, same_hue

_TICK = re.compile(r"(-?[\d,]*\.?\d+(?:e[+-]?\d+)?) ?(%|×|[µmn]?s|)")
_COUNT = re.compile(r"[\d,.]+[kMB]")


class _Axis:
    """Reads places on a scale as its ticks do: as numbers in some unit, or as names."""

    def __init__(self, scale: Scale, otherwise: str) -> None:
        self._scale, self._factor, unit = scale, 1.0, ""
        ticks = [(self._value(at), text) for at, text in scale.ticks if text and not _COUNT.fullmatch(text)]
        read = [(value, _TICK.fullmatch(text)) for value, text in ticks]
        numbers = [(value, float(found[1].replace(",", "")), found[2]) for value, found in read if found]
        if numbers and (last := numbers[-1])[2] and last[0]:
            # A tick's number is rounded, and a unit is a power of ten away from the values'.
            self._factor, unit = 10.0 ** round(math.log10(abs(last[1] / last[0]) or 1)), last[2]
        agree = all(
            math.isclose(value * self._factor, number, rel_tol=0.06, abs_tol=1e-9)
            for value, number, its_unit in numbers
            if its_unit == unit
        )
        self.has_names = scale.rows or len(numbers) < len(ticks) or not agree
        name = without_log(scale.label) or (tr("time") if unit.endswith("s") else otherwise)
        self.unit = "" if self.has_names else unit
        self.heading = self.in_unit(name)

    def in_unit(self, name: str) -> str:
        return f"{name} ({self.unit})" if self.unit else name

    def _value(self, place: float) -> float:
        return 10**place if self._scale.log else place

    def number(self, value: float | None) -> float | None:
        return value and value * self._factor

    def read(self, place: float) -> float | str | None:
        if not self.has_names:
            return self.number(self._value(place))
        return dict(self._scale.ticks).get(round(place)) or tr("number {place}", place=abs(round(place)) + 1)


def _box_rows(panel: Panel, x: _Axis, y: _Axis) -> Iterator[Sequence[object]]:
    """A box as tall as the plot is a band behind the data, and is left out."""
    sketch = panel.sketch
    for boxes in (mark for mark in sketch.marks if isinstance(mark, Boxes)):
        for (left, bottom, right, top), colour in zip(boxes.corners.tolist(), boxes.colours, strict=True):
            if abs(top - bottom) < 0.99 * (sketch.y.high - sketch.y.low):
                name = next((key.text for key in panel.legend if same_hue(key.colour, colour)), "")
                inside = (one for one in sketch.captions if one.x == left and bottom < one.y < top)
                name = name or next((one.texts[min(1, len(one.texts) - 1)] for one in inside), "")
                yield y.read((bottom + top) / 2), name, x.number(left), x.number(right - left)


def table(panel: Panel) -> Table:
    sketch = panel.sketch
    if sketch.table:
        return sketch.table
    x, y = _Axis(sketch.x, tr("position")), _Axis(sketch.y, tr("row") if sketch.y.rows else tr("value"))
    if sketch.y.rows and (boxes := list(_box_rows(panel, x, y))):
        return Table([y.heading, tr("part"), x.in_unit(tr("start")), x.in_unit(tr("length"))], boxes)
    labels = {(one.x, one.y): one.texts[0] for one in sketch.captions if one.until is None}
    rows = []
    for series in sketch.series:
        for index, (across, up) in enumerate(zip(series.x.tolist(), series.y.tolist(), strict=True)):
            if math.isfinite(across + up):
                beside = [y.number(some[index]) if some else None for some in (series.spreads, series.limits)]
                name = series.name or panel.title
                rows.append([name, labels.get((across, up)), x.read(across), y.read(up), *beside])
    headings = [tr("series"), tr("label"), x.heading, y.heading, tr("standard deviation"), tr("limit")]
    return Table(headings, rows)


def _rounded(cell: object) -> object:
    """To six digits, but a large count keeps all of its own."""
    if not isinstance(cell, float) or not math.isfinite(cell):
        return cell
    rounded = float(f"{cell:.6g}")
    return round(cell) if abs(cell) >= 1e5 or rounded.is_integer() else rounded


def csv(panel: Panel) -> str:
    """A column that would be empty is left out."""
    headings, ragged = table(panel)
    rows = [[*row, *[None] * (len(headings) - len(row))] for row in ragged]
    kept = [index for index in range(len(headings)) if any(row[index] is not None for row in rows)]
    return to_csv([headings[index] for index in kept], ([_rounded(row[at]) for at in kept] for row in rows))
