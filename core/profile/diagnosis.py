"""One sentence on what holds a run back. It is worked out from figures, and never told which backend ran.

A token's time is split into what each cause could give back at most: all of it for copies, launches, waits
and the small steps, and for the matmuls what they take beyond a plain read of their weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..stages import COPIES, MATMULS, stage_us

MEMORY_BOUND_FROM = 0.6  # of the limit
_NEAR_CHAIN = 0.4, 2.0  # a core overlaps the end of one row's chain with the start of the next
_SHORT_KERNEL_US = 10  # a GPU takes microseconds to start a kernel and get its first loads back
_THROTTLED_BELOW = 0.85  # of the top clock
_FULL_FROM, _SPILLED_BELOW = 0.95, 0.5  # of the GPU's memory, and of the rate at which that is read
_Q4_BYTES = 18 / 32  # a weight

# cause: its stages, what is found when they take the most, and the next step
_OVERHEADS = {
    "bus": (COPIES, "Bound by the bus: copies take", "keep the weights on the GPU"),
    "launches": (("launch",), "Bound by launches: the GPU waits for the host for", "fuse kernels in a graph"),
    "wake-ups": (
        ("wait",),
        "Bound by thread wake-ups: threads wait for",
        "use fewer, on free cores, and let them spin",
    ),
    "attention": (("attention",), "Bound by attention: it takes", "use a shorter context"),
    "sampling": (("sample",), "Bound by sampling: it takes", "sample in compiled code, or greedily"),
    "overhead": (
        ("embed", "norm", "rope", "swiglu", "other"),
        "Bound by overhead: the small steps between matmuls take",
        "compile the whole token",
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
    matmuls: int = 0  # stages of a token that are one
    threads: int = 1
    idle_share: float = 0  # of a pool's time, if its leader goes on without a thread that is late
    chain_gflop_s: float | None = None
    expanded: bool = False  # weights are read as f32, whatever precision is chosen
    on_gpu: bool = False
    on_battery: bool | None = None
    throttling: str | None = None  # the reasons that NVML gives
    clock_share: float | None = None  # of the GPU's top clock
    memory_share: float | None = None  # of the GPU's memory, in use
    memory_gb_s: float | None = None  # a plain read of the GPU's memory, if the weights should be there


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    finding: str
    next_step: str
    most_gain: float | None  # the speed-up if the next step went perfectly; None if there is no telling

    @property
    def sentence(self) -> str:
        gain = self.most_gain
        prize = "" if gain is None else f", for at most {gain:,.{0 if gain >= 9.95 else 1}f}× the speed"
        return f"{self.finding}; {self.next_step}{prize}."


def share_of_limit(gb_s: float | None, limit_gb_s: float | None) -> float | None:
    return gb_s / limit_gb_s if gb_s and limit_gb_s else None


def diagnose(evidence: Evidence) -> Diagnosis | None:
    """None until some kernels have been timed."""
    if not sum(evidence.kernel_us.values()):
        return None
    return _spilling(evidence) or _throttled(evidence) or _unplugged(evidence, _bottleneck(evidence))


def _spilling(evidence: Evidence) -> Diagnosis | None:
    rate = share_of_limit(evidence.limit_gb_s, evidence.memory_gb_s)
    if rate is None or rate >= _SPILLED_BELOW or (evidence.memory_share or 0) < _FULL_FROM:
        return None
    finding = f"Spilling out of VRAM: it is full, and the weights read at {rate:.0%} of its speed"
    return Diagnosis("spilling", finding, "use a lower precision or a shorter context", 1 / rate)


def _throttled(evidence: Evidence) -> Diagnosis | None:
    clock = evidence.clock_share
    if not evidence.throttling or not clock or clock >= _THROTTLED_BELOW:
        return None
    finding = f"Throttled ({evidence.throttling}): the GPU runs at {clock:.0%} of its top clock"
    return Diagnosis("throttled", finding, "cool it or raise its power limit", 1 / clock)


def _unplugged(evidence: Evidence, found: Diagnosis) -> Diagnosis:
    if not evidence.on_battery:
        return found
    finding = f"On battery, which can lower clocks, and {found.finding[0].lower()}{found.finding[1:]}"
    return Diagnosis("battery", finding, "plug in and measure again", None)


def _bottleneck(evidence: Evidence) -> Diagnosis:
    spent = stage_us(evidence.kernel_us)
    total_us, share = sum(spent.values()), share_of_limit(evidence.gb_s, evidence.limit_gb_s)
    matmul_us = sum(spent.get(stage, 0) for stage in MATMULS)
    lost_us = {cause: sum(spent.get(one, 0) for one in stages) for cause, (stages, *_) in _OVERHEADS.items()}
    # While a thread is absent, the others do its share, and the matmuls only look slow.
    absent_us = max(0, evidence.idle_share * total_us - lost_us["wake-ups"])
    lost_us["wake-ups"] += absent_us
    cause = max(lost_us, key=lost_us.__getitem__)
    reading_us = evidence.matmul_bytes / evidence.limit_gb_s / 1000 if evidence.limit_gb_s else 0

    def gain(saved_us: float) -> float | None:
        return total_us / (total_us - saved_us) if saved_us < total_us else None

    if share and share >= MEMORY_BOUND_FROM and lost_us[cause] < matmul_us:
        finding = f"Bound by memory: it reads at {share:.0%} of the limit"
        kept = _Q4_BYTES * evidence.matmul_flops / 2 / evidence.matmul_bytes if evidence.matmul_bytes else 1
        if kept < 0.8:
            next_step = "try q4_0 on a tuned backend" if evidence.expanded else "try q4_0"
            return Diagnosis("memory", finding, next_step, gain(matmul_us * (1 - kept)))
        return Diagnosis("memory", finding, "short of a smaller model, tune the kernels", max(1, 1 / share))
    if matmul_us - reading_us - absent_us > lost_us[cause]:
        found = _slow_matmuls(evidence, matmul_us, total_us)
        return replace(found, most_gain=gain(matmul_us - reading_us) if reading_us else None)
    _, finding, next_step = _OVERHEADS[cause]
    finding = f"{finding} {lost_us[cause] / total_us:.0%} of a token"
    return Diagnosis(cause, finding, next_step, gain(lost_us[cause]))


def _slow_matmuls(evidence: Evidence, matmul_us: float, total_us: float) -> Diagnosis:
    gflop_s, chain = evidence.matmul_flops / matmul_us / 1000, evidence.chain_gflop_s
    if chain and _NEAR_CHAIN[0] <= gflop_s / evidence.threads / chain <= _NEAR_CHAIN[1]:
        finding = (
            f"Bound by arithmetic, not vectorised: matmuls do {gflop_s / evidence.threads:.1f} GFLOP/s "
            f"a thread, and one scalar chain {chain:.1f}"
        )
        return Diagnosis("arithmetic", finding, "vectorise them", None)
    if evidence.on_gpu and matmul_us < _SHORT_KERNEL_US * evidence.matmuls:
        each_us = matmul_us / evidence.matmuls
        finding = f"Bound by latency: a matmul lasts {each_us:.1f} µs, too short to fill the GPU"
        return Diagnosis("latency", finding, "hand over between stages sooner", None)
    share = share_of_limit(evidence.matmul_bytes / matmul_us / 1000, evidence.limit_gb_s)
    finding = f"Bound by arithmetic or slow loads: matmuls take {matmul_us / total_us:.0%} of a token"
    finding += f", and read at {share:.0%} of the limit" if share else ""
    next_step = "give each row more threads" if evidence.on_gpu else "try more threads or another precision"
    return Diagnosis("arithmetic", finding, next_step, None)
