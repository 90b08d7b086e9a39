"""The expert map: how often each layer used each expert, and which ones each token used in one layer."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PySide6.QtGui import QColor

from ...core.profile.routing import Routing
from ...core.system import figures
from .. import theme
from ..charts import scales
from ..charts.chart import CsvRow
from ..charts.legend import Key
from ..language import QT_TR_NOOP, tr
from .chart import ProfileChart
from .selection import ProfileSelection

_MOST_TOKENS = 96  # side by side
_LEAST_RULED_PIXELS = 5  # of a cell, for lines to be drawn between cells
_AROUND_PLOT_PIXELS = 130


def _numbered(first: int, count: int, label: str) -> scales.Scale:
    step = max(1, int(scales.round_step(count / 12)))
    ticks = tuple((float(at), f"{at:,}") for at in range(first, first + count) if at % step == 0)
    return scales.Scale(first - 0.5, first + count - 0.5, ticks, label, grid=False)


def _downwards(scale: scales.Scale) -> scales.Scale:
    return replace(
        scale, low=-scale.high, high=-scale.low, ticks=tuple((-at, text) for at, text in scale.ticks)
    )


def _rgb(colour: str) -> NDArray[np.float64]:
    return np.array(QColor(colour).getRgb())[:3]


def _shades(depths: NDArray[np.float64]) -> NDArray[np.uint8]:
    """From nearly the card's colour at 0 to the accent at 1."""
    palest, deepest = _rgb(theme.current().window), _rgb(theme.current().accent)
    return (palest + depths[..., None] * (deepest - palest)).round().astype(np.uint8)


class Focus:
    """The layer and the token that both charts mark, as places in a `Routing`."""

    def __init__(self, selection: ProfileSelection) -> None:
        self._selection = selection
        self.picked_row = 0
        self.picked_token: int | None = None

    def row(self, routing: Routing) -> int:
        return min(self.picked_row, len(routing.layers) - 1)

    def pick_token(self, routing: Routing, index: int) -> None:
        """Generated tokens are also the timeline's, which then shows the same one."""
        self.picked_token = routing.first_token + index
        if routing.source == "generated":
            self._selection.pick(self.picked_token)

    def token(self, routing: Routing) -> int:
        """The one that was picked if it is still kept, and otherwise the last."""
        picked = self._selection.wanted if routing.source == "generated" else self.picked_token
        index = -1 if picked is None else picked - routing.first_token
        return index if 0 <= index < len(routing.choices) else len(routing.choices) - 1


def _name_of_token(routing: Routing, index: int) -> str:
    number, text = routing.first_token + index, routing.texts[index]
    if not text:
        return tr("token {number:,}", number=number)
    return tr("token {number:,}, which reads {text!r}", number=number, text=text)


