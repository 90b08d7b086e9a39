"""What a backend must do, and what it may do besides. Only plain data crosses these interfaces."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..model.quant import Floats
from .inspection import Inspection
from .state import SequenceState
from .traces import Stamps


class Detail(IntEnum):
    """How closely a request is timed."""

    TOTALS = 0  # each kernel's time, summed over a chunk
    TIMELINES = 1  # and for each token, the stamps that cost next to nothing
    EVERYTHING = 2  # and those that change how busy the GPU looks


@dataclass(frozen=True)
class Request:
    """Feed `token`, sample the next, feed that, and so on: one new token for each of `draws`."""

    token: int
    draws: Floats  # uniform in [0, 1); unused at temperature 0
    temperature: float = 0.0
    top_p: float = 1.0  # a value that f32 holds exactly
    stop_tokens: frozenset[int] = frozenset()  # one of these is delivered, and ends the request
    detail: Detail = Detail.TOTALS
    history: Sequence[int] = ()  # the text before `token`, as far as it is known: drafts are made from it
    seed: int = 1  # of `draws`; sequence s of a batch draws from `seed + s`
    first: int = 0  # the number of the first of `draws` among that seed's


class Round(NamedTuple):
    """A draft, and the one pass over the weights that verified it.

    It gave the `accepted` tokens and one more, unless a stop token was among them.
    """

    first: int  # the index of its first token in the chunk
    drafted: int
    accepted: int
    draft_ns: int
    verify_ns: int  # the rest of the round
    plain_ns: int  # what a token without a draft was last measured to take
    stamps: Stamps | None = None  # of the verifying pass, which ends the round

    @property
    def elapsed_ns(self) -> int:
        return self.draft_ns + self.verify_ns

    def parts_ns(self) -> tuple[int, int, int]:
        """Its time as draft, verify and waste: the rejected tokens' share of what the draft added."""
        rejected = 1 - self.accepted / self.drafted
        of_draft = int(rejected * self.draft_ns)
        of_verify = int(rejected * max(0, self.verify_ns - self.plain_ns))
        return self.draft_ns - of_draft, self.verify_ns - of_verify, of_draft + of_verify


@dataclass(frozen=True)
class TokenChunk:
    """One or more consecutive new tokens. The tokens of one `Round` share its time equally."""

    tokens: NDArray[np.int32]
    probabilities: Floats  # of each token, at the request's temperature (1 when greedy), before top-p
    elapsed_ns: NDArray[np.int64]  # since the previous token ended; for the first, since the request began
    kernel_ns: Mapping[str, int]  # summed over the chunk, named as in `stages`; empty if it was not timed
    stamps: Stamps | None = None  # if the request asked for them
    experts: NDArray[np.int16] | None = None  # (token, layer with experts, used): those that it was routed to
    rounds: Sequence[Round] = ()  # of speculation; a token that is in none was decoded without a draft
    others: NDArray[np.int32] | None = None  # (token, sequence): what a batch's other sequences gave
    bytes_read: int | None = None  # by all of its passes, where that is not one plain pass a token
    expert_bytes: int | None = None  # of `bytes_read`, the weights of the experts that rows were routed to
    draft_bytes: int = 0  # of `bytes_read`, the draft model's
    prefill_ns: int = 0  # before its first token, of a server, which reads the prompt with the request

    @property
    def sequences(self) -> int:
        """That were decoded at once. `tokens` are those of sequence 0."""
        return 1 if self.others is None else 1 + self.others.shape[1]

    @property
    def passes(self) -> int:
        """Over the model's weights, not counting a draft model's."""
        count = len(self.tokens)
        return count - sum(min(one.accepted, count - one.first - 1) for one in self.rounds)

    def kept(self) -> NDArray[np.bool_]:
        """For each token, whether it was drafted and accepted."""
        kept = np.zeros(len(self.tokens), np.bool_)
        for one in self.rounds:
            kept[one.first : one.first + one.accepted] = True
        return kept


@dataclass(frozen=True)
class Rows:
    """The tokens of one multi-token step, at most `STEP_ROWS` of them.

    A sequence's rows are adjacent and in order. The first goes at that sequence's length.
    """

    tokens: NDArray[np.int32]
    sequences: NDArray[np.int32]
    draws: Floats  # each samples the token after its row
    temperature: float = 0.0
    top_p: float = 1.0
    detail: Detail = Detail.TOTALS
    wants_logits: bool = False
    has_draft: bool = False  # so the last rows may be dropped at once
    # In a batch, the draws of the step that will feed this one's samples, which a backend may begin early.
    # The caller takes that step by passing this very array as `draws` in its next call, or else drops it.
    next_draws: Floats | None = None

    @staticmethod
    def of(
        tokens: Sequence[int],
        draws: Floats | None = None,
        like: Request | None = None,
        has_draft: bool = False,
    ) -> "Rows":
        """Rows of sequence 0, sampled and timed `like` a request, or else greedily."""
        draws = np.zeros(len(tokens), np.float32) if draws is None else draws
        like, ids = like or Request(0, draws), np.array(tokens, np.int32)
        sequences = np.zeros(len(ids), np.int32)
        return Rows(ids, sequences, draws, like.temperature, like.top_p, like.detail, has_draft=has_draft)


