"""The four headline figures, and the sentence that explains them."""

from dataclasses import replace

from ...core import figures
from ...core.measure.tally import Tally
from ...core.profile.diagnosis import diagnose, share_of_limit
from ..history import History
from .basics import Card, Elided, as_tooltip, column, holding, row

_TILES = (
    ("tokens a second", "Over the last second of generation. Loading, the prompt and pauses are left out."),
    ("to the first token", "Reading the prompt, and making one token."),
    ("read from memory", "The weights and KV cache that the tokens read, over their time."),
    (
        "of the memory limit",
        "The limit is the rate at which this backend's threads or GPU can plainly read these weights.",
    ),
)


class Tiles(Card):
    def __init__(self, history: History) -> None:
        super().__init__()
        self._history = history
        self.speed, self.first_token, self.bandwidth, self.share = values = [Elided("figure") for _ in _TILES]
        self.captions = [Elided("small", caption) for caption, _ in _TILES]
        self.sentence = Elided()
        tiles = [holding(column(*pair, spacing=0)) for pair in zip(values, self.captions, strict=True)]
        for tile, (_, tip) in zip(tiles, _TILES, strict=True):
            tile.setToolTip(as_tooltip(tip))
        layout = column(row(*tiles), self.sentence, spacing=6)
        layout.setContentsMargins(14, 8, 14, 9)
        self.setLayout(layout)
        self.refresh(reading_pace=False)

    def refresh(self, reading_pace: bool) -> None:
        history, run = self._history, self._history.run
        recent, limit_gb_s = (run.recent(), run.record.limit_gb_s) if run else (Tally(), None)
        first_ns, first_by = history.first_token or (None, None)
        self.speed.setText(figures.number(recent.tok_s))
        self.first_token.setText(figures.duration(first_ns and first_ns / 1000))
        self.bandwidth.setText(f"{figures.number(recent.gb_s)} GB/s" if recent.gb_s else figures.DASH)
        self.share.setText(figures.percent(share_of_limit(recent.gb_s, limit_gb_s)))
        captions = [caption for caption, _ in _TILES]
        if run:
            captions[0] = "tok/s, waits left out" if reading_pace else f"tok/s on {run.record.variant}"
        if run and first_by and first_by.backend != run.record.backend:
            captions[1] = f"to first token on {first_by.backend}"
        if limit_gb_s:
            captions[3] = f"of the {figures.number(limit_gb_s)} GB/s limit"
        for widget, caption in zip(self.captions, captions, strict=True):
            widget.setText(caption)
        if history.provisional:
            self.sentence.setText(
                "The grey words were made while something was loading, and no figure counts them."
            )
        elif run and recent.tokens:
            found = diagnose(replace(run.recorder.evidence(), gb_s=recent.gb_s))
            self.sentence.setText(found.sentence if found else "This backend has not timed its kernels yet.")
        else:
            self.sentence.setText(
                "Each token reads every weight once, so the speed of memory sets the limit."
            )