class _ExpertChart(ProfileChart):
    def __init__(self, selection: ProfileSelection, focus: Focus, title: str) -> None:
        super().__init__(selection, title)
        self._focus = focus
        self.pointer.clicked_at.connect(self._click)

    @property
    def routing(self) -> Routing | None:
        return self._selection.profile and self._selection.profile.routing

    def revision(self) -> Hashable:
        return super().revision(), self._focus.picked_row, self._focus.picked_token

    def method(self) -> str:
        routing = self.routing
        return f"{routing.figures} {routing.sentence}" if routing else ""

    def draw(self) -> None:
        if routing := self.routing:
            self.draw_map(routing)
        else:
            self.explain([], empty=tr("This run routed no tokens to experts."))

    def draw_map(self, routing: Routing) -> None:
        raise NotImplementedError

    def _click(self, x: float, y: float) -> None:
        raise NotImplementedError

    def _draw_cells(self, colours: NDArray[np.uint8], x: scales.Scale, y: scales.Scale) -> None:
        """Fill the plot, and rule it if the cells are large enough."""
        self.plot.cells(colours)
        rows, columns, _ = colours.shape
        sizes = self.width() - _AROUND_PLOT_PIXELS, self.height() - _AROUND_PLOT_PIXELS
        across, down = list[float | None](), list[float | None]()
        for edge in range(1, rows) if sizes[1] >= _LEAST_RULED_PIXELS * rows else ():
            across += x.low, x.high, None
            down += y.low + edge, y.low + edge, None
        for edge in range(1, columns) if sizes[0] >= _LEAST_RULED_PIXELS * columns else ():
            across += x.low + edge, x.low + edge, None
            down += y.low, y.high, None
        if across and not self.printing:
            self.plot.line(np.array(across, float), down, theme.current().card, 1)

    def _outline(self, left: float, right: float, bottom: float, top: float) -> None:
        corners = [left, right, right, left, left], [bottom, bottom, top, top, bottom]
        self.plot.line(*corners, theme.current().text, 1.2)

    def _name_subject(self, part: str) -> None:
        assert self._selection.profile
        record = self._selection.profile.record
        self.subject.setText(f"{figures.model_name(record.model, record.random_weights)}, {part}")

    def _row(self, metric: str, unit: str) -> CsvRow:
        assert self._selection.profile
        return CsvRow(metric, 0, unit).of(self._selection.profile.record)


class ExpertUseChart(_ExpertChart):
    name = "expert-use"
    lesson = QT_TR_NOOP(
        "A row is a layer, and a cell is one of its experts. The stronger its colour, the more tokens were "
        "routed to it. An even router would give every cell the same colour."
    )

    def __init__(self, selection: ProfileSelection, focus: Focus) -> None:
        super().__init__(selection, focus, tr("Experts by layer"))

    def _click(self, x: float, y: float) -> None:
        if (routing := self.routing) and 0 <= round(-y) < len(routing.layers):
            self._focus.picked_row = round(-y)

    def draw_map(self, routing: Routing) -> None:
        colours, layers, token = theme.current(), routing.layers, self._focus.token(routing)
        shares = np.array([layer.counts for layer in layers]) / routing.n_tokens
        most = float(shares.max()) or 1
        x, y = _numbered(0, routing.experts, tr("expert")), _downwards(_numbered(0, len(layers), tr("layer")))
        y = replace(y, ticks=tuple((at, str(layers[round(-at)].layer)) for at, _ in y.ticks))

        def hint(across: float, up: float) -> str:
            if not (
                0 <= (row := round(-up)) < len(layers) and 0 <= (expert := round(across)) < routing.experts
            ):
                return ""
            return tr(
                "Expert {expert} of layer {layer}: used by {share} of the tokens",
                expert=expert,
                layer=layers[row].layer,
                share=figures.percent(shares[row, expert]),
            )

        with self.plot.drawing(x, y), self.plot.standing_for(()):
            self._draw_cells(_shades(shares / most), x, y)
            rows = np.repeat(-np.arange(len(layers)), routing.used)
            self.plot.dots(np.ravel(routing.choices[token]), rows, colours.sensors["power"], "d")
            if not self.printing:
                row = self._focus.row(routing)
                self._outline(x.low, x.high, -row - 0.5, -row + 0.5)
            self.plot.hint_by_place(hint)
            self.plot.tabulate(
                [tr("layer"), tr("expert"), tr("tokens"), tr("share (%)")],
                (
                    (layer.layer, expert, count, 100 * count / routing.n_tokens)
                    for layer in layers
                    for expert, count in enumerate(layer.counts)
                ),
            )
        levels = {
            tr("unused"): 0.0,
            tr("{share} of tokens: even", share=figures.percent(routing.chance_reuse)): routing.chance_reuse,
            figures.percent(most): most,
        }
        keys = [
            Key(words, QColor(*_shades(np.array(min(1, share / most))).tolist()).name(), "s")
            for words, share in levels.items()
        ]
        self._name_subject(routing.tokens_in_words)
        marked = Key(_name_of_token(routing, token), colours.sensors["power"], "d")
        self.explain(
            [*keys, marked], "" if self.printing else tr("Click a layer to follow it token by token.")
        )

    def rows(self) -> Iterator[CsvRow]:
        if not (routing := self.routing):
            return
        row = self._row("", "share")
        for layer in routing.layers:
            values = {f"skew:{layer.layer}": layer.skew, f"reuse:{layer.layer}": layer.reuse}
            for expert, count in enumerate(layer.counts):
                values[f"expert_use:{layer.layer}:{expert}"] = count / routing.n_tokens
            yield from (
                row._replace(metric=name, value=one) for name, one in values.items() if one is not None
            )


