"""The expert map: which experts each token used in each layer, how unevenly, and how often twice in a row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ..model.config import Experts
from ..system.figures import percent

KEPT_TOKENS = 256
"""Of a run, the latest tokens whose own experts are kept. The totals cover every token."""

Source = Literal["generated", "text", "random"]

_FEWEST_TOKENS = 16  # for a verdict
_CLEARLY_ABOVE = 1.2  # times what chance gives
_TRIALS = 256
_SOURCES = {"generated": "generated tokens", "text": "tokens of English text", "random": "random tokens"}


def _busiest_share(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """For each row of `counts` (row, expert), the share of it that its largest quarter has."""
    quarter = math.ceil(counts.shape[1] / 4)
    return np.sort(counts)[:, -quarter:].sum(axis=1) / np.maximum(counts.sum(axis=1), 1)


@dataclass(frozen=True)
class LayerRouting:
    layer: int
    counts: Sequence[int]  # for each expert, the tokens that used it
    skew: float  # the share of all choices that went to the busiest quarter of the experts
    reuse: float | None  # the share of a token's experts that the next token uses again


@dataclass(frozen=True)
class Routing:
    """A token's experts are those of its forward pass, which reads the token before it."""

    experts: int
    used: int
    n_tokens: int
    source: Source
    random_weights: bool
    skew: float  # this and the next are means over the layers
    reuse: float | None
    chance_skew: float  # if as many tokens chose blindly
    chance_reuse: float
    distant_reuse: float | None  # between any two tokens, which is the reuse that the skew alone explains
    layers: Sequence[LayerRouting]
    first_token: int  # the number of the first of `choices`
    texts: Sequence[str]  # that each of them read; empty where that was a prompt's last token
    choices: Sequence[Sequence[Sequence[int]]]  # (token, layer, used), best first

    @property
    def tokens_in_words(self) -> str:
        return f"{self.n_tokens:,} {_SOURCES[self.source]}"

    @property
    def figures(self) -> str:
        sentences = [
            f"Each token uses {self.used} of a layer's {self.experts} experts. Over {self.tokens_in_words}, "
            f"the busiest quarter got {percent(self.skew)} of the work, where chance would give about "
            f"{percent(self.chance_skew)}."
        ]
        if self.reuse is not None:
            sentences.append(
                f"The next token used {percent(self.reuse)} of a token's experts again, where chance would "
                f"give {percent(self.chance_reuse)} and any two tokens shared {percent(self.distant_reuse)}."
            )
        return " ".join(sentences)

    @property
    def sentence(self) -> str:
        if self.random_weights:
            return "The weights are random, so this routing means nothing. Open a trained model to study it."
        if self.source == "random":
            return "With no tokenizer, the tokens were random, so this is not how the model routes text."
        if self.n_tokens < _FEWEST_TOKENS or self.reuse is None:
            return "There are too few tokens yet to say how this model routes them."
        favours = self.skew > _CLEARLY_ABOVE * self.chance_skew
        repeats = self.reuse > _CLEARLY_ABOVE * self.chance_reuse
        spread = "favours some experts" if favours else "uses its experts about evenly"
        again = "more of the last one's experts than" if repeats else "as many of the last one's experts as"
        if self.reuse < self.chance_reuse / _CLEARLY_ABOVE:
            again = "fewer of the last one's experts than"
        replaced = percent(1 - self.reuse)
        return f"The router {spread}. A token keeps {again} chance would, and replaces {replaced}."

    def is_whole(self) -> bool:
        """Whether its parts fit each other, as those of a stored one may not."""
        return (
            0 < self.used <= self.experts
            and self.n_tokens > 0
            and len(self.texts) == len(self.choices) > 0
            and {len(layer.counts) for layer in self.layers} == {self.experts}
            and all(len(token) == len(self.layers) for token in self.choices)
            and all(
                len(chosen) == self.used and min(chosen) >= 0 and max(chosen) < self.experts
                for token in self.choices
                for chosen in token
            )
        )


class RoutingLog:
    """Adds up tokens' choices. It replaces its arrays and never writes into them, so a copy is a snapshot."""

    def __init__(self, layers: Mapping[int, Experts]) -> None:
        self._layers = list(layers)
        self._experts = max((spec.count for spec in layers.values()), default=0)
        self._counts = np.zeros((len(layers), self._experts), np.int64)
        self._reused = np.zeros(len(layers), np.int64)
        self._tokens = self._pairs = 0
        self._latest: NDArray[np.int16] | None = None
        self._texts: Sequence[str] = ()
        self._next_position: int | None = None

    def follows(self, position: int) -> bool:
        """Whether a token that is fed at `position` comes straight after the last one that was added."""
        return position == self._next_position

    def add(self, choices: NDArray[np.int16], position: int, texts: Sequence[str]) -> None:
        """`choices` (token, layer, used) are those of the tokens `texts`, fed from `position` on."""
        joined = choices if self._latest is None else np.concatenate([self._latest, choices])
        run = joined[-len(choices) - self.follows(position) :]
        self._reused = self._reused + (run[1:, :, :, None] == run[:-1, :, None, :]).sum(axis=(0, 2, 3))
        cells = choices + self._experts * np.arange(len(self._layers))[:, None]
        added = np.bincount(cells.ravel(), minlength=self._counts.size)
        self._counts = self._counts + added.reshape(self._counts.shape)
        self._tokens, self._pairs = self._tokens + len(choices), self._pairs + len(run) - 1
        self._latest, self._texts = joined[-KEPT_TOKENS:], [*self._texts, *texts][-KEPT_TOKENS:]
        self._next_position = position + len(choices)

    def routing(self, source: Source, random_weights: bool) -> Routing | None:
        if self._latest is None:
            return None
        counts, tokens, used = self._counts, self._tokens, self._latest.shape[2]
        skews, chance = _busiest_share(counts), used / self._experts
        reuses = self._reused / (self._pairs * used) if self._pairs else None
        blind = np.random.default_rng(0).binomial(tokens, chance, (_TRIALS, self._experts))
        sharing_pairs = float((counts * (counts - 1.0)).sum(axis=1).mean())
        return Routing(
            experts=self._experts,
            used=used,
            n_tokens=tokens,
            source=source,
            random_weights=random_weights,
            skew=float(skews.mean()),
            reuse=None if reuses is None else float(reuses.mean()),
            chance_skew=float(_busiest_share(blind).mean()),
            chance_reuse=chance,
            distant_reuse=sharing_pairs / (tokens * (tokens - 1) * used) if tokens > 1 else None,
            layers=[
                LayerRouting(
                    layer,
                    counts[row].tolist(),
                    float(skews[row]),
                    None if reuses is None else float(reuses[row]),
                )
                for row, layer in enumerate(self._layers)
            ],
            first_token=tokens - len(self._latest),
            texts=self._texts,
            choices=self._latest.tolist(),
        )
