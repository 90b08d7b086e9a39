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
    """Begin a generation. It waits for a model or backend that is on its way."""

    prompt: str
    sampling: Sampling
    length: int  # new tokens
    chat: bool = False  # the prompt is a user's turn
    follow_up: bool = False  # it continues the conversation so far, and reuses its KV cache
    system: str = ""  # a chat's system prompt
    regenerate: bool = False  # a follow-up that takes the place of the last turn and its reply


@dataclass(frozen=True)
class Pause:
    pass


@dataclass(frozen=True)
class Continue:
    """Resume after a pause. After a stop or a full length, generate up to `Start.length` more tokens."""


@dataclass(frozen=True)
class Stop:
    pass


@dataclass(frozen=True)
class Resample:
    sampling: Sampling


@dataclass(frozen=True)
class Pace:
    keep_going: bool = False  # start again with the next seed whenever a generation ends
    reading: bool = False  # short bursts, at reading speed; the waits between them are not timed


@dataclass(frozen=True)
class Tour:
    """Run `start` on every available backend, for a little while each.

    `Stop`, `Start`, `Select` or `Open` ends it early. However it ends, the generation and the backend from
    before it come back; a generation that was running is then paused.
    """

    start: Start
    seconds_each: float = 2.0


Command = Open | Select | CancelLoading | Start | Pause | Continue | Stop | Resample | Pace | Tour
