"""Labels on a plot, placed so that none is clipped or covers another label or a point."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QFontMetrics, QTransform

_DOT = QRectF(-4, -4, 8, 8)


class Caption(NamedTuple):
    """Text inside a bar from `x` to `until`, left out if it does not fit; or else beside the point."""

    x: float
    y: float
    texts: Sequence[str]  # the first that fits is drawn
    colour: str
    until: float | None = None


def place(
    captions: Sequence[Caption], to_pixels: QTransform, area: QRectF, metrics: QFontMetrics
) -> Iterator[tuple[QRectF, str, str]]:
    """The box, in pixels, text and colour of each caption that there is room for."""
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
            else:
                room = to_pixels.map(QPointF(caption.until, caption.y)).x() - at.x()
                fitting = [box.translated(room / 2, 0)] if box.width() <= room else []
            if fitting:
                taken.append(fitting[0])
                yield fitting[0], text, caption.colour
                break
