"""One token from its start to its end: a row of layers, and under it a lane for each thread or engine."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from PySide6.QtCore import QRectF

from ...core.backend.traces import COPY, HOST, KERNEL, MAIN, NO_LAYER, Span, Timeline, lane_order, stage_of
from ...core.profile.wording import coarse_clock, describe_kernel
from ...core.system import figures
from .. import theme
from ..charts import scales
from ..charts.captions import Caption
from ..charts.chart import CsvRow
from ..charts.legend import stage_key
from ..charts.pointer import PlotMouse
from ..language import QT_TR_NOOP, tr
from ..theme import STAGE_COLOURS
from ..widgets.basics import button
from .chart import ProfileChart
from .selection import ProfileSelection

if TYPE_CHECKING:
    from ..charts.plot import Plot

_LAYER = "layer"
_CLOSEST_NS = 500
_LANE_PIXELS, _THICKEST_PIXELS = 13, 64  # the least that a lane's name needs; the most that a lane gets
_CAPTION_PIXELS = 12
_VISIBLE_SHARE = 0.005  # of what is in view, for a stage to be in the legend


def _layers(timeline: Timeline) -> list[Span]:
    """From each layer's first span to its last: on the GPU if whole layers run there, else on the leader."""
    lanes, ends = timeline.lanes(), dict[int, tuple[int, int]]()
    on_gpu = any(stage_of(span.name) == "attention" for span in lanes.get(KERNEL, ()))
    for span in lanes[KERNEL] if on_gpu else next(iter(lanes.values()), ()):
        if span.layer != NO_LAYER:
            start_ns, end_ns = ends.get(span.layer, (span.start_ns, 0))
            ends[span.layer] = start_ns, max(end_ns, span.end_ns)
    return [Span(_LAYER, tr("layer {number}", number=layer), layer, *both) for layer, both in ends.items()]


def _axis(low_ns: float, high_ns: float) -> scales.Scale:
    step = scales.round_step((high_ns - low_ns) / 8)
    unit, size = (("µs", 1e3), ("ms", 1e6), ("s", 1e9))[(high_ns >= 2e6) + (high_ns >= 2e9)]
    places = (index * step for index in range(math.ceil(low_ns / step), math.floor(high_ns / step) + 1))
    return scales.Scale(low_ns, high_ns, tuple((at, f"{scales.plain(at / size)} {unit}") for at in places))


def _describe(span: Span) -> str:
    what = span.name
    if span.layer != NO_LAYER and span.lane != _LAYER:
        what = tr("{kernel} of layer {layer}", kernel=span.name, layer=span.layer)
    took, start = (figures.duration(ns / 1000) for ns in (span.end_ns - span.start_ns, span.start_ns))
    when = tr("{what}: {time}, from {start}", what=what, time=took, start=start)
    return when + "\n" + (tr("Click to zoom in.") if span.lane == _LAYER else describe_kernel(span.name))


