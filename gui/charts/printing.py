"""Draws charts for print with Matplotlib. It uses nothing of Qt's, so it can run beside the window."""

import io
import itertools
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from ...core.system.errors import UserError
from . import print_text
from .print_layout import MUTED, WIDTH, Layout, darkened
from .sketch import Boxes, Cells, Dots, Line, Mark, Panel

_POINTS_AN_INCH = 72
_DPI, _DPI_OF_SEVERAL = 300, 200
_LONGEST_SIDE = 32_767  # in pixels; few programs open a larger picture
_GRID = "#e3e7ed"
_PALEST = 180  # the brightness, of 255, above which a line would be lost on paper
# pyqtgraph's symbols, and Matplotlib's
_MARKERS = {"t": "v", "t1": "^", "t2": ">", "t3": "<", "d": "D", "star": "*", "+": "P", "x": "X"}
_ONE_AT_A_TIME = threading.Lock()  # Matplotlib's settings and fonts are shared by all threads.


def _dot_style(colour: str, symbol: str, hollow: bool) -> dict[str, Any]:
    marker = _MARKERS.get(symbol) or (symbol if symbol in ("o", "s", "p", "h") else "o")
    size = {"*": 7, "D": 4.2, "s": 4.6}.get(marker, 5.2)
    return {"marker": marker, "ms": size, "mec": colour, "mew": 1.1, "mfc": "white" if hollow else colour}


def _draw_mark(axes: Axes, mark: Mark, order: int) -> None:
    match mark:
        case Line(x, y, colour, width, style):
            axes.plot(
                x, y, color=darkened(colour, _PALEST), linewidth=0.85 * width, linestyle=style, zorder=order
            )
        case Dots(x, y, colour, symbol, hollow):
            axes.plot(
                x, y, linestyle="", zorder=order, **_dot_style(darkened(colour, _PALEST), symbol, hollow)
            )
        case Boxes(corners, colours, outline):
            shapes = corners[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
            boxes = PolyCollection(list(shapes), facecolors=colours, edgecolors=outline or "none")
            boxes.set(linewidth=0.5, zorder=order)
            axes.add_collection(boxes, autolim=False)
        case Cells(colours):
            extent = *axes.get_xlim(), *axes.get_ylim()
            axes.imshow(colours, aspect="auto", extent=extent, interpolation="none", zorder=order)


def _add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Bare axes. Their place is in points from the figure's top left corner."""
    across, down = figure.get_size_inches() * _POINTS_AN_INCH
    axes = figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))
    axes.set_axis_off()
    return axes


def _draw_panel(figure: Figure, layout: Layout, left: float, top: float) -> None:
    x, y = layout.x, layout.y
    plot = _add_axes(figure, left + layout.left, top + layout.top, layout.width, layout.depth)
    plot.set(xlim=(x.low, x.high), ylim=(y.low, y.high))
    across = [at for at, _ in x.ticks if x.low <= at <= x.high]
    plot.vlines(across * x.grid, y.low, y.high, _GRID, linewidth=0.6, zorder=0)
    plot.hlines([at for at, _ in y.ticks] * y.grid, x.low, x.high, _GRID, linewidth=0.6, zorder=0)
    for order, mark in enumerate(layout.sketch.marks, 1):
        _draw_mark(plot, mark, order)

    page = _add_axes(figure, left, top, WIDTH, layout.height)
    page.set(xlim=(0, WIDTH), ylim=(layout.height, 0))
    floor = layout.top + layout.depth
    page.hlines(floor, layout.left, layout.left + layout.width, MUTED, linewidth=0.7)
    page.vlines([float(layout.across(at)) for at in across], floor, floor + 3, MUTED, linewidth=0.7)
    if not (y.grid or y.rows or y.text_pixels):  # Nothing else would show where its figures lie.
        levels = [float(layout.down(at)) for at, _ in y.ticks if y.low <= at <= y.high]
        page.vlines(layout.left, layout.top, floor, MUTED, linewidth=0.7)
        page.hlines(levels, layout.left - 3, layout.left, MUTED, linewidth=0.7)
    for leader in layout.leaders:
        page.plot(leader.x, leader.y, color=darkened(leader.colour, _PALEST), linewidth=0.4, alpha=0.6)
    for start, middle, key in layout.keys:
        if key.style:
            page.plot([start, start + 16], [middle] * 2, color=key.colour, linewidth=1.1, linestyle=key.style)
        else:
            page.plot([start + 4], [middle], **_dot_style(key.colour, key.symbol, key.hollow))
    for words in layout.words:
        page.text(
            words.x,
            words.y + (0 if words.upright else 0.35 * words.size),
            words.text,
            fontsize=words.size,
            fontweight="bold" if words.bold else "normal",
            color=words.colour,
            ha=words.align,
            va="center" if words.upright else "baseline",
            rotation=90 * words.upright,
        )


