"""What the engine can be told."""

from dataclasses import dataclass
from pathlib import Path

from ..backend.options import BackendOptions
from ..backend.sampler import Sampling


@dataclass(frozen=True)
class Open:
    """Open a model, downloading it if need be. If that fails, the one in use stays."""

    reference: str
    tokenizer: Path | None = None
    context: int | None = None


@dataclass(frozen=True)
class Select:
    """Switch backend, precision or thread count, as soon as the new one has loaded."""

    setup: BackendOptions


@dataclass(frozen=True)
class CancelLoading:
    """Abandon the model or backend that is being loaded."""


@dataclass(frozen=True)
class Start:
    """Begin a story. It waits for a model or backend that is on its way."""

    prompt: str
    sampling: Sampling
    length: int  # new tokens
    chat: bool = False  # the prompt is a user's turn
    follow_up: bool = False  # in the conversation so far, whose cache is reused


@dataclass(frozen=True)
class Pause:
    pass


@dataclass(frozen=True)
class Continue:
    """Go on after a pause; after a stop, or the end of the length, make that many tokens again."""


@dataclass(frozen=True)
class Stop:
    pass


@dataclass(frozen=True)
class Resample:
    sampling: Sampling


@dataclass(frozen=True)
class Pace:
    keep_going: bool = False  # story after story
    reading: bool = False  # short bursts, with waits between them that no figure counts


@dataclass(frozen=True)
class Tour:
    """Run `story` on every backend that can, a little while each. `Stop` or `Select` ends it."""

    story: Start
    seconds_each: float = 2.0


Command = Open | Select | CancelLoading | Start | Pause | Continue | Stop | Resample | Pace | Tour
