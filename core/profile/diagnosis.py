"""One sentence on what limits a run, worked out from its figures alone and never from the backend's name.

Other programs are ruled out first. Then each cause is weighed by the most time that removing it could save.
For copies, launches, waits and the small steps that is all of their time. For the matmuls it is the time that
they take beyond a plain read of their weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..model.stages import COPIES, MATMULS, is_placed, stage_us
from ..system.figures import duration, number, percent
from . import advice
from .advice import Change, Step
from .evidence import Evidence

MEMORY_BOUND_FROM = 0.6  # the share of the bandwidth limit
_NEAR_CHAIN = 0.4, 2.0  # multiples of one scalar chain's rate that count as scalar; a core overlaps rows
_SHORT_KERNEL_US = 10  # a GPU takes microseconds to start a kernel and get its first loads back
_FULL_FROM, _SPILLED_BELOW = 0.95, 0.5  # shares of VRAM's size, and of its bandwidth
_SHARED_FROM = 0.25  # other programs' share of the GPU's time; drawing a desktop takes less
_NORMAL_THROTTLING = "power cap"  # a card is meant to raise its clock until it meets this
_LOSING_BELOW = 0.97  # of plain decoding's speed; a draft that has adapted to losing costs less than this
_DISTORTING_FROM = 0.2  # the cost of a separate pass, beyond which its stages are not those of the run
_WITHOUT_OTHERS = "measure again without those programs"
_READING = ("memory", "kv-cache")
# The causes that are not the host's doing.
_IN_GPU_KERNELS = (*_READING, "arithmetic", "batch", "latency", "attention", "recurrence", "wake-ups")

# For each cause: its stages, and how the finding begins when they dominate.
OVERHEADS = {
    "bus": (COPIES, "Bound by the bus: copies take"),
    "launches": (("launch",), "Bound by launches: the GPU waits for the host for"),
    "wake-ups": (("wait",), "Bound by thread wake-ups: waiting takes"),
    "attention": (("attention",), "Bound by attention: it takes"),
    "recurrence": (("delta_net", "conv"), "Bound by the recurrent layers: updating their state takes"),
    "sampling": (("sample",), "Bound by sampling: it takes"),
    "drafting": (("draft",), "Bound by drafting: it takes"),
    "unplaced": ((), "Bound by nodes that fit none of our stages: they take"),
    "overhead": (
        ("embed", "norm", "rope", "swiglu", "geglu", "other"),
        "Bound by overhead: the small steps between matmuls take",
    ),
}


@dataclass(frozen=True)
class Totals:
    """What a diagnosis quotes. The Totals table shows the same values, so the two cannot disagree."""

    overhead_shares: Mapping[str, float]  # of a token, by cause
    matmul_share: float
    limit_share: float | None  # the whole token's GB/s, as a share of the limit
    matmul_limit_share: float | None
    matmul_stage_us: float | None
    thread_gflop_s: float | None  # in the matmuls, per thread that can run at once
    chain_gflop_s: float | None
    idle_share: float | None
    vram_rate_share: float | None  # the weights' read rate, as a share of VRAM's bandwidth
    other_cores: float | None
    core_share: float | None
    matmul_gflop_s: float | None = None
    arithmetic_share: float | None = None  # that rate, as a share of the arithmetic roof
    cache_share: float | None = None  # the KV cache's, of the bytes read
    other_gpu_share: float | None = None


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    finding: str
    next_step: str
    most_gain: float | None  # the speed-up if the next step removed this cause and did no more
    change: Change | None = None
    cost: str | None = None  # what the next step gives up
    alternative: str | None = None  # another way on

    @property
    def costs_quality(self) -> bool:
        return bool(self.cost and self.change and (self.change.precision or self.change.kv_type))

    @property
    def gain(self) -> str | None:
        gain = self.most_gain
        return None if gain is None else f"{gain:,.{0 if gain >= 9.95 else 1}f}×"

    @property
    def sentence(self) -> str:
        gain = f", for at most {self.gain} the speed from that alone" if self.gain else ""
        remarks = "".join(f" {remark}." for remark in (self.cost, self.alternative) if remark)
        return f"{self.finding}; {self.next_step}{gain}.{remarks}"


def share_of_limit(gb_s: float | None, limit_gb_s: float | None) -> float | None:
    return gb_s / limit_gb_s if gb_s and limit_gb_s else None


def totals_of(evidence: Evidence) -> Totals | None:
    """None until some kernels have been timed."""
    if not (total_us := sum(evidence.kernel_us.values())):
        return None
    unplaced_us = {name: us for name, us in evidence.kernel_us.items() if not is_placed(name)}
    spent = stage_us({name: us for name, us in evidence.kernel_us.items() if name not in unplaced_us})
    shares = {
        name: sum(spent.get(one, 0) for one in stages) / total_us for name, (stages, _) in OVERHEADS.items()
    }
    matmul_us = sum(spent.get(stage, 0) for stage in MATMULS)
    gb_s, gflop_s = (
        amount / matmul_us / 1000 if amount and matmul_us else None
        for amount in (evidence.matmul_bytes, evidence.matmul_flops)
    )
    at_once = min(evidence.threads, evidence.cores or evidence.threads)
    return Totals(
        shares | {"unplaced": sum(unplaced_us.values()) / total_us},
        matmul_us / total_us,
        share_of_limit(evidence.gb_s, evidence.limit_gb_s),
        share_of_limit(gb_s, evidence.limit_gb_s),
        matmul_us / evidence.matmuls if evidence.matmuls else None,
        gflop_s / at_once if gflop_s and not evidence.on_gpu else None,
        evidence.chain_gflop_s,
        evidence.idle_share or None,
        share_of_limit(evidence.limit_gb_s, evidence.memory_gb_s),
        evidence.other_cores,
        evidence.core_share,
        gflop_s,
        share_of_limit(gflop_s, evidence.roof_gflop_s),
        evidence.cache_share,
        evidence.other_gpu_share,
    )


def diagnose(evidence: Evidence) -> Diagnosis | None:
    """None until some kernels have been timed."""
    if (totals := totals_of(evidence)) is None:
        return None
    found = _long_context(evidence, totals) or _bottleneck(evidence, totals)
    found = _with_drafts(evidence, _from_stage_pass(evidence, found))
    return (
        _shared_gpu(evidence)
        or _busy(evidence, found)
        or _spilling(evidence, totals)
        or _throttled(evidence, found)
        or _unplugged(evidence, found)
        or found
    )


def _shared_gpu(evidence: Evidence) -> Diagnosis | None:
    """Programs take the GPU in turns, so the others' turns count as time in our launches and kernels."""
    if (evidence.other_gpu_share or 0) < _SHARED_FROM:
        return None
    finding = f"The GPU is busy: other programs had about {percent(evidence.other_gpu_share)} of its time"
    return Diagnosis("busy", finding, _WITHOUT_OTHERS, None)


