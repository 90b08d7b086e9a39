"""Labels on a plot, placed so that none is clipped or covers another label, a point or a line."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QFontMetrics, QTransform

_DOT = QRectF(-4, -4, 8, 8)
_STEP, _MOST_STEPS = 3, 1000

Points = NDArray[np.float64]  # (point, 2)


class Caption(NamedTuple):
    """Text inside a bar from `x` to `until`, left out if it does not fit; or else beside the point."""

    x: float
    y: float
    texts: Sequence[str]  # the first that fits is drawn
    colour: str
    until: float | None = None


def along(lines: Iterable[tuple[NDArray[np.float64], NDArray[np.float64]]]) -> Points:
    """Points a few pixels apart on `lines`, which are given as x and y in pixels, with NaN for a gap."""
    found = [np.empty((0, 2))]
    for x, y in lines:
        points = np.c_[x, y]
        lengths = np.nan_to_num(np.hypot(*np.diff(points, axis=0).T))
        found.append(points)
        for index in np.flatnonzero(lengths > _STEP):
            steps = min(_MOST_STEPS, int(lengths[index] / _STEP) + 2)
            found.append(np.linspace(points[index], points[index + 1], steps))
    return np.concatenate(found)


def touches(points: Points, left: float, top: float, right: float, bottom: float) -> bool:
    x, y = points.T
    return bool(np.any((left <= x) & (x <= right) & (top <= y) & (y <= bottom)))


def _lines_in(inked: Points | None, box: QRectF) -> bool:
    return inked is not None and touches(inked, box.left(), box.top() + 1, box.right(), box.bottom() - 1)


def place(
    captions: Sequence[Caption],
    to_pixels: QTransform,
    area: QRectF,
    metrics: QFontMetrics,
    inked: Points | None = None,
) -> Iterator[tuple[QRectF, str, str]]:
    """The box, in pixels, text and colour of each caption that there is room for.

    One beside a point keeps off the `inked` pixels, if any of its places does.
    """
    points = (to_pixels.map(QPointF(one.x, one.y)) for one in captions if one.until is None)
    area, taken = to_pixels.mapRect(area), [_DOT.translated(point) for point in points]
    for caption in captions:
        at = to_pixels.map(QPointF(caption.x, caption.y))
        for text in caption.texts:
            box = QRectF(0, 0, metrics.horizontalAdvance(text) + 4, metrics.height())
            box.moveCenter(at)
            if caption.until is None:
                aside = box.width() / 2 + 5
                near = (box.translated(side, rise) for rise in (-8, 8, -20, 20) for side in (aside, -aside))
                fitting = [one for one in near if area.contains(one) and not any(map(one.intersects, taken))]
                fitting.sort(key=lambda one: _lines_in(inked, one))
            else:
                room = to_pixels.map(QPointF(caption.until, caption.y)).x() - at.x()
                fitting = [box.translated(room / 2, 0)] if box.width() <= room else []
            if fitting:
                taken.append(fitting[0])
                yield fitting[0], text, caption.colour
                break
