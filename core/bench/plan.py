"""What a benchmark is asked to measure."""

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from ..backend.options import BackendOptions


@dataclass(frozen=True)
class Work:
    """One test: prefill or decode, after `n_depth` untimed tokens."""

    n_prompt: int = 0
    n_gen: int = 0
    n_depth: int = 0

    @property
    def tokens(self) -> int:
        """The number of tokens that are timed."""
        return self.n_prompt + self.n_gen

    @property
    def positions(self) -> int:
        return self.n_depth + self.tokens

    def cut_to(self, tokens: int) -> "Work":
        return Work(min(self.n_prompt, tokens), min(self.n_gen, tokens), self.n_depth)


class Cell(NamedTuple):
    number: int  # its place in the plan
    model: str
    setup: BackendOptions
    work: Work


@dataclass(frozen=True)
class Plan:
    """Every model, on every setup, at every test."""

    models: Sequence[str]
    setups: Sequence[BackendOptions]  # settled, but for an `auto` that depends on the model
    works: Sequence[Work]
    _: KW_ONLY
    repetitions: int = 5
    budget_s: float | None = None  # a slow backend gets fewer tokens, to keep a repetition this short
    llama_bench: str | None = None  # the program, for setups that name it as their backend
    sample_text: bool = False  # also write a few words with each model at each precision

    def cells(self) -> list[Cell]:
        every = itertools.product(self.models, self.setups, self.works)
        return [Cell(number, *one) for number, one in enumerate(every)]