def _busy(evidence: Evidence, found: Diagnosis) -> Diagnosis | None:
    """A GPU with work queued does not wait for the CPU, however busy that is."""
    if not evidence.busy or (evidence.on_gpu and found.cause in _IN_GPU_KERNELS):
        return None
    finding = f"The machine is busy: other programs used {number(evidence.other_cores)} cores"
    if evidence.core_share is not None:
        ours = "each of our threads" if evidence.threads > 1 else "our thread"
        finding += f", and {ours} got {percent(evidence.core_share)} of a core"
    return Diagnosis("busy", finding, _WITHOUT_OTHERS, None)


def _spilling(evidence: Evidence, totals: Totals) -> Diagnosis | None:
    rate = totals.vram_rate_share
    if rate is None or rate >= _SPILLED_BELOW or (evidence.memory_share or 0) < _FULL_FROM:
        return None
    finding = f"Spilling out of VRAM: it is full, and the weights read at {percent(rate)} of its speed"
    step = advice.fewer_bits(evidence, totals.matmul_share) or Step("try a smaller model")
    words = f"close other programs on the GPU, or {step.words}"
    return Diagnosis("spilling", finding, *step._replace(words=words, most_gain=1 / rate))


def _throttled(evidence: Evidence, found: Diagnosis) -> Diagnosis | None:
    """A lowered GPU clock matters only when the kernels are bound by something other than memory.

    No gain is given: a card's highest listed clock is far above what even a healthy one sustains.
    """
    reasons = [one for one in (evidence.throttling or "").split(", ") if one and one != _NORMAL_THROTTLING]
    if not reasons or found.cause in _READING or found.cause not in _IN_GPU_KERNELS:
        return None
    finding = f"Throttled: the GPU has lowered its clock ({', '.join(reasons)})"
    return Diagnosis("throttled", finding, "check its cooling and power supply, and measure again", None)


def _unplugged(evidence: Evidence, found: Diagnosis) -> Diagnosis | None:
    if not evidence.on_battery:
        return None
    finding = f"On battery, which can lower clocks, and {_continued(found)}"
    return Diagnosis("battery", finding, "plug in and measure again", None)


def _continued(found: Diagnosis) -> str:
    return found.finding[0].lower() + found.finding[1:]


def _from_stage_pass(evidence: Evidence, found: Diagnosis) -> Diagnosis:
    """The share of the limit is the run's own, but every other finding rests on the stages."""
    if evidence.stage_pass_cost < _DISTORTING_FROM or found.cause == "memory":
        return found
    finding = f"In a separate pass that was {percent(evidence.stage_pass_cost)} slower, {_continued(found)}"
    return replace(found, finding=finding, most_gain=None)


def _with_drafts(evidence: Evidence, found: Diagnosis) -> Diagnosis:
    """Drafts that lose are the cause. Others are reported ahead of it."""
    drafting = evidence.drafting
    if not (drafting and drafting.judged and drafting.speed_up):
        return found
    if drafting.speed_up >= _LOSING_BELOW:
        return replace(found, finding=f"{drafting.sentence} {found.finding}")
    finding = f"Speculation is below break-even: {drafting.kept_and_needed}"
    return Diagnosis("speculation", finding, *advice.for_losing_drafts(evidence, 1 / drafting.speed_up))


