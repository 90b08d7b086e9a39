"""A profile in words and tables, the same in the window and in a terminal."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ..backend.spec import Roof
from ..backend.traces import LAUNCH_STAGE
from ..model.stages import STAGES, main_stage
from ..results.records import Record
from ..results.tables import to_markdown
from ..system import figures
from ..system.figures import DASH, bandwidth, duration, flop_rate, number, percent
from .diagnosis import OVERHEADS
from .report import KernelRow, Profile
from .routing import LayerRouting, Routing
from .rows import by_stage

_COARSE_FROM = 0.2  # A clock tick of this share of a typical stage makes one token's timeline unreliable.
_MOST_USED = 3  # experts that a layer's row names
_EXPERTS_KERNELS = {
    "experts+gate_up": "The gate and up matmuls of a token's chosen experts, and their activation",
    "experts+down": "The down matmuls of a token's chosen experts, and the mix of their results",
}
_GPM = {
    "sm_busy": "GPM: multiprocessors busy",
    "sm_occupancy": "GPM: warps resident, of the most",
    "dram_bandwidth": "GPM: memory bandwidth, of the rated",
    "fp32_busy": "GPM: f32 units busy",
    "tensor_busy": "GPM: tensor cores busy",
}


class TableCell(NamedTuple):
    text: str
    bar: float | None = None  # from 0 to 1


class ProfileTable(NamedTuple):
    """A table. Its note explains it, or says why it is empty."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[TableCell]]
    note: str

    def markdown(self) -> str:
        texts = [[cell.text for cell in row] for row in self.rows]
        return to_markdown(self.columns, texts, right=self.columns[1:])


def _share(value: float | None) -> TableCell:
    return TableCell(percent(value), value)


def _size(nbytes: int | None) -> TableCell:
    return TableCell(figures.size(nbytes))


def _count(value: int | None) -> TableCell:
    return TableCell(DASH if value is None else f"{value:,}")


def title(record: Record) -> str:
    revision = f" (revision {record.revision[:6]})" if record.revision else ""
    model = figures.model_name(record.model, record.random_weights)
    return f"{model} on {record.variant}{revision}, {record.precision}"


def roof(one: Roof) -> str:
    return f"{one.name} {flop_rate(one.rate) if one.kind == 'arithmetic' else bandwidth(one.rate)}"


def describe_kernel(name: str) -> str:
    if name in _EXPERTS_KERNELS:
        return _EXPERTS_KERNELS[name]
    parts = [STAGES[part] for part in name.split("+") if part in STAGES]
    return ("Fused: " if len(parts) > 1 else "") + "; ".join(parts)


def coarse_clock(profile: Profile) -> str | None:
    """A warning, if the GPU's clock steps too seldom to time one stage. In a mean, the error cancels."""
    stages_us = [row.us / row.calls for row in profile.kernels if row.calls]
    if not (profile.timer_tick_ns and stages_us):
        return None
    tick_us, stage_us = profile.timer_tick_ns / 1000, statistics.median(stages_us)
    if tick_us < _COARSE_FROM * stage_us:
        return None
    return (
        f"This GPU's clock steps every {duration(tick_us)} and a typical stage takes {duration(stage_us)}, "
        "so trust the means, and not one token's timeline."
    )


def overview(profile: Profile) -> list[str]:
    record = profile.record
    all_timed = math.isclose(profile.token_us * (record.avg_ts or 0), 1e6)
    parts = [f"{duration(profile.token_us)} a {'token' if all_timed else 'timed token'}"]
    if record.busy:
        parts.append(f"other programs used {number(record.other_load)} cores")
    if profile.p50_us is not None:
        percentiles = {"p50": profile.p50_us, "p95": profile.p95_us, "p99": profile.p99_us}
        spread = ", ".join(f"{name} {duration(us)}" for name, us in percentiles.items())
        parts.append(f"{spread} over {profile.n_tokens:,}")
    if record.share_of_limit:
        parts.append(f"{bandwidth(record.gb_s)} of {bandwidth(record.limit_gb_s)}")
    if profile.named_share is not None:
        parts.append(f"{profile.named_share:.1%} accounted for")
    if cost := profile.timing_cost:
        parts.append(f"timelines cost {cost.low:+.1%} to {cost.high:+.1%}")
    return parts


def _kernel(row: KernelRow) -> list[TableCell]:
    times = _count(row.calls), TableCell(duration(row.us)), _share(row.share)
    rates = _size(row.bytes or None), TableCell(number(row.gb_s)), TableCell(number(row.gflop_s))
    return [TableCell(row.name), *times, *rates, _share(row.limit_share)]


