"""One sentence on what limits a run, worked out from its figures alone and never from the backend's name.

Other programs are ruled out first. Then each cause is weighed by the most time that removing it could save.
For copies, launches, waits and the small steps that is all of their time. For the matmuls it is the time that
they take beyond a plain read of their weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..model.stages import COPIES, MATMULS, stage_us
from ..system.figures import duration, number, percent

MEMORY_BOUND_FROM = 0.6  # the share of the bandwidth limit
_NEAR_CHAIN = 0.4, 2.0  # multiples of one scalar chain's rate that count as scalar; a core overlaps rows
_SHORT_KERNEL_US = 10  # a GPU takes microseconds to start a kernel and get its first loads back
_FULL_FROM, _SPILLED_BELOW = 0.95, 0.5  # shares of VRAM's size, and of its bandwidth
_Q4_BYTES = 18 / 32  # bytes per weight
_Q8_BYTES = 34 / 32
_QUALITY = "Fewer bits a weight cost some quality"
_NORMAL_THROTTLING = "power cap"  # a card is meant to raise its clock until it meets this
_IN_GPU_KERNELS = ("memory", "arithmetic", "latency", "attention", "recurrence", "wake-ups")  # not the host's

# For each cause: its stages, and how the finding begins when they dominate.
OVERHEADS = {
    "bus": (COPIES, "Bound by the bus: copies take"),
    "launches": (("launch",), "Bound by launches: the GPU waits for the host for"),
    "wake-ups": (("wait",), "Bound by thread wake-ups: waiting takes"),
    "attention": (("attention",), "Bound by attention: it takes"),
    "recurrence": (("delta_net", "conv"), "Bound by the recurrent layers: updating their state takes"),
    "sampling": (("sample",), "Bound by sampling: it takes"),
    "overhead": (
        ("embed", "norm", "rope", "swiglu", "geglu", "other"),
        "Bound by overhead: the small steps between matmuls take",
    ),
}


@dataclass(frozen=True)
class Evidence:
    """The figures of a mean token. None is what was not measured."""

    kernel_us: Mapping[str, float]
    gb_s: float | None = None
    limit_gb_s: float | None = None
    matmul_bytes: int = 0
    matmul_flops: int = 0
    matmuls: int = 0  # how many matmul stages a token has
    threads: int = 1
    idle_share: float = 0  # the share of the time in which the mean worker of a spinning pool does no work
    chain_gflop_s: float | None = None
    dequantises: bool = False  # a simple backend, whose pass is Python and always reads f32
    on_gpu: bool = False
    on_battery: bool | None = None
    throttling: str | None = None  # the reasons that NVML gives
    memory_share: float | None = None  # of the GPU's memory, in use
    memory_gb_s: float | None = None  # VRAM's bandwidth, if the weights are meant to be resident there
    cores: int | None = None  # usable cores, each worth one thread
    busy: bool | None = None  # other programs took CPU time that the run wanted
    other_cores: float | None = None  # how many cores those programs used
    core_share: float | None = None  # the share of a core that each of our threads got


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


@dataclass(frozen=True)
class Change:
    """A next step that the program can take by itself. None leaves that part of the setup as it is."""

    backend: str | None = None
    precision: str | None = None
    threads: int | None = None


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    finding: str
    next_step: str
    most_gain: float | None  # the speed-up if the next step removed this cause and did no more
    change: Change | None = None
    cost: str | None = None  # what the next step gives up

    @property
    def gain(self) -> str | None:
        gain = self.most_gain
        return None if gain is None else f"{gain:,.{0 if gain >= 9.95 else 1}f}×"

    @property
    def sentence(self) -> str:
        gain = f", for at most {self.gain} the speed from that alone" if self.gain else ""
        cost = f" {self.cost}." if self.cost else ""
        return f"{self.finding}; {self.next_step}{gain}.{cost}"


def share_of_limit(gb_s: float | None, limit_gb_s: float | None) -> float | None:
    return gb_s / limit_gb_s if gb_s and limit_gb_s else None


def totals_of(evidence: Evidence) -> Totals | None:
    """None until some kernels have been timed."""
    spent = stage_us(evidence.kernel_us)
    if not (total_us := sum(evidence.kernel_us.values())):
        return None
    matmul_us = sum(spent.get(stage, 0) for stage in MATMULS)
    gb_s, gflop_s = (
        amount / matmul_us / 1000 if amount and matmul_us else None
        for amount in (evidence.matmul_bytes, evidence.matmul_flops)
    )
    at_once = min(evidence.threads, evidence.cores or evidence.threads)
    return Totals(
        {
            name: sum(spent.get(one, 0) for one in stages) / total_us
            for name, (stages, _) in OVERHEADS.items()
        },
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
    )


def diagnose(evidence: Evidence) -> Diagnosis | None:
    """None until some kernels have been timed."""
    if (totals := totals_of(evidence)) is None:
        return None
    found = _bottleneck(evidence, totals)
    return (
        _busy(evidence, found)
        or _spilling(evidence, totals)
        or _throttled(evidence, found)
        or _unplugged(evidence, found)
        or found
    )


def _busy(evidence: Evidence, found: Diagnosis) -> Diagnosis | None:
    """A GPU with work queued does not wait for the CPU, however busy that is."""
    if not evidence.busy or (evidence.on_gpu and found.cause in _IN_GPU_KERNELS):
        return None
    finding = f"The machine is busy: other programs used {number(evidence.other_cores)} cores"
    if evidence.core_share is not None:
        ours = "each of our threads" if evidence.threads > 1 else "our thread"
        finding += f", and {ours} got {percent(evidence.core_share)} of a core"
    return Diagnosis("busy", finding, "measure again without those programs", None)


def _spilling(evidence: Evidence, totals: Totals) -> Diagnosis | None:
    rate = totals.vram_rate_share
    if rate is None or rate >= _SPILLED_BELOW or (evidence.memory_share or 0) < _FULL_FROM:
        return None
    finding = f"Spilling out of VRAM: it is full, and the weights read at {percent(rate)} of its speed"
    found = Diagnosis("spilling", finding, "try a smaller model", 1 / rate)
    found = _advise_q4(found, evidence) if _q4_share(evidence) else found
    return replace(found, next_step=f"close other programs on the GPU, or {found.next_step}")


def _throttled(evidence: Evidence, found: Diagnosis) -> Diagnosis | None:
    """A lowered GPU clock matters only when the kernels are bound by something other than memory.

    No gain is given: a card's highest listed clock is far above what even a healthy one sustains.
    """
    reasons = [one for one in (evidence.throttling or "").split(", ") if one and one != _NORMAL_THROTTLING]
    if not reasons or found.cause == "memory" or found.cause not in _IN_GPU_KERNELS:
        return None
    finding = f"Throttled: the GPU has lowered its clock ({', '.join(reasons)})"
    return Diagnosis("throttled", finding, "check its cooling and power supply, and measure again", None)


def _unplugged(evidence: Evidence, found: Diagnosis) -> Diagnosis | None:
    if not evidence.on_battery:
        return None
    finding = f"On battery, which can lower clocks, and {found.finding[0].lower()}{found.finding[1:]}"
    return Diagnosis("battery", finding, "plug in and measure again", None)


def _gain(saved_share: float) -> float | None:
    return 1 / (1 - saved_share) if 0 < saved_share < 1 else None


def _fused_backend(evidence: Evidence) -> str:
    """The fused backend for the same hardware."""
    return "cuda" if evidence.on_gpu else "threads" if evidence.threads > 1 else "cpu"


def _more_threads(evidence: Evidence) -> Change | None:
    spare_cores = not evidence.on_gpu and evidence.threads < (evidence.cores or 0)
    return Change("threads", threads=evidence.cores) if spare_cores else None


def _weight_bytes(evidence: Evidence) -> float | None:
    """The bytes of one weight, which takes two FLOP."""
    return 2 * evidence.matmul_bytes / evidence.matmul_flops if evidence.matmul_flops else None


def _q4_share(evidence: Evidence) -> float | None:
    """The share of the matmuls' bytes that q4_0 would keep, if that is clearly less than all."""
    kept = _Q4_BYTES / (_weight_bytes(evidence) or _Q4_BYTES)
    return kept if kept < 0.8 else None


