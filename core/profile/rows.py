"""From what was recorded to the rows of a profile's tables."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..backend.spec import Roof
from ..backend.traces import ROUND, Timeline, lane_order, working_ns
from ..model.stages import COPIES, MATMULS, is_placed, main_stage
from ..results.records import Record
from .cost_model import Cost, CostModel, by_kernel
from .diagnosis import share_of_limit
from .report import GpuState, KernelRow, Profile, ThreadRow
from .telemetry import Reading
from .threads import CpuTime

_NO_CALLS = ("launch", "wait", "draft", "other")
_TIMELINES_COUNTED = 20


def roof_rate(roofs: Sequence[Roof], kind: str) -> float | None:
    return next((roof.rate for roof in roofs if roof.kind == kind), None)


def _limit_gb_s(stage: str, record: Record, cost_model: CostModel, roofs: Sequence[Roof]) -> float | None:
    """The limit of the memory, or the bus, that a stage's bytes come through."""
    if stage in COPIES:
        return record.limit_gb_s if cost_model.ships_weights else roof_rate(roofs, "bus")
    if cost_model.offloads_matmul and stage not in MATMULS:
        return None
    return roof_rate(roofs, "memory") if cost_model.ships_weights else record.limit_gb_s


def _calls(kernels: Iterable[str], timelines: Sequence[Timeline]) -> dict[str, int]:
    """Calls of each kernel in a token, in its busiest lane. One timed in parts counts once per layer."""
    exact, parts = Counter[str](), set[tuple[str, int]]()
    for timeline in timelines[:_TIMELINES_COUNTED]:
        parts |= {(span.name, span.layer) for span in timeline.spans}
        for lane in timeline.lanes().values():
            exact |= Counter(span.name for span in lane)
    layers = Counter(stage for stage, _ in {(main_stage(name), layer) for name, layer in parts})
    called = (name for name in kernels if name not in _NO_CALLS)
    return {name: exact[name] or is_placed(name) * layers[main_stage(name)] for name in called}


def kernel_rows(
    record: Record,
    cost_model: CostModel,
    attention: Cost,
    roofs: Sequence[Roof],
    timelines: Sequence[Timeline],
) -> list[KernelRow]:
    """The longest first. `attention` is its cost in a mean token."""
    times_us = {name: us for name, us in record.kernel_us.items() if us > 0}
    costs = by_kernel({**cost_model.costs, "attention": attention}, times_us)
    calls, total_us = _calls(record.kernel_us, timelines), sum(record.kernel_us.values())

    def row(name: str, us: float) -> KernelRow:
        (nbytes, flops), stage = costs[name], main_stage(name)
        gb_s, gflop_s = (amount / us / 1000 if amount else None for amount in (nbytes, flops))
        share = share_of_limit(gb_s, _limit_gb_s(stage, record, cost_model, roofs))
        return KernelRow(
            name, calls.get(name) or None, us, us / total_us, nbytes, gb_s, flops, gflop_s, share
        )

    return sorted((row(*entry) for entry in times_us.items()), key=lambda one: -one.us)


def by_stage(kernels: Sequence[KernelRow]) -> dict[str, KernelRow]:
    """One row for each main stage. Kernels that share a stage are added up, and their names joined.

    A node that fits no stage keeps a row of its own.
    """

    def stage(row: KernelRow) -> str:
        return main_stage(row.name) if is_placed(row.name) else row.name

    def added(rows: Sequence[KernelRow]) -> KernelRow:
        if len(rows) == 1:
            return rows[0]
        us = sum(row.us for row in rows)

        def rate(values: Iterable[float | None]) -> float | None:
            return sum((value or 0) * row.us for value, row in zip(values, rows, strict=True)) / us or None

        return KernelRow(
            name="+".join(dict.fromkeys(part for row in rows for part in row.name.split("+"))),
            calls=sum(row.calls or 0 for row in rows) or None,
            us=us,
            share=sum(row.share for row in rows),
            bytes=sum(row.bytes for row in rows),
            gb_s=rate(row.gb_s for row in rows),
            flops=sum(row.flops for row in rows),
            gflop_s=rate(row.gflop_s for row in rows),
            limit_share=rate(row.limit_share for row in rows),
        )

    return {name: added([row for row in kernels if stage(row) == name]) for name in map(stage, kernels)}


