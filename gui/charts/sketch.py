"""What a plot has drawn, as plain data. Print figures and "Chart data" are made from this, on any thread."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .captions import Caption
from .scales import Scale

Places = NDArray[np.float64]  # on an axis, so logarithms if it is logarithmic; NaN is a gap


class Line(NamedTuple):
    x: Places
    y: Places
    colour: str  # #rrggbbaa, as are all the colours here
    width: float
    style: str  # "-", "--", ":" or "-."


class Dots(NamedTuple):
    x: Places
    y: Places
    colour: str
    symbol: str
    hollow: bool


class Boxes(NamedTuple):
    corners: Places  # (box, 4): left, bottom, right, top
    colours: Sequence[str]
    outline: str | None


class Cells(NamedTuple):
    """A grid of colours that fills the plot."""

    colours: NDArray[np.uint8]  # (row, column, RGB), from the top left


Mark = Line | Dots | Boxes | Cells


class Series(NamedTuple):
    """A line or a set of dots that means one thing."""

    name: str
    x: Places
    y: Places
    colour: str
    style: str = ""  # none, if it has no line
    symbol: str = ""
    spreads: Sequence[float | None] = ()
    limits: Sequence[float | None] = ()
    hollow: bool = False


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass
class Sketch:
    x: Scale
    y: Scale
    right: Scale | None = None
    marks: list[Mark] = field(default_factory=list)  # the later lie on top
    captions: list[Caption] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)
    table: Table | None = None  # the chart's data, where the series and boxes do not tell it


class Entry(NamedTuple):
    """A key of the legend."""

    text: str
    colour: str
    style: str
    symbol: str
    hollow: bool


class Panel(NamedTuple):
    """One chart, whole."""

    title: str
    subject: str
    sketch: Sketch
    legend: Sequence[Entry]
    remarks: str  # how it was measured, and how to read it
    hardware: str


def same_hue(one: str, other: str) -> bool:
    """Whether two colours differ at most in opacity."""
    return one[:7] == other[:7]


def name_series(series: Sequence[Series], legend: Sequence[Entry]) -> list[Series]:
    """Those with no name take that of the key that looks most like them."""

    def named(one: Series) -> Series:
        def likeness(key: Entry) -> tuple[bool, bool, bool]:
            line, dot = bool(key.style) and key.style == one.style, key.symbol == one.symbol != ""
            return line, dot, not key.hollow

        # A key that is a line of another style belongs to another line.
        alike = [key for key in legend if same_hue(key.colour, one.colour) and key.style in ("", one.style)]
        return one if one.name or not alike else one._replace(name=max(alike, key=likeness).text)

    return list(map(named, series))