def _advise_q4(found: Diagnosis, evidence: Evidence) -> Diagnosis:
    """A simple backend would expand the weights again, so it has to give way to a fused one."""
    backend = _fused_backend(evidence) if evidence.dequantises else None
    step = f"try q4_0 on the {backend} backend" if backend else "try q4_0"
    return replace(found, next_step=step, change=Change(backend, "q4_0"), cost=_QUALITY)


def _bottleneck(evidence: Evidence, totals: Totals) -> Diagnosis:
    """The cause that costs the most. All times here are shares of a token."""
    lost, matmuls = dict(totals.overhead_shares), totals.matmul_share
    # While a thread is absent, the others do its share, and the matmuls only look slow.
    absent = max(0, evidence.idle_share - lost["wake-ups"])
    lost["wake-ups"] += absent
    cause, reading = max(lost, key=lost.__getitem__), matmuls * (totals.matmul_limit_share or 0)
    if (totals.limit_share or 0) >= MEMORY_BOUND_FROM and lost[cause] < matmuls:
        return _memory_bound(evidence, totals)
    if matmuls - reading - absent > lost[cause]:
        return _slow_matmuls(evidence, totals, _gain(matmuls - reading) if reading else None)
    finding = f"{OVERHEADS[cause][1]} {percent(totals.overhead_shares[cause])} of a token"
    if cause == "wake-ups" and absent:
        finding = f"Bound by idle threads: the mean worker waits for {percent(totals.idle_share)} of a token"
    if advice := _advice(cause, evidence):
        step, change = advice
        return Diagnosis(cause, finding, step, _gain(lost[cause]), change)
    return Diagnosis(cause, finding, "this would matter less in a larger model", None)