def kernels(profile: Profile) -> ProfileTable:
    columns = "Kernel", "Calls", "Time", "Share", "Bytes", "GB/s", "GFLOP/s", "Of the limit"
    stages = {main_stage(row.name) for row in profile.kernels}
    state = "KV cache, recurrent state" if stages & {"delta_net", "conv"} else "KV cache"
    note = f"A mean token. Bytes are weights, {state} or copies."
    if "experts" in stages:
        note += " Only the chosen experts count."
    if any((row.limit_share or 0) > 1 for row in profile.kernels):
        note += " What is cached or prefetched can pass the limit."
    if profile.totals and profile.totals.idle_share:
        note += " These are the leading thread's times; Threads has every worker's waiting."
    if warning := coarse_clock(profile):
        note += f" {warning}"
    rows = [_kernel(row) for row in profile.kernels]
    return ProfileTable("Kernels", columns, rows, note if rows else "No token's kernels were timed.")


def side_by_side(first: Profile, second: Profile) -> ProfileTable:
    """Backends fuse differently, so their kernels are matched by their main stage."""
    both = [by_stage(profile.kernels) for profile in (first, second)]
    stages = dict.fromkeys(stage for side in both for stage in side)
    longest_us = max((row.us for side in both for row in side.values()), default=1)

    def ratio(a_us: float, b_us: float) -> TableCell:
        return TableCell(
            f"{number(a_us / b_us)}× faster" if b_us <= a_us else f"{number(b_us / a_us)}× slower"
        )

    def line(stage: str) -> list[TableCell]:
        a, b = pair = [side.get(stage) for side in both]
        times = [
            TableCell(duration(row.us) + " +" * ("+" in row.name), row.us / longest_us)
            if row
            else TableCell(DASH)
            for row in pair
        ]
        rates = [TableCell(number(row and row.gb_s)) for row in pair]
        limits = [_share(row and row.limit_share) for row in pair]
        return [TableCell(stage), *times, ratio(a.us, b.us) if a and b else TableCell(DASH), *rates, *limits]

    records = first.record, second.record
    whole = [
        TableCell("whole token"),
        *(TableCell(duration(profile.token_us)) for profile in (first, second)),
        ratio(first.token_us, second.token_us),
        *(TableCell(number(record.gb_s)) for record in records),
        *(_share(record.share_of_limit) for record in records),
    ]
    columns = "Stage", "Time, A", "Time, B", "B is", "GB/s, A", "GB/s, B", "Of limit, A", "Of limit, B"
    note = f"A is {title(records[0])}. B is {title(records[1])}. Fused kernels have a +."
    return ProfileTable("Kernels", columns, [whole, *map(line, stages)], note)


def threads(profile: Profile) -> ProfileTable:
    def time(us: float | None) -> TableCell:
        return TableCell(duration(us), us and us / profile.token_us)

    rows = [
        [
            TableCell(row.name),
            *map(time, (row.user_us, row.system_us)),
            TableCell(duration(row.waiting_us)),
            _share(row.waiting_us and row.waiting_us / profile.token_us),
            *(TableCell(number(count)) for count in (row.voluntary_switches, row.involuntary_switches)),
        ]
        for row in profile.threads
    ]
    note = "A mean token. Spinning is both user time and waiting. Slept and Preempted count context switches."
    if any(cell.text == DASH for row in rows for cell in row):
        note += " A dash is what this system does not count for a thread."
    columns = "Thread", "User", "System", "Waiting", "Of a token", "Slept", "Preempted"
    return ProfileTable(
        "Threads", columns, rows, note if rows else "This run kept no figures of its threads."
    )


def resources(profile: Profile) -> ProfileTable:
    rows = [
        [
            TableCell(one.function),
            *map(_count, (one.blocks, one.block_threads, one.registers)),
            *map(_size, (one.shared_bytes, one.spilled_bytes)),
            _share(one.occupancy),
        ]
        for one in profile.resources
    ]
    note = "Registers and spills are a thread's. Occupancy is the most that a multiprocessor could reach."
    columns = "CUDA kernel", "Blocks", "Threads", "Registers", "Shared", "Spills", "Occupancy"
    unknown = "CuPy and cuBLAS pick this backend's kernels, and do not say which."
    return ProfileTable("CUDA kernels", columns, rows, note if rows else unknown)


