"""A profile: all that is known of where one run's time went, as the page shows it and the store keeps it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from typing import Any

from ..backend.inspection import Resources
from ..backend.spec import Roof
from ..backend.traces import Timeline
from ..results.records import Record
from ..system.decoding import decode
from ..system.errors import UserError
from .diagnosis import Diagnosis, Totals
from .drafting import Drafting
from .routing import Routing

VERSION = 1
STORED_SPANS = 20_000
"""Roughly the most spans that a stored profile keeps, over all its timelines."""

TRACED_SPANS = 200_000
"""The same for a fresh one."""

_DAMAGED = "This profile is damaged. Profile the run again."


@dataclass(frozen=True)
class KernelRow:
    """What one kernel, or one kind of waiting, takes of the mean token."""

    name: str
    calls: int | None  # None for waiting, and anything else that is not a call
    us: float
    share: float
    bytes: int
    gb_s: float | None
    flops: int
    gflop_s: float | None
    limit_share: float | None


@dataclass(frozen=True)
class ThreadRow:
    """What one thread did in a mean token. Spinning is both waiting and CPU time."""

    name: str
    user_us: float | None
    system_us: float | None
    waiting_us: float | None
    voluntary_switches: float | None
    involuntary_switches: float | None


@dataclass(frozen=True)
class CallRow:
    """The host's calls to CUDA of one kind, in a mean token."""

    name: str
    calls: float
    us: float


@dataclass(frozen=True)
class GpuState:
    """The GPU's sensors during decode. `refusals` says why a figure is missing."""

    utilisation_percent: float | None = None
    gpm_percent: Mapping[str, float] = field(default_factory=dict)
    clock_share: float | None = None
    throttling: str | None = None
    memory_share: float | None = None
    refusals: Mapping[str, str] = field(default_factory=dict)
    others_percent: float | None = None


@dataclass(frozen=True)
class TimingCost:
    """What recording timelines adds to a token, as a share of it, with a 95% interval."""

    share: float
    low: float
    high: float


@dataclass(frozen=True)
class BatchStep:
    """One pass over the weights, for some of a batch's sequences."""

    sequences: int
    us: float
    bytes: int
    flops: int


@dataclass(frozen=True)
class LogitDifference:
    """Between two engines, after each of the same tokens."""

    n_tokens: int
    largest: float
    rms: float
    kl_divergence: float  # of the second from the first, in nats, for a mean token
    same_top: int  # the tokens after which both rank the same one first


@dataclass(frozen=True)
class Profile:
    """In a batch, a token here is a step: one token of each sequence."""

    record: Record
    n_tokens: int
    token_us: float  # the mean over the tokens whose kernels were timed
    kernels: Sequence[KernelRow]
    p50_us: float | None = None
    p95_us: float | None = None
    p99_us: float | None = None
    named_share: float | None = None  # of `token_us`, in entries other than `other`
    timing_cost: TimingCost | None = None
    diagnosis: Diagnosis | None = None
    threads: Sequence[ThreadRow] = ()
    calls: Sequence[CallRow] = ()
    resources: Sequence[Resources] = ()
    gpu: GpuState | None = None  # None for a run on the CPU
    roofs: Sequence[Roof] = ()
    totals: Totals | None = None
    device: int | None = None  # CUDA's number for the GPU
    timer_tick_ns: int | None = None  # the step of the GPU clock that stamped the stages
    first_token: int = 0  # the number of the first of `latencies_us`
    latencies_us: Sequence[float] = ()
    timelines: Sequence[Timeline] = ()
    routing: Routing | None = None  # of a model with experts
    drafting: Drafting | None = None  # of a run that speculated
    batch: Sequence[BatchStep] = ()
    roof_gflop_s: float | None = None  # the one of `roofs` that applies to its matmuls
    # If `token_us`, `kernels` and `timelines` are from a separate pass: the share that it adds to a token.
    stage_pass_cost: float | None = None
    no_stages: str | None = None  # why it has no `kernels`, where its engine does not give them
    versus: "Profile | None" = None  # another backend, measured in turns with this one
    logits: LogitDifference | None = None  # between the two

    @property
    def us_a_token(self) -> float:
        """For each token of any sequence, at the run's own speed."""
        return 1e6 / self.record.avg_ts if self.record.avg_ts else self.token_us / self.record.n_parallel

    @property
    def records(self) -> list[Record]:
        return [profile.record for profile in (self, self.versus) if profile]

    @property
    def is_ours(self) -> bool:
        """False for another program's engine, whose code and threads we cannot show."""
        return not self.record.engine_build

    @property
    def doubt(self) -> str | None:
        """The first sentence of its engine's warning, which leaves out the cure."""
        warning = self.record.engine_warning
        return warning and warning.partition(". ")[0].removesuffix(".") + "."

    def was_taken_with(self, other: "Profile") -> bool:
        return any(a.versus and a.versus.record == b.record for a, b in ((self, other), (other, self)))

    def summary(self) -> dict[str, Any]:
        """As JSON, without the times of single tokens."""
        fields = asdict(replace(self, latencies_us=(), timelines=(), versus=None))
        for name in ("first_token", "latencies_us", "timelines"):
            del fields[name]
        for name in ("diagnosis", "routing", "drafting"):
            if part := getattr(self, name):
                fields[name]["sentence"] = part.sentence
        return {"version": VERSION} | fields | {"versus": self.versus and self.versus.summary()}

    def document(self, most_spans: int = STORED_SPANS) -> dict[str, Any]:
        """As JSON. The slowest and the median timeline are always kept, and then the latest that fit."""
        by_time = sorted(self.timelines, key=lambda timeline: timeline.elapsed_ns)
        kept = {one.token: one for one in (*by_time[-1:], *by_time[len(by_time) // 2 :][:1])}
        room = most_spans - sum(len(timeline.spans) for timeline in kept.values())
        for timeline in reversed(self.timelines):
            if timeline.token not in kept and (room := room - len(timeline.spans)) >= 0:
                kept[timeline.token] = timeline
        return replace(self, versus=None).summary() | {
            "first_token": self.first_token,
            "latencies_us": list(self.latencies_us),
            "timelines": [vars(kept[token]) for token in sorted(kept)],
            "versus": self.versus and self.versus.document(most_spans),
        }

    def _is_whole(self) -> bool:
        """Whether all that is divided by is above zero, and the parts fit each other."""
        if self.record.n_parallel < 1:
            return False
        divisors = [self.token_us, self.us_a_token, *(row.us for row in self.kernels)]
        divisors += [roof.rate for roof in self.roofs]
        divisors += [figure for one in self.timelines for figure in (one.elapsed_ns, one.tokens)]
        divisors += [figure for one in self.batch for figure in astuple(one)]
        return (
            all(0 < one < math.inf for one in divisors)
            and (self.routing is None or self.routing.is_whole())
            and (self.versus is None or self.versus._is_whole())
        )

    @staticmethod
    def from_document(document: Any) -> "Profile":
        version = document.get("version") if isinstance(document, Mapping) else None
        if isinstance(version, int) and version > VERSION:
            raise UserError(f"This profile has version {version}. Update Llamascope to open it.")
        try:
            profile = decode(Profile, document)
        except ValueError as error:
            raise UserError(_DAMAGED) from error
        if not profile._is_whole():
            raise UserError(_DAMAGED)
        return profile
