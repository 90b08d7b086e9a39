"""Where everything goes in a printed chart, in points from its top left corner. No two texts overlap."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from . import print_text as text
from .captions import along, touches
from .scales import Scale
from .sketch import Dots, Entry, Line, Panel, Places, Series, same_hue

WIDTH = 468  # 6.5 inches, the text of a page
MARGIN = 10
INK, MUTED = "#1b2230", "#4a5365"
TITLE, BODY, SMALL = 11.5, 8.5, 7.5  # font sizes
_LEADING = 1.35
_PLOT_HEIGHT, _ROW_HEIGHT, _LEAST_ROW_HEIGHT = 215, 22, 11.5
_LABEL_WIDTH, _NAME_WIDTH, _LEADER = 135, 200, 14
_MARK_WIDTH, _DEEPEST = 11, 520
_MOST_LABELS = 24
_NEAR_THE_EDGE = 0.8  # A line that ends beyond this share of the plot is labelled in the margin.


class Words(NamedTuple):
    x: float
    y: float  # of their middle
    text: str
    size: float
    colour: str = INK
    align: str = "left"
    bold: bool = False
    upright: bool = False


class Leader(NamedTuple):
    """A thin line from the end of a curve to its label."""

    x: Sequence[float]
    y: Sequence[float]
    colour: str


def darkened(colour: str, brightest: int = 105) -> str:
    """`colour`, no brighter than `brightest` of 255. By default it can then be read as text on white."""
    red, green, blue = channels = [int(colour[start : start + 2], 16) for start in (1, 3, 5)]
    darker = min(1, brightest / max(1, 0.299 * red + 0.587 * green + 0.114 * blue))
    return "#" + "".join(f"{round(darker * channel):02x}" for channel in channels) + colour[7:]


def _end(series: Series) -> tuple[float, float]:
    last = np.nanargmax(series.x + 0 * series.y)
    return float(series.x[last]), float(series.y[last])


def spread_out(wanted: Sequence[float], heights: Sequence[float], top: float, bottom: float) -> list[float]:
    """Middles as near as can be to the `wanted` ones, which are in order, with no two heights overlapping."""
    above = np.cumsum(heights) - np.array(heights) / 2
    blocks: list[list[float]] = []  # Neighbours that collide move as one, to the mean of where they would be.
    for start in np.array(wanted) - above:
        blocks.append([start])
        while len(blocks) > 1 and np.mean(blocks[-2]) > np.mean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    starts = [np.mean(block) for block in blocks for _ in block]
    return (np.clip(starts, top, max(top, bottom - sum(heights))) + above).tolist()


class Layout:
    """`words`, `leaders` and `keys` lie around a plot at `left` and `top`, of `width` and `depth`."""

    def __init__(self, panel: Panel) -> None:
        self.panel, self.sketch = panel, (sketch := panel.sketch)
        self.words, self.leaders, self.keys = (
            list[Words](),
            list[Leader](),
            list[tuple[float, float, Entry]](),
        )
        self.x, self.y, self.height = sketch.x, sketch.y, float(MARGIN)
        self._paragraph(panel.title, TITLE, INK, bold=True)
        self._paragraph(panel.subject, BODY, MUTED)
        beside, within = self._lines_to_label()
        labels = [[*text.wrapped(one.name, BODY, _LABEL_WIDTH)][:3] for one in beside]
        self._place_plot(labels)
        self._write_axes()
        self._label_in_margin(beside, labels)
        labelled = [*beside, *self._label_in_plot(within)]
        self._lay_out_legend([key for key in panel.legend if not self._is_told(key, labelled)])
        self.height += 5
        self._paragraph(panel.remarks, SMALL, MUTED)
        self._paragraph(panel.hardware, SMALL, MUTED)
        self.height += MARGIN

    def across(self, places: Places | float) -> Places:
        return self.left + self.width * (np.asarray(places) - self.x.low) / (self.x.high - self.x.low)

    def down(self, places: Places | float) -> Places:
        return self.top + self.depth * (self.y.high - np.asarray(places)) / (self.y.high - self.y.low)

    def _paragraph(self, words: str, size: float, colour: str, bold: bool = False) -> None:
        for line in text.wrapped(words, size, WIDTH - 2 * MARGIN, bold):
            self.words.append(Words(MARGIN, self.height + size * _LEADING / 2, line, size, colour, bold=bold))
            self.height += size * _LEADING

    def _lines_to_label(self) -> tuple[list[Series], list[Series]]:
        """Those that are named in the right margin, from the top, and those that are named in the plot."""
        drawn = (one for one in self.sketch.series if one.name and one.style)
        by_end = sorted((one for one in drawn if np.isfinite(one.x + one.y).any()), key=_end)
        lines = list({one.name: one for one in by_end}.values())[-_MOST_LABELS:]
        edge = self.x.low + _NEAR_THE_EDGE * (self.x.high - self.x.low)
        has_margin = not (self.sketch.right and self.sketch.right.ticks)
        beside = [one for one in lines if has_margin and _end(one)[0] >= edge]
        within = [one for one in lines if not has_margin or _end(one)[0] < edge]
        return sorted(beside, key=lambda one: -_end(one)[1]), within

    @staticmethod
    def _tick_size(scale: Scale | None) -> float:
        """Ticks that are whole lines of text are set smaller."""
        return SMALL if scale and any(len(words) > 32 for _, words in scale.ticks) else BODY

    def _side_ticks(self, scale: Scale | None) -> list[tuple[float, str]]:
        ticks = (tick for tick in scale.ticks if self.y.low <= tick[0] <= self.y.high) if scale else ()
        return [(at, text.elided(words, self._tick_size(scale), _NAME_WIDTH)) for at, words in ticks]

    def _place_plot(self, labels: Sequence[Sequence[str]]) -> None:
        self.depth = max(_PLOT_HEIGHT, sum(map(len, labels)) * BODY * _LEADING)
        if self.y.rows:  # The screen keeps spare rows, so that a few bars are not too thick.
            rows = max(1, len(self.y.ticks))
            self.y = replace(self.y, low=self.y.high - rows)
            self.depth = rows * max(_LEAST_ROW_HEIGHT, min(_ROW_HEIGHT, 1.3 * _PLOT_HEIGHT / rows))
        for scale in (self.y, self.sketch.right):  # Each tick needs the height of a line.
            if len(places := sorted({at for at, words in self._side_ticks(scale) if words})) > 1:
                lines = (self.y.high - self.y.low) / np.diff(places).min()
                self.depth = max(
                    self.depth, min(lines * 1.25 * self._tick_size(scale), 20 * len(places), _DEEPEST)
                )
        left, right = (
            max(
                (text.width(words, self._tick_size(scale)) for _, words in self._side_ticks(scale)), default=0
            )
            for scale in (self.y, self.sketch.right)
        )
        named = max(
            (text.width(line, BODY) + _LEADER + _MARK_WIDTH for label in labels for line in label), default=0
        )
        self.left, self.top = MARGIN + 16 * bool(self.y.label) + left + 6, self.height + 12
        self.width = max(80, WIDTH - MARGIN - max(right + 6, named, 12) - self.left)
        self.height = self.top + self.depth

    def _write_axes(self) -> None:
        for scale, x, align in (
            (self.y, self.left - 6, "right"),
            (self.sketch.right, self.left + self.width + 6, "left"),
        ):
            ticks = sorted((float(self.down(at)), words) for at, words in self._side_ticks(scale) if words)
            size = self._tick_size(scale)
            wanted, heights = [y for y, _ in ticks], [size + 1] * len(ticks)
            middles = spread_out(wanted, heights, self.top - BODY, self.height + BODY)
            self.words += [
                Words(x, y, one[1], size, INK, align) for y, one in zip(middles, ticks, strict=True)
            ]
        label = text.elided(self.y.label, BODY, max(self.depth, 60))
        self.words.append(
            Words(MARGIN + 5, self.top + self.depth / 2, label, BODY, INK, "center", upright=True)
        )
        reached = [
            -np.inf,
            -np.inf,
        ]  # A tick's words go on a second row if they would touch their neighbour's.
        for at, words in sorted(self.x.ticks):
            x, half = float(self.across(at)), text.width(words := text.clean(words), BODY) / 2
            row = next((row for row, end in enumerate(reached) if x - half > end + 3), None)
            if words and row is not None and self.x.low <= at <= self.x.high:
                self.words.append(Words(x, self.height + 11 + 11 * row, words, BODY, INK, "center"))
                reached[row] = x + half
        self.height += 18 + 11 * bool(np.isfinite(reached[1]))
        if label := text.elided(self.x.label, BODY, self.width + 40):
            self.words.append(Words(self.left + self.width / 2, self.height + 7, label, BODY, INK, "center"))
            self.height += 15

    def _label_in_margin(self, lines: Sequence[Series], labels: Sequence[Sequence[str]]) -> None:
        ends = [(float(self.across(x)), float(self.down(y))) for x, y in map(_end, lines)]
        step, edge = BODY * _LEADING, self.left + self.width
        heights = [step * len(label) for label in labels]
        middles = spread_out([y for _, y in ends], heights, self.top - 6, self.top + self.depth + 4)
        for series, label, (x, y), middle in zip(lines, labels, ends, middles, strict=True):
            self.leaders.append(
                Leader([min(x + 5, edge), edge, edge + _LEADER - 3], [y, y, middle], series.colour)
            )
            start = edge + _LEADER
            for index, line in enumerate(label):
                y = middle + step * (index - (len(label) - 1) / 2)
                self.words.append(Words(start, y, line, BODY, darkened(series.colour[:7])))
            if self._shares_its_colour(series):  # Its mark follows the words, so as not to look like data.
                mark = Entry("", series.colour, "", series.symbol, series.hollow)
                self.keys.append(
                    (start + max((text.width(one, BODY) for one in label), default=0) + 3, middle, mark)
                )

    def _shares_its_colour(self, series: Series) -> bool:
        alike = {one.symbol for one in self.sketch.series if same_hue(one.colour, series.colour)}
        return bool(series.symbol) and len(alike - {""}) > 1

    def _label_in_plot(self, lines: Sequence[Series]) -> list[Series]:
        """Write the captions, and the names of those `lines` that there is room for, which it returns."""
        marks = self.sketch.marks
        inked = along((self.across(one.x), self.down(one.y)) for one in marks if isinstance(one, Line))
        dots = [np.c_[self.across(one.x), self.down(one.y)] for one in marks if isinstance(one, Dots)]
        self._inked = np.concatenate([inked, *(one + shift for one in dots for shift in (-3, 0, 3))])
        self._taken: list[tuple[float, float, float, float]] = []
        for caption in self.sketch.captions:
            x, y = float(self.across(caption.x)), float(self.down(caption.y))
            if caption.until is None:
                any(self._write_near(x, y, words, caption.colour) for words in caption.texts)
                continue
            room = float(self.across(caption.until)) - x
            fitting = (one for one in map(text.clean, caption.texts) if text.width(one, SMALL) + 3 <= room)
            if room > 6 and (words := next(fitting, "")):
                self.words.append(Words(x + room / 2, y, words, SMALL, caption.colour, "center"))
        ends = ((one, float(self.across(_end(one)[0])), float(self.down(_end(one)[1]))) for one in lines)
        return [one for one, x, y in ends if self._write_near(x, y, one.name, darkened(one.colour[:7]))]

    def _write_near(self, x: float, y: float, words: str, colour: str) -> bool:
        width = text.width(words := text.clean(words), SMALL)
        for rise in (0, -8, 8, -19, 19):
            for left in (x + 6, x - 6 - width, x - width / 2):
                box = left - 1, y + rise - 5, left + width + 1, y + rise + 5
                inside = self.left <= box[0] and box[2] <= self.left + self.width
                inside &= self.top - 6 <= box[1] and box[3] <= self.top + self.depth
                covers = any(
                    box[0] < one[2] and one[0] < box[2] and box[1] < one[3] and one[1] < box[3]
                    for one in self._taken
                )
                if inside and not covers and not touches(self._inked, *box):
                    self._taken.append(box)
                    self.words.append(Words(left, y + rise, words, SMALL, colour))
                    return True
        return False

    @staticmethod
    def _is_told(key: Entry, labelled: Sequence[Series]) -> bool:
        """Whether a line's label already says what `key` does."""
        return any(key.text in one.name and same_hue(key.colour, one.colour) for one in labelled)

    def _lay_out_legend(self, keys: Sequence[Entry]) -> None:
        x, step = float(MARGIN), SMALL * 1.6
        for key in keys:
            words, mark = text.elided(key.text, SMALL, WIDTH - 50), 20 if key.style else 11
            width = mark + text.width(words, SMALL)
            if x + width > WIDTH - MARGIN:
                x, self.height = MARGIN, self.height + step
            self.keys.append((x, self.height + 8, key))
            self.words.append(Words(x + mark, self.height + 8, words, SMALL))
            x += width + 12
        self.height += (step + 2) * bool(keys)