class TimelineChart(ProfileChart):
    name = "timeline"
    lesson = QT_TR_NOOP(
        "One token from its start to its end: the layers, and under them what each thread or the GPU was "
        "doing."
    )

    def __init__(self, selection: ProfileSelection) -> None:
        earlier = button("‹", "quiet", tr("The token before (Alt+Left)"))
        later = button("›", "quiet", tr("The token after (Alt+Right)"))
        whole = button(tr("Whole token"), "quiet", tr("Click a layer or scroll to zoom in, and drag to move"))
        super().__init__(selection, tr("Timeline"), whole, earlier, later)
        self.earlier, self.later, self.whole = earlier, later, whole
        self.view = 0.0, 1.0  # the part of the token in sight
        self._pointer = PlotMouse(self)
        self._pointer.clicked.connect(self._open_layer)
        self._pointer.zoomed.connect(self._zoom)
        self._pointer.dragged.connect(self._drag)
        earlier.setShortcut("Alt+Left")
        later.setShortcut("Alt+Right")
        whole.clicked.connect(self.zoom_out)
        earlier.clicked.connect(lambda: selection.step(-1))
        later.clicked.connect(lambda: selection.step(1))

    def prepare(self) -> "Plot":
        return self._pointer.follow(super().prepare())

    def zoom_out(self) -> None:
        self.view = 0.0, 1.0

    def _whole_ns(self) -> int:
        return self._selection.timeline.elapsed_ns if self._selection.timeline else 1

    def _look(self, low: float, width: float) -> None:
        low = max(0.0, min(low, 1 - width))
        self.view = low, low + width

    def _zoom(self, at_ns: float, factor: float) -> None:
        (low, high), at = self.view, at_ns / self._whole_ns()
        width = min(1.0, max((high - low) / factor, _CLOSEST_NS / self._whole_ns()))
        self._look(at - (at - low) / (high - low) * width, width)

    def _drag(self, by_ns: float) -> None:
        low, high = self.view
        self._look(low - by_ns / self._whole_ns(), high - low)

    def _open_layer(self, at_ns: float) -> None:
        for span in _layers(self._selection.timeline) if self._selection.timeline else ():
            if span.start_ns <= at_ns < span.end_ns:
                self.view = span.start_ns / self._whole_ns(), span.end_ns / self._whole_ns()

    def revision(self) -> Hashable:
        timeline = self._selection.timeline
        return id(self._selection.source), timeline and timeline.token, self._selection.wanted, self.view

    def draw(self) -> None:
        timeline, profile = self._selection.timeline, self._selection.profile
        self.whole.setVisible(self.view != (0, 1))
        for control in (self.earlier, self.later):
            control.setEnabled(timeline is not None)
        if timeline is None:
            self.subject.setText("")
            if profile:
                return self.explain(
                    [], empty=tr("This run kept no timelines. Profile again measures it afresh.")
                )
            return self.explain([], empty=tr("Click a word or the speed chart on Live, or press Profile."))
        x = _axis(*(side * timeline.elapsed_ns for side in self.view))
        lanes = timeline.lanes()
        workers = [row.name for row in profile.threads if row.name != MAIN] if profile else []
        names = {*lanes, *workers, *((HOST, COPY, KERNEL) if profile and profile.gpu else ())}
        every_lane = {name: lanes.get(name, []) for name in sorted(names, key=lane_order)}
        spans = self._draw_lanes({_LAYER: _layers(timeline)} | every_lane, x)
        self.subject.setText(
            tr(
                "token {token:,}, {text!r}, at position {position:,}: {time}",
                token=timeline.token,
                text=timeline.text,
                position=timeline.position,
                time=figures.duration(timeline.elapsed_ns / 1000),
            )
        )
        spent_ns = dict.fromkeys(STAGE_COLOURS, 0)
        for span in spans:
            spent_ns[stage_of(span.name)] += (span.end_ns - span.start_ns) * (span.lane != _LAYER)
        shown = [stage for stage, ns in spent_ns.items() if ns > _VISIBLE_SHARE * (x.high - x.low)]
        self.explain([stage_key(stage) for stage in shown], self._note(timeline, lanes))

    def _note(self, timeline: Timeline, lanes: dict[str, list[Span]]) -> str:
        wanted, profile = self._selection.wanted, self._selection.profile
        if wanted not in (None, timeline.token):
            return tr(
                "The timeline of token {token:,} was not kept. This is the nearest that was.", token=wanted
            )
        if profile and profile.gpu and KERNEL not in lanes:
            return tr("Live times this backend's kernels on one token in 16, and not on this one.")
        return (profile and coarse_clock(profile)) or ""

    def _draw_lanes(self, lanes: dict[str, list[Span]], x: scales.Scale) -> list[Span]:
        """Gives the spans in view."""
        colours, names = theme.current(), [tr("layer") if name == _LAYER else name for name in lanes]
        lane_pixels = max(40, self.height() - 85) / len(names)
        every = math.ceil(_LANE_PIXELS / lane_pixels)
        y = scales.rows([name if index % every == 0 else "" for index, name in enumerate(names)], least=2)
        full = min(0.86, _THICKEST_PIXELS / lane_pixels)
        boxes, fills, captions, spans = [], [], [], []
        for index, lane in enumerate(lanes.values()):
            for span, nested, holds in _in_view(lane, x):
                left, right = max(span.start_ns, x.low), min(span.end_ns, x.high)
                is_layer = span.lane == _LAYER
                top, height = (-full / 2, full / 2) if nested else (-full / 2, full)
                boxes.append(QRectF(left, top - index, right - left, height))
                shade = colours.border if span.layer % 2 else colours.raised
                fills.append(shade if is_layer else STAGE_COLOURS[stage_of(span.name)])
                spans.append(span)
                wide = right - left > 10 * (x.high - x.low) / self.width()
                if wide and lane_pixels * full / (1 + (nested or holds)) >= _CAPTION_PIXELS:
                    took = figures.duration((span.end_ns - span.start_ns) / 1000)
                    texts = (
                        f"{span.name}: {took}",
                        span.name,
                        str(span.layer) if is_layer else stage_of(span.name),
                    )
                    middle = -index + full / 4 * (-1 if nested else holds)
                    captions.append(Caption(left, middle, texts, theme.ink_on(fills[-1]), right))
        with self.plot.drawing(x, y):
            self.plot.boxes(boxes, fills)
            self.plot.captions(captions)
            self.plot.hint_with(lambda: zip(reversed(boxes), map(_describe, reversed(spans)), strict=True))
        return spans

    def rows(self) -> Iterator[CsvRow]:
        timeline, profile = self._selection.timeline, self._selection.profile
        for span in timeline.spans if timeline and profile else ():
            us = (span.end_ns - span.start_ns) / 1000
            yield CsvRow(f"span_time:{span.lane}", us, "us", span.end_ns / 1e9, span.name).of(
                profile and profile.record
            )


def _in_view(lane: Sequence[Span], x: scales.Scale) -> Iterator[tuple[Span, bool, bool]]:
    """Each span, whether it lies within another, and whether another lies within it."""
    reached_ns = 0
    for span, following in zip(lane, [*lane[1:], None], strict=False):
        if span.end_ns > x.low and span.start_ns < x.high:
            yield span, span.end_ns <= reached_ns, following is not None and following.start_ns < span.end_ns
        reached_ns = max(reached_ns, span.end_ns)