class ExpertTokensChart(_ExpertChart):
    name = "expert-tokens"
    lesson = QT_TR_NOOP(
        "A column is a token, and its filled cells are the experts that it used in one layer. A streak is an "
        "expert that stayed in use, whose weights a cache could have kept."
    )

    def __init__(self, selection: ProfileSelection, focus: Focus) -> None:
        super().__init__(selection, focus, tr("Experts by token"))
        self._in_view = range(0)  # places among the routing's choices

    def _click(self, x: float, y: float) -> None:
        if (routing := self.routing) and (index := round(x) - routing.first_token) in self._in_view:
            self._focus.pick_token(routing, index)

    def draw_map(self, routing: Routing) -> None:
        row, token = self._focus.row(routing), self._focus.token(routing)
        kept, first = len(routing.choices), routing.first_token
        shown = min(kept, _MOST_TOKENS)
        if token not in self._in_view or len(self._in_view) != shown or self._in_view.stop > kept:
            start = max(0, min(token - shown // 2, kept - shown))
            self._in_view = range(start, start + shown)
        view, used = self._in_view, np.zeros((routing.experts, kept), np.int8)
        used[np.array([choices[row] for choices in routing.choices]).T, np.arange(kept)] = 1
        used[:, 1:] += used[:, 1:] & used[:, :-1]  # 2 where the token before used it too
        shades = _shades(np.array([0, 0.38, 1]))
        x = _numbered(first + view.start, shown, tr("token"))
        y = _downwards(_numbered(0, routing.experts, tr("expert")))

        def hint(across: float, up: float) -> str:
            if (index := round(across) - first) not in view:
                return ""
            return tr(
                "For {token}: experts {experts}, best first.\nClick to mark it in every layer.",
                token=_name_of_token(routing, index),
                experts=", ".join(map(str, routing.choices[index][row])),
            )

        with self.plot.drawing(x, y), self.plot.standing_for(()):
            self._draw_cells(shades[used[:, view.start : view.stop]], x, y)
            if not self.printing:
                self._outline(first + token - 0.5, first + token + 0.5, y.low, y.high)
            self.plot.hint_by_place(hint)
            self.plot.tabulate(
                [
                    tr("token"),
                    tr("text"),
                    *(tr("choice {rank}", rank=rank + 1) for rank in range(routing.used)),
                ],
                ((first + index, routing.texts[index], *routing.choices[index][row]) for index in view),
            )
        layer = routing.layers[row]
        self._name_subject(tr("layer {number}", number=layer.layer))
        new, again = (QColor(*shade).name() for shade in shades[1:].tolist())
        note = tr(
            "In this layer, reuse is {reuse}, and the busiest quarter gets {skew} of the work.",
            reuse=figures.percent(layer.reuse),
            skew=figures.percent(layer.skew),
        )
        keys = [Key(tr("newly chosen"), new, "s"), Key(tr("also used by the token before"), again, "s")]
        self.explain(keys, note if layer.reuse is not None else "")

    def rows(self) -> Iterator[CsvRow]:
        if not (routing := self.routing):
            return
        row, place = self._row("", "expert"), self._focus.row(routing)
        for token, choices in enumerate(routing.choices, routing.first_token):
            metric = f"choice:{routing.layers[place].layer}:{token}"
            yield from (row._replace(metric=metric, value=expert) for expert in choices[place])