def _advice(cause: str, evidence: Evidence) -> tuple[str, Change | None] | None:
    """What the user can do about one of `OVERHEADS`, if anything."""
    if cause == "wake-ups" and evidence.threads > (evidence.cores or evidence.threads):
        return "use no more threads than there are cores", Change(threads=evidence.cores)
    if evidence.dequantises:
        benefits = {
            "bus": "keeps weights and activations on the GPU",
            "launches": "launches fused kernels as one graph",
            "wake-ups": "never sleeps between matmuls",
        }
        backend, benefit = _fused_backend(evidence), benefits.get(cause, "compiles the whole token")
        return f"try the {backend} backend, which {benefit}", Change(backend)
    fewer = Change(threads=evidence.threads // 2)
    return {
        "launches": ("make longer runs, on the cuda-persistent backend", Change("cuda-persistent")),
        "wake-ups": ("use fewer threads", fewer) if evidence.threads > 1 else None,
        "attention": ("keep the prompt and the text shorter", None),
        "sampling": ("set the temperature to 0, if it is higher", None),
    }.get(cause)


def _memory_bound(evidence: Evidence, totals: Totals) -> Diagnosis:
    finding = f"Bound by memory: it reads at {percent(totals.limit_share)} of the limit"
    if kept := _q4_share(evidence):
        return _advise_q4(Diagnosis("memory", finding, "", _gain(totals.matmul_share * (1 - kept))), evidence)
    change = _more_threads(evidence)
    more = "more threads on the threads backend, or " if change else ""
    return Diagnosis("memory", finding, f"try {more}a smaller model", None, change)


def _slow_matmuls(evidence: Evidence, totals: Totals, gain: float | None) -> Diagnosis:
    rate, chain, each_us = totals.thread_gflop_s, totals.chain_gflop_s, totals.matmul_stage_us
    fused = Change(_fused_backend(evidence))
    try_fused = f"try the {fused.backend} backend"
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
    # More threads or another precision would move the limit itself, so the gain is not known.
    if change := _more_threads(evidence):
        return Diagnosis("arithmetic", finding, "try more threads on the threads backend", None, change)
    weight_bytes = _weight_bytes(evidence) or _Q8_BYTES
    precision = "q4_0" if abs(weight_bytes - _Q8_BYTES) < 0.1 else "q8_0"  # q8_0 is the simplest to unpack.
    cost = _QUALITY if weight_bytes > _Q8_BYTES - 0.1 else None
    step = f"try another precision, such as {precision}"
    return Diagnosis("arithmetic", finding, step, None, Change(precision=precision), cost)