def _figure(panels: Sequence[Panel]) -> Figure:
    """Several charts stand two abreast."""
    layouts = list(map(Layout, panels))
    rows = [layouts[first : first + 2] for first in range(0, len(layouts), 2)]
    tops = [0, *itertools.accumulate(max(layout.height for layout in row) for row in rows)]
    size = WIDTH * len(rows[0]) / _POINTS_AN_INCH, tops[-1] / _POINTS_AN_INCH
    figure = Figure(size, _DPI if len(panels) == 1 else _DPI_OF_SEVERAL, facecolor="white")
    for row, top in zip(rows, tops, strict=False):
        for column, layout in enumerate(row):
            _draw_panel(figure, layout, column * WIDTH, top)
    return figure


def _all_text(panel: Panel) -> str:
    sketch = panel.sketch
    scales = [scale for scale in (sketch.x, sketch.y, sketch.right) if scale]
    return "".join(
        [
            *(panel.title, panel.subject, panel.remarks, panel.hardware),
            *(scale.label for scale in scales),
            *(words for scale in scales for _, words in scale.ticks),
            *(words for caption in sketch.captions for words in caption.texts),
            *(series.name for series in sketch.series),
            *(key.text for key in panel.legend),
        ]
    )


def _saved(figure: Figure, panels: Sequence[Panel], form: str) -> bytes:
    width, height = (round(side) for side in figure.get_size_inches() * figure.dpi)
    if form == "png" and height > _LONGEST_SIDE:
        raise UserError(
            f"A picture of {width:,} × {height:,} pixels is too large. Choose fewer runs, or export SVG."
        )
    title = "; ".join(dict.fromkeys(panel.title for panel in panels))
    hardware = " ".join(dict.fromkeys(panel.hardware for panel in panels))
    about = {"Title": title, "Subject" if form == "pdf" else "Description": hardware}
    file = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if form == "png" else {}
    figure.savefig(
        file, format=form, metadata={name: print_text.clean(text) for name, text in about.items()}, **options
    )
    return file.getvalue()


def render(panels: Sequence[Panel], forms: Sequence[str]) -> dict[str, bytes]:
    """One figure of all the `panels`, as a file of each of `forms`: "png", "svg" or "pdf"."""
    with _ONE_AT_A_TIME, matplotlib.rc_context():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from"
        )  # With no font for it, it is drawn as a box.
        matplotlib.rcdefaults()  # The user's own settings could turn on TeX, or a dark style.
        fonts = print_text.fonts_for("".join(map(_all_text, panels)))
        matplotlib.rcParams.update(
            {
                "font.family": [*fonts, "sans-serif"],
                "text.parse_math": False,
                "text.hinting": "none",  # so that text is as wide as it was measured to be
                "svg.fonttype": "none",  # Text stays text.
            }
        )
        figure = _figure(panels)
        return {form: _saved(figure, panels, form) for form in forms}
