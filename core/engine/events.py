"""What the engine reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..backend.options import BackendOptions
from ..backend.protocols import TokenChunk
from ..model.model import Model
from ..profile.cost_model import CostModel
from ..profile.threads import ThreadMeter
from ..results.records import Record
from ..text.thinking import ThinkingFormat
from .commands import Start

State = Literal["idle", "running", "paused", "ended"]


@dataclass(frozen=True)
class Working:
    """Opening, downloading, compiling or loading is under way; or, when `message` is None, is over."""

    message: str | None
    fraction: float | None = None


@dataclass(frozen=True)
class ModelOpened:
    model: Model
    context: int


@dataclass(frozen=True)
class Availability:
    """For each backend, why it cannot run this model here, and what to do; None where it can."""

    reasons: Mapping[str, str | None]


@dataclass(frozen=True)
class Selected:
    """The setup that is wanted now: after a `Select`, each step of a tour, or a failure that undid one."""

    setup: BackendOptions  # with `auto` resolved


@dataclass(frozen=True)
class Switched:
    """The backend that makes the tokens from here on."""

    setup: BackendOptions  # settled
    record: Record  # model, precision, limit, load time and machine, with no speed yet
    standing_in: bool  # only until the selected backend has compiled
    cost_model: CostModel = field(default_factory=CostModel)
    meter: ThreadMeter | None = None  # of its threads, until the next switch


@dataclass(frozen=True)
class LimitRaised:
    """Decoding beat the bandwidth limit of the last `Switched`, and measuring again gave a higher one."""

    record: Record  # that event's, with the new limit


@dataclass(frozen=True)
class GenerationBegan:
    start: Start
    prompt_tokens: int
    seed: int
    thinking_opened: ThinkingFormat | None = None  # by the chat template, so the reply starts as thinking
    system_merged: bool = False  # the template has no system role, so that prompt opens the first turn


@dataclass(frozen=True)
class TourStepBegan:
    """The tour has selected its next backend, which may still have to load."""

    backend: str
    ahead: tuple[str, ...]  # those still to come


@dataclass(frozen=True)
class Tokens:
    """New, committed tokens, made by the backend of the last `Switched`."""

    chunk: TokenChunk
    texts: Sequence[str]  # for each token; empty for a stop token or part of a character
    first: int  # the first one's number among the generation's new tokens
    at_s: float  # time.monotonic()
    bytes_read: int
    provisional: bool  # made while something else was loading: shown, but left out of the figures
    first_token_ns: int | None  # TTFT, on a generation's first chunk: prefill plus the first token
    position: int = 0  # of the token that was fed to produce the first
    serial: int = 0  # the first one's number among all that the engine has made


@dataclass(frozen=True)
class StateChanged:
    state: State
    reason: str | None = None  # for "ended": "length", "eos", "context", "stop", "tour" or "error"
    touring: bool = False  # while it is, generations and tokens are the tour's, not the user's


@dataclass(frozen=True)
class Problem:
    message: str
    needs_tokenizer: str | None = None  # the reference to open again, with a tokenizer that the user picks


Event = (
    Working
    | ModelOpened
    | Availability
    | Selected
    | Switched
    | LimitRaised
    | GenerationBegan
    | TourStepBegan
    | Tokens
    | StateChanged
    | Problem
)