def _long_context(evidence: Evidence, totals: Totals) -> Diagnosis | None:
    """The KV cache is most of the bytes, and no other overhead takes as long as attention."""
    attention = totals.overhead_shares["attention"]
    if (totals.cache_share or 0) <= 0.5 or evidence.dequantises:
        return None
    if not attention or attention < max(totals.overhead_shares.values()):
        return None
    finding = (
        f"Bound by the KV cache: it is {percent(totals.cache_share)} of the bytes read, "
        f"and attention takes {percent(attention)} of a token"
    )
    return Diagnosis("kv-cache", finding, *advice.for_long_context(evidence, attention))


def _bottleneck(evidence: Evidence, totals: Totals) -> Diagnosis:
    """The cause that costs the most. All times here are shares of a token."""
    lost, matmuls = dict(totals.overhead_shares), totals.matmul_share
    # While a thread is absent, the others do its share, and the matmuls only look slow.
    absent = max(0, evidence.idle_share - lost["wake-ups"])
    lost["wake-ups"] += absent
    cause, reading = max(lost, key=lost.__getitem__), matmuls * (totals.matmul_limit_share or 0)
    if (totals.limit_share or 0) >= MEMORY_BOUND_FROM and lost[cause] < matmuls:
        finding = f"Bound by memory: it reads at {percent(totals.limit_share)} of the limit"
        return Diagnosis("memory", finding, *advice.at_memory_wall(evidence, matmuls))
    if matmuls - reading - absent > lost[cause]:
        return _slow_matmuls(evidence, totals, advice.gain(matmuls - reading) if reading else None)
    finding = f"{OVERHEADS[cause][1]} {percent(totals.overhead_shares[cause])} of a token"
    if cause == "wake-ups" and absent:
        finding = f"Bound by idle threads: the mean worker waits for {percent(totals.idle_share)} of a token"
    return Diagnosis(cause, finding, *advice.for_overhead(cause, evidence, lost[cause]))


def _slow_matmuls(evidence: Evidence, totals: Totals, gain: float | None) -> Diagnosis:
    rate, chain, each_us = totals.thread_gflop_s, totals.chain_gflop_s, totals.matmul_stage_us
    fused = Change(advice.fused_backend(evidence))
    try_fused = f"try the {fused.backend} backend"
    if evidence.external and not totals.matmul_limit_share:
        finding = f"Matmuls take {percent(totals.matmul_share)} of a token, and their limit is not known"
        return Diagnosis("matmuls", finding, "a smaller file would give them less to read", None)
    # A fused backend is vectorised, whatever its speed.
    if evidence.dequantises and rate and chain and _NEAR_CHAIN[0] <= rate / chain <= _NEAR_CHAIN[1]:
        finding = (
            f"Bound by arithmetic at scalar speed: matmuls do {number(rate)} GFLOP/s a thread, "
            f"and one scalar chain {number(chain)}"
        )
        return Diagnosis("arithmetic", finding, f"{try_fused}, which is compiled and vectorised", gain, fused)
    if evidence.on_gpu and each_us and each_us < _SHORT_KERNEL_US:
        finding = f"Bound by latency: a matmul stage lasts {duration(each_us)}, too short to fill the GPU"
        if evidence.dequantises:
            return Diagnosis("latency", finding, f"{try_fused}, which starts each kernel early", gain, fused)
        return Diagnosis("latency", finding, "a larger model would come nearer the limit", None)
    finding = f"Bound by arithmetic or slow loads: matmuls take {percent(totals.matmul_share)} of a token"
    if totals.matmul_limit_share:
        finding += f", and read at {percent(totals.matmul_limit_share)} of the limit"
    if evidence.dequantises:
        step = f"{try_fused}, whose matmuls are tuned for decoding"
        return Diagnosis("arithmetic", finding, step, gain, fused)
    if batch := _full_batch(evidence, totals):
        return batch
    if totals.arithmetic_share:
        finding += f", with {percent(totals.arithmetic_share)} of the arithmetic roof"
    return Diagnosis("arithmetic", finding, *advice.for_slow_matmuls(evidence))


def _full_batch(evidence: Evidence, totals: Totals) -> Diagnosis | None:
    """A batch whose matmuls have left the memory roof, and are nearer the arithmetic one if that is known."""
    reading, computing = totals.matmul_limit_share, totals.arithmetic_share
    if evidence.sequences == 1 or not reading or reading >= MEMORY_BOUND_FROM:
        return None
    if computing is not None and computing < reading:
        return None
    of_roof = f", {percent(computing)} of the arithmetic roof" if computing else ""
    finding = (
        f"The batch is bound by arithmetic: its matmuls do {number(totals.matmul_gflop_s)} GFLOP/s{of_roof}, "
        f"and read at only {percent(reading)} of the limit"
    )
    return Diagnosis("batch", finding, *advice.for_full_batch(evidence, reading))