def named_share(kernels: Sequence[KernelRow], token_us: float) -> float | None:
    return sum(row.us for row in kernels if main_stage(row.name) != "other") / token_us if kernels else None


def profile_of_totals(record: Record) -> Profile:
    """A profile from a benchmark's record, which has each kernel's time and bytes but no timelines.

    Its bytes are those of one plain pass, which say nothing of the experts that several tokens chose.
    """
    assert record.sequence_ts
    plain = record.n_parallel == 1 and not record.speculates
    costs = {
        stage: Cost(round(nbytes / (record.tokens_per_step or 1)))
        for stage, nbytes in record.stage_bytes.items()
        if plain or main_stage(stage) != "experts"
    }
    shipped = replace(record, limit_gb_s=None) if "copy_in" in record.kernel_us else record
    kernels = kernel_rows(shipped, CostModel(costs=costs), Cost(), (), ())
    return Profile(record, record.n_gen, 1e6 / record.sequence_ts, kernels)


def waiting_shares(timelines: Sequence[Timeline]) -> dict[str, float]:
    """For each lane, the share of these tokens in which it shows no work and nothing is being drafted."""
    worked_ns, shown_ns = Counter[str](), sum(timeline.elapsed_ns for timeline in timelines)
    for timeline in timelines:
        lanes = timeline.lanes()
        draft_ns = working_ns([span for span in lanes.pop(ROUND, ()) if span.name == "draft"])
        worked_ns.update({lane: working_ns(spans) + draft_ns for lane, spans in lanes.items()})
    return {lane: min(1, 1 - ns / shown_ns) for lane, ns in worked_ns.items()}


def thread_rows(
    cpu_times: Mapping[str, CpuTime],
    tokens: int,
    elapsed_ns: int,
    waiting: Mapping[str, float],
    token_us: float,
) -> list[ThreadRow]:
    """Each thread's CPU time over `tokens` that took `elapsed_ns`, scaled to one token of `token_us`.

    A thread that is not in `waiting` waits whenever it is not on a core.
    """

    def row(name: str, used: CpuTime) -> ThreadRow:
        user_us = system_us = waiting_us = None
        if used.user_s is not None and used.system_s is not None:
            # Prompts and whole clock ticks are charged too, which can come to more than the tokens' time.
            whole_s = max(elapsed_ns / 1e9, used.user_s + used.system_s)
            user_us, system_us = (token_us * part / whole_s for part in (used.user_s, used.system_s))
            waiting_us = max(0.0, token_us - user_us - system_us)
        if name in waiting:
            waiting_us = token_us * waiting[name]
        switches = used.voluntary_switches, used.involuntary_switches
        return ThreadRow(name, user_us, system_us, waiting_us, *(one and one / tokens for one in switches))

    return [row(name, cpu_times[name]) for name in sorted(cpu_times, key=lane_order)]


def gpu_state(readings: Sequence[Reading]) -> GpuState:
    """The median of each figure, and the commonest reason for throttling."""

    def median(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return statistics.median(known) if known else None

    if not readings:
        return GpuState(refusals=dict.fromkeys(("utilisation", "gpm"), "The run was over before a reading"))
    last = readings[-1]
    refusals = {"utilisation": last.refusals.get("utilisation"), "gpm": last.gpm_refusal}
    gpm = {name: median(reading.gpm_percent.get(name) for reading in readings) for name in last.gpm_percent}
    used = last.gpu_memory_bytes
    return GpuState(
        None if refusals["utilisation"] else median(reading.gpu_percent for reading in readings),
        {name: value for name, value in gpm.items() if value is not None},
        median(reading.gpu_clock_share for reading in readings),
        statistics.mode(reading.gpu_throttling for reading in readings),
        used / last.gpu.memory_bytes if used is not None and last.gpu else None,
        {name: reason for name, reason in refusals.items() if reason},
        median(reading.gpu_others_percent for reading in readings),
    )
