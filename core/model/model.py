"""An open model: its weights, and what is needed to turn text into tokens."""

from dataclasses import dataclass
from typing import Protocol

from ..system.errors import UserError
from ..text.chat import ChatTemplate
from ..text.tokenizer import Tokenizer
from .config import Config
from .weights import Weights

DEFAULT_CONTEXT = 4096
"""The most positions that a KV cache is sized for, unless more are asked for."""


class WeightsFile(Protocol):
    def require_unchanged(self) -> None:
        """Refuse a file that was written over since it was opened."""
        ...


@dataclass(frozen=True, eq=False)
class Model:
    name: str  # short, for labels
    source: str  # what opens it again: an absolute path or `shape:NAME`
    weights: Weights
    stored_as: str  # the file's own name for its precision: "f32", "bf16", "Q4_K_M"
    tokenizer: Tokenizer
    stop_tokens: frozenset[int]
    chat: ChatTemplate | None = None
    random: bool = False  # a shape: the weights are random and the text means nothing
    notes: tuple[str, ...] = ()  # what the user should be told, such as a type that runs converted
    files: tuple[WeightsFile, ...] = ()  # that its weights are read from

    @property
    def config(self) -> Config:
        return self.weights.config

    def require_unchanged(self) -> None:
        for file in self.files:
            file.require_unchanged()

    def context_for(self, asked: int | None = None, needed: int = 0) -> int:
        """The positions to size a cache for: what was asked, or a default that a shape grows to `needed`."""
        if asked is None:
            default = min(self.config.context, DEFAULT_CONTEXT)
            return max(default, needed) if self.random else default
        if asked < 2:
            raise UserError(f"A context of {asked} is too short: it needs room for at least 2 tokens.")
        if asked > self.config.context and not self.random:
            raise UserError(
                f"{self.name} was trained on {self.config.context:,} positions, and {asked:,} were asked "
                "for. Choose a shorter context."
            )
        return asked