@dataclass(frozen=True)
class Stepped:
    """What a multi-token step gives for each row."""

    tokens: NDArray[np.int32]  # sampled after it
    probabilities: Floats
    kernel_ns: Mapping[str, int]  # of the whole step, as in `TokenChunk`
    stamps: Stamps | None = None  # of the whole step, as if it were one token
    # (row, layer with experts, used). Those of the rows that `Rewinding` read again come first.
    experts: NDArray[np.int16] | None = None
    logits: Floats | None = None  # (row, vocab), if they were wanted


class Backend(Protocol):
    """A loaded model and the state of one sequence. This is all that a backend must do.

    It may be loaded on one thread and used on another, but never on two at once. Callers keep
    tokens within the vocabulary and positions within the context.
    """

    length: int  # positions that it has read
    prefill_chunk: int  # prompt tokens worth feeding in one call; commands are heard between calls

    def prefill(self, tokens: Sequence[int]) -> None:
        """Read any number of `tokens`, and return when that is done."""
        ...

    def generate(self, request: Request) -> Generator[TokenChunk, None, None]:
        """Decode: yield new tokens, at least every 20 ms or every token.

        A backend may run ahead of its caller. Closing the generator stops it; it may then have read
        positions that were never delivered, which the caller drops with `truncate`. While a server is
        silent, its chunks are empty, so that commands are still heard.
        """
        ...

    def truncate(self, length: int) -> None:
        """Go back: forget every position from `length` on.

        With windows or recurrent layers it may forget more, which `self.length` then shows. It can always go
        back a short way, or to where its last prompt began, or its last request whose `first` was 0.
        """
        ...

    def close(self) -> None:
        """Free memory and end threads."""
        ...


class GivesLogits(Backend, Protocol):
    """Without this, a backend is not validated, and `quality` cannot score it."""

    def logits(self, tokens: Sequence[int]) -> Floats:
        """Read `tokens` by the path that `generate` takes, and give (len(tokens), vocab) logits."""
        ...


class HandsOverState(Backend, Protocol):
    """Without this on both sides, a switch of backend prefills the tokens again."""

    def export_state(self) -> SequenceState: ...

    def import_state(self, state: SequenceState) -> None: ...


class TakesSnapshots(GivesLogits, HandsOverState, Protocol):
    """With this, `Rewinding` gives `truncate` to a backend for a model with windows or recurrent layers."""

    def save(self, slot: int) -> None:
        """Copy `length`, and the state of each layer that `is_overwritten`, to one of `SNAPSHOTS` slots."""
        ...

    def restore(self, slot: int | None) -> None:
        """Go back to what was saved in `slot`, or with None to the empty sequence."""
        ...


class StepsManyTokens(Backend, Protocol):
    """Without this, a backend can neither verify a draft nor decode a batch.

    It holds `Tunables.n_parallel` sequences. Every other method acts on sequence 0 alone. If its sliding
    windows keep spare positions, so that `truncate` can undo a step of that many rows, it says how many in
    the attribute `window_slack`.
    """

    def step(self, rows: Rows) -> Stepped:
        """Read all of `rows` in one pass over the weights, and sample a token after each."""
        ...

    def fork(self) -> None:
        """Make every other sequence a copy of sequence 0."""
        ...


class Profilable(Backend, Protocol):
    """Without this, a backend has a speed but no GB/s and no limit."""

    bytes_per_token: int  # of weights read, counting only the experts that a token uses
    kv_type: str  # of its keys and values: f32, f16 or q8_0

    def measure_read_gb_s(self, seconds: float) -> float:
        """The best rate, over about `seconds`, of plainly reading these weights where this backend does."""
        ...

    def inspect(self) -> Inspection: ...


Ability = TypeVar("Ability", bound=Backend)


def offers(backend: Backend | None, protocol: type[Ability]) -> TypeGuard[Ability]:
    """Whether `backend` has an optional protocol's methods. `isinstance` cannot see through a proxy."""
    return all(hasattr(backend, name) for name in vars(protocol) if not name.startswith("_"))