def calls(profile: Profile) -> ProfileTable:
    rows = [
        [
            TableCell(row.name),
            TableCell(number(row.calls)),
            *(TableCell(duration(us)) for us in (row.us / row.calls, row.us)),
            _share(row.us / profile.token_us),
        ]
        for row in profile.calls
        if row.calls
    ]
    note = "The host's time in calls to CUDA, in a mean token. The GPU may be working meanwhile."
    if any(row.name == LAUNCH_STAGE for row in profile.calls):
        note += " A stage is one or more launches by CuPy or cuBLAS."
    return ProfileTable("CUDA calls", ("Call", "Calls", "Each", "Time", "Of a token"), rows, note)


def utilisation(profile: Profile) -> ProfileTable:
    gpu, record = profile.gpu, profile.record
    assert gpu
    busy = gpu.utilisation_percent
    shares = {
        "NVML utilisation: some kernel is running": busy and busy / 100,
        f"Achieved: {bandwidth(record.gb_s)} of {bandwidth(record.limit_gb_s)}": record.share_of_limit,
        **{_GPM.get(name, name): value / 100 for name, value in gpu.gpm_percent.items()},
        "Clock, of the highest in its table"
        + (f" ({gpu.throttling})" if gpu.throttling else ""): gpu.clock_share,
        "Memory in use": gpu.memory_share,
    }
    names = {"utilisation": "No utilisation.", "gpm": "No GPM figures, which need Hopper or newer."}
    gaps = [f"{names.get(name, name)} {reason}." for name, reason in gpu.refusals.items()]
    note = " ".join(["One busy multiprocessor is enough for 100% utilisation.", *gaps])
    rows = [[TableCell(name), _share(value)] for name, value in shares.items()]
    return ProfileTable("Utilisation", ("GPU", "Share"), rows, note)


def totals(profile: Profile) -> ProfileTable:
    """Every figure that the diagnosis can quote."""
    sums, gain = profile.totals, profile.diagnosis and profile.diagnosis.gain
    assert sums
    present = {main_stage(row.name) for row in profile.kernels}
    overheads = {
        f"Share of a token: {', '.join(one for one in stages if one in present)}": _share(share)
        for cause, (stages, _) in OVERHEADS.items()
        if (share := sums.overhead_shares.get(cause))
    }
    cells = {
        "Cores that other programs used": TableCell(number(sums.other_cores)),
        "Share of a core that each of our threads got": _share(sums.core_share),
        "GB/s of the whole token, of the limit": _share(sums.limit_share),
        "GB/s of the matmuls, of that limit": _share(sums.matmul_limit_share),
        "That limit, of the speed of the GPU's memory": _share(sums.vram_rate_share),
        "Share of a token: matmuls": _share(sums.matmul_share),
        **overheads,
        "Share of a token that the mean worker waits": _share(sums.idle_share),
        "Time of a mean matmul stage": TableCell(duration(sums.matmul_stage_us)),
        "GFLOP/s a thread, in the matmuls": TableCell(number(sums.thread_gflop_s)),
        "GFLOP/s of one scalar chain": TableCell(number(sums.chain_gflop_s)),
        "The most to gain from the next step alone": TableCell(gain or DASH),
    }
    note = "The figures behind the diagnosis."
    if sums.other_cores is None:
        note += (
            " Other programs were not measured: the run was too short, or this system does not count them."
        )
    rows = [[TableCell(name), cell] for name, cell in cells.items() if cell.text != DASH]
    return ProfileTable("Totals", ("Figure", "Value"), rows, note)


def experts(routing: Routing) -> ProfileTable:
    def line(layer: LayerRouting) -> list[TableCell]:
        busiest = sorted(range(routing.experts), key=lambda expert: -layer.counts[expert])[:_MOST_USED]
        named = ", ".join(f"{one} ({percent(layer.counts[one] / routing.n_tokens)})" for one in busiest)
        unused = _count(layer.counts.count(0))
        return [_count(layer.layer), TableCell(named), unused, _share(layer.skew), _share(layer.reuse)]

    columns = "Layer", "Most used", "Unused", "Busiest quarter", "Used again"
    return ProfileTable(
        "Experts", columns, [*map(line, routing.layers)], f"{routing.figures} {routing.sentence}"
    )


def tables(profile: Profile, beside: Profile | None = None) -> list[ProfileTable]:
    first = side_by_side(profile, beside) if beside else kernels(profile)
    on_gpu = [sheet(profile) for sheet in (resources, calls, utilisation)] if profile.gpu else []
    last = [
        *([totals(profile)] if profile.totals else []),
        *([experts(profile.routing)] if profile.routing else []),
    ]
    return [first, threads(profile), *on_gpu, *last]
