"""Which part of a token grows with the depth: full attention, but not windows or recurrent layers."""

from collections import defaultdict
from collections.abc import Sequence

from ...core.model.stages import STAGES, stage_us
from ...core.results.records import Record
from ...core.system import figures
from .. import theme
from ..language import QT_TR_NOOP, tr
from . import scales
from .curves import SpeedByDepth
from .marks import Curve, Figure, Point
from .results import Named

_RECURRENT = "delta_net", "conv"


def _parts(record: Record) -> dict[tuple[str, str, str], float]:
    """The time of each kind of mixer, by its name, colour and symbol."""
    spent, colours, window_us = stage_us(record.kernel_us), theme.STAGE_COLOURS, record.window_us or 0
    attention_us = spent.get("attention", 0)
    parts = {
        (tr("full attention"), colours["attention"], "o"): attention_us - window_us,
        (tr("sliding windows"), colours["sample"], "s"): window_us,
        **{(stage, colours[stage], "d"): spent.get(stage, 0) for stage in _RECURRENT},
    }
    return {part: us for part, us in parts.items() if us > 0}


class TimeByDepth(SpeedByDepth):
    name, heading, short = "depth-time", QT_TR_NOOP("Time against depth"), QT_TR_NOOP("Attention")
    lesson = QT_TR_NOOP(
        "Full attention reads every earlier position, so its time grows. A sliding window stops growing once "
        "it is full, and a delta net or a convolution costs the same at any depth."
    )
    needs = QT_TR_NOOP("Sweep generation at two or more depths, or run the Depth experiment.")
    option_name = QT_TR_NOOP("Backend…")

    def _timed(self) -> list[Named]:
        return [one for one in super().slice() if _parts(one[1].record)]

    def options(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._timed()))

    def slice(self) -> list[Named]:
        picked = self.picked()
        return [one for one in self._timed() if one[0] == picked]

    def about(self) -> list[str]:
        return [self.picked(), *super().about()]

    def draw_slice(self, named: Sequence[Named]) -> None:
        points = defaultdict[tuple[str, str, str], list[Point]](list)
        for _, (record, _) in named:
            for part, us in _parts(record).items():
                hint = tr(
                    "{part}: {time} a token at depth {depth:,}",
                    part=part[0],
                    time=figures.duration(us),
                    depth=record.n_depth,
                )
                points[part].append(Point(record.n_depth, Figure(us, hint), bool(record.random_weights)))
        curves = {name: Curve(own, colour, symbol) for (name, colour, symbol), own in points.items()}
        x = scales.linear(0, max(one.record.n_depth for _, one in named), tr("tokens already in the cache"))
        most_us = max(point.figure.value for own in points.values() for point in own)
        deepest = max((one.record for _, one in named), key=lambda record: record.n_depth)
        share = sum(_parts(deepest).values()) / sum(deepest.kernel_us.values())
        note = tr("At the greatest depth, that is {share} of a token.", share=figures.percent(share))
        self.show_curves(curves, x, scales.linear(0, most_us, tr("µs a token")), note=note, meanings=STAGES)
