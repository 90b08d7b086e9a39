"""A profile in words and tables, the same in the window and in a terminal."""

import math
import statistics

from ..backend.spec import Roof
from ..model.stages import STAGES, is_placed, main_stage
from ..results.batches import Roofs, crossing_in_words
from ..results.records import Record
from ..system import figures
from ..system.figures import DASH, bandwidth, duration, flop_rate, number, percent
from . import gpu_tables
from .cells import ProfileTable, TableCell, count_cell, share_cell, size_cell
from .diagnosis import OVERHEADS, share_of_limit
from .drafting import Drafting
from .report import BatchStep, KernelRow, Profile
from .routing import LayerRouting, Routing
from .versus import StageGap, gap_sentence, names, stage_gaps

_COARSE_FROM = 0.2  # A clock tick of this share of a typical stage makes one token's timeline unreliable.
_MOST_USED = 3  # experts that a layer's row names
_EXPERTS_KERNELS = {
    "experts+gate_up": "The gate and up matmuls of a token's chosen experts, and their activation",
    "experts+down": "The down matmuls of a token's chosen experts, and the mix of their results",
}


def title(record: Record) -> str:
    revision = f" (revision {record.revision[:6]})" if record.revision else ""
    model = figures.model_name(record.model, record.random_weights)
    backend = " ".join([record.backend, *[f"×{record.n_threads}"] * (record.n_threads > 1)])
    return ", ".join([f"{model} on {backend}{revision}", record.precision, *record.tunable_labels])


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


def headline(profile: Profile, beside: Profile | None = None) -> str | None:
    """What was found. None if nothing was timed, and the engine gives no reason."""
    if beside:
        return gap_sentence(profile, beside)
    if profile.diagnosis:
        return profile.diagnosis.sentence
    return profile.no_stages and f"{_from_outside(profile.record)} {profile.no_stages}"


def _from_outside(record: Record) -> str:
    """What can be said of an engine without its stages."""
    words = f"{'The server' if record.url else record.backend} makes {number(record.avg_ts)} tok/s"
    if record.engine_ts:
        words += f" ({number(record.engine_ts)} by its own clock)"
    return words + (
        f", and reads at {percent(record.share_of_limit)} of the limit." if record.share_of_limit else "."
    )


def stage_pass(profile: Profile) -> str | None:
    """The label of stages that were not timed in the run that gave the speed."""
    if (cost := profile.stage_pass_cost) is None:
        return None
    change = f"{percent(abs(cost))} {'slower' if cost >= 0 else 'quicker'}"
    return (
        f"{profile.record.backend}'s stages are from a separate pass, which was {change} and gives no tok/s."
    )


def logits(profile: Profile, beside: Profile) -> str | None:
    """How far they differ, if these two were measured together."""
    if not (profile.was_taken_with(beside) and (found := profile.logits or beside.logits)):
        return None
    if not found.largest:
        return f"Their logits are identical after each of {found.n_tokens} tokens."
    return (
        f"Their logits differ by {found.rms:.2g} (root mean square) and at most {found.largest:.2g}, and "
        f"they rank the same token first {found.same_top} times in {found.n_tokens}."
    )


def _speed(profile: Profile) -> list[str]:
    record = profile.record
    if record.n_parallel > 1:
        step = f"{duration(profile.us_a_token * record.n_parallel)} a step"
        return [step, f"{number(record.avg_ts)} tok/s in all, {number(record.sequence_ts)} each"]
    if record.speculates and record.random_weights and record.step_cost:
        return [f"a round takes as long as {number(record.step_cost)} plain tokens"]
    if profile.stage_pass_cost is not None:
        return [f"{duration(profile.us_a_token)} a token"]
    all_timed = math.isclose(profile.token_us, profile.us_a_token)
    return [f"{duration(profile.token_us)} a {'token' if all_timed else 'timed token'}"]


def overview(profile: Profile) -> list[str]:
    record, parts = profile.record, _speed(profile)
    if record.workload:
        parts.append(f"workload {record.workload}")
    if record.n_depth:
        parts.append(f"depth {record.n_depth:,}")
    if record.ttft_ms:
        parts.append(f"{duration(1000 * record.ttft_ms)} to the first token")
    if record.gap_p50_ms and record.gap_p95_ms and profile.p50_us is None:
        p50, p95 = (duration(1000 * ms) for ms in (record.gap_p50_ms, record.gap_p95_ms))
        parts.append(f"gaps p50 {p50}, p95 {p95}")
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
    if profile.stage_pass_cost is not None:
        parts.append(f"the separate pass for stages cost {profile.stage_pass_cost:+.1%}")
    return parts


def _kernel(row: KernelRow) -> list[TableCell]:
    times = count_cell(row.calls), TableCell(duration(row.us)), share_cell(row.share)
    rates = size_cell(row.bytes or None), TableCell(number(row.gb_s)), TableCell(number(row.gflop_s))
    return [TableCell(row.name), *times, *rates, share_cell(row.limit_share)]


def _mean(profile: Profile) -> str:
    """What a row's figures are of."""
    if (sequences := profile.record.n_parallel) > 1:
        return f"A mean step, which reads the weights once for {sequences} sequences."
    if profile.record.speculates:
        return "A mean token, with its share of each round. FLOPs include the rejected tokens'."
    return "A mean token."


def kernels(profile: Profile) -> ProfileTable:
    columns = "Kernel", "Calls", "Time", "Share", "Bytes", "GB/s", "GFLOP/s", "Of the limit"
    stages = {main_stage(row.name) for row in profile.kernels}
    state = "KV cache, recurrent state" if stages & {"delta_net", "conv"} else "KV cache"
    note = f"{_mean(profile)} Bytes are weights, {state} or copies."
    if "experts" in stages:
        note += " Only the chosen experts count."
    if any((row.limit_share or 0) > 1 for row in profile.kernels):
        note += " What is cached or prefetched can pass the limit."
    if profile.totals and profile.totals.idle_share:
        note += " These are the leading thread's times; Threads has every worker's waiting."
    if not all(is_placed(row.name) for row in profile.kernels):
        note += " A node that fits no stage has its own name."
    note = " ".join(filter(None, (note, coarse_clock(profile), stage_pass(profile), profile.doubt)))
    rows, untimed = [*map(_kernel, profile.kernels)], profile.no_stages or "No token's kernels were timed."
    return ProfileTable("Kernels", columns, rows, note if rows else untimed)


def side_by_side(first: Profile, second: Profile) -> ProfileTable:
    """The stages in which they differ most come first."""
    gaps = sorted(stage_gaps(first, second), key=lambda gap: -abs(gap.us))
    longest_us = max((us for gap in gaps for us in gap.times_us), default=1)

    def apart(a_us: float, b_us: float) -> list[TableCell]:
        sign = "+" if b_us >= a_us else "−"
        ratio = DASH
        if a_us and b_us:
            ratio = f"{number(a_us / b_us)}× faster" if b_us <= a_us else f"{number(b_us / a_us)}× slower"
        return [TableCell(sign + duration(abs(b_us - a_us))), TableCell(ratio)]

    def line(gap: StageGap) -> list[TableCell]:
        times = [
            TableCell(duration(us) + " +" * ("+" in row.name), us / longest_us) if row else TableCell(DASH)
            for row, us in zip(gap.rows, gap.times_us, strict=True)
        ]
        difference = apart(*gap.times_us) if first.kernels and second.kernels else [TableCell(DASH)] * 2
        rates = [TableCell(number(row and row.gb_s)) for row in gap.rows]
        limits = [share_cell(row and row.limit_share) for row in gap.rows]
        return [TableCell(gap.stage), *times, *difference, *rates, *limits]

    records = first.record, second.record
    whole = [
        TableCell("whole token"),
        *(TableCell(duration(profile.us_a_token)) for profile in (first, second)),
        *apart(first.us_a_token, second.us_a_token),
        *(TableCell(number(record.gb_s)) for record in records),
        *(share_cell(record.share_of_limit) for record in records),
    ]
    columns = (
        "Stage",
        "Time, A",
        "Time, B",
        "B − A",
        "B is",
        "GB/s, A",
        "GB/s, B",
        "Of limit, A",
        "Of limit, B",
    )
    notes = [f"A is {title(records[0])}. B is {title(records[1])}. Fused kernels have a +."]
    if any(record.n_parallel > 1 for record in records):
        notes.append("A batch's step is shared among its sequences.")
    notes += filter(None, (stage_pass(first), stage_pass(second), first.no_stages, second.no_stages))
    return ProfileTable("Kernels", columns, [whole, *map(line, gaps)], " ".join(dict.fromkeys(notes)))


def drafts(drafting: Drafting) -> ProfileTable:
    times_us = {
        "Drafting what was kept": drafting.draft_us,
        "Verifying it": drafting.verify_us,
        "Waste: drafting and verifying what was rejected": drafting.waste_us,
        "Decoding with no draft": drafting.plain_us,
    }
    token_us = sum(times_us.values())
    cells = {
        **{name: TableCell(duration(us), us / token_us) for name, us in times_us.items()},
        "Speed, as a multiple of plain decoding's": TableCell(
            f"{number(drafting.speed_up)}×" if drafting.speed_up else DASH
        ),
        "Acceptance: drafted tokens that were kept": share_cell(drafting.acceptance),
        "Acceptance that would break even": TableCell(
            percent(drafting.break_even), drafting.break_even and min(1, drafting.break_even)
        ),
        "Tokens for each pass over the weights": TableCell(number(drafting.tokens_per_step)),
        "Tokens in a mean draft": TableCell(
            number(drafting.drafted / drafting.rounds if drafting.rounds else None)
        ),
        "Rounds": count_cell(drafting.rounds),
    }
    rows = [[TableCell(name), cell] for name, cell in cells.items()] if drafting.rounds else []
    note = f"{drafting.sentence} The times add up to a mean token." if rows else drafting.sentence
    return ProfileTable("Drafts", ("Figure", "Value"), rows, note)


def crossing(profile: Profile) -> str:
    """The size of batch at which the two roofs meet, from the bytes of its smallest step and its largest."""
    if len(profile.batch) < 2 or not profile.roof_gflop_s:
        return ""
    one, *_, most = profile.batch
    own_gb = (most.bytes - one.bytes) / (most.sequences - one.sequences) / 1e9
    arithmetic = 1e9 * profile.roof_gflop_s * one.sequences / one.flops
    shared_gb = one.bytes / 1e9 - one.sequences * own_gb
    return crossing_in_words(Roofs(profile.record.limit_gb_s, shared_gb, own_gb, arithmetic))


def batch(profile: Profile) -> ProfileTable:
    def line(step: BatchStep) -> list[TableCell]:
        gb_s, gflop_s = step.bytes / step.us / 1000, step.flops / step.us / 1000
        speeds = (TableCell(number(count * 1e6 / step.us)) for count in (step.sequences, 1))
        shares = (
            share_of_limit(gb_s, profile.record.limit_gb_s),
            share_of_limit(gflop_s, profile.roof_gflop_s),
        )
        rates = TableCell(number(gb_s)), TableCell(number(gflop_s))
        return [
            count_cell(step.sequences),
            TableCell(duration(step.us)),
            *speeds,
            *rates,
            *map(share_cell, shares),
        ]

    columns = "Sequences", "Time", "tok/s", "Each", "GB/s", "GFLOP/s", "Of the limit", "Of the roof"
    note = "One step with only some of the sequences, timed apart from the run."
    return ProfileTable("Batch", columns, [*map(line, profile.batch)], f"{note} {crossing(profile)}".strip())


def threads(profile: Profile) -> ProfileTable:
    def time(us: float | None) -> TableCell:
        return TableCell(duration(us), us and us / profile.token_us)

    rows = [
        [
            TableCell(row.name),
            *map(time, (row.user_us, row.system_us)),
            TableCell(duration(row.waiting_us)),
            share_cell(row.waiting_us and row.waiting_us / profile.token_us),
            *(TableCell(number(count)) for count in (row.voluntary_switches, row.involuntary_switches)),
        ]
        for row in profile.threads
    ]
    mean = "step" if profile.record.n_parallel > 1 else "token"
    note = (
        f"A mean {mean}. Spinning is both user time and waiting. Slept and Preempted count context switches."
    )
    if any(cell.text == DASH for row in rows for cell in row):
        note += " A dash is what this system does not count for a thread."
    columns = "Thread", "User", "System", "Waiting", "Of a token", "Slept", "Preempted"
    return ProfileTable(
        "Threads", columns, rows, note if rows else "This run kept no figures of its threads."
    )


def totals(profile: Profile, beside: Profile | None = None) -> ProfileTable:
    """Every figure that the diagnosis can quote. Of a pair, the headline gives the gap, so both go here."""
    sums, gain = profile.totals, profile.diagnosis and profile.diagnosis.gain
    assert sums
    present = {main_stage(row.name) for row in profile.kernels}
    overheads = {
        f"Share of a token: {', '.join(one for one in stages if one in present) or cause}": share_cell(share)
        for cause, (stages, _) in OVERHEADS.items()
        if (share := sums.overhead_shares.get(cause))
    }
    cells = {
        "Cores that other programs used": TableCell(number(sums.other_cores)),
        "Share of a core that each of our threads got": share_cell(sums.core_share),
        "Share of the GPU's time that other programs had": share_cell(sums.other_gpu_share),
        "GB/s of the whole token, of the limit": share_cell(sums.limit_share),
        "GB/s of the matmuls, of that limit": share_cell(sums.matmul_limit_share),
        "Share of the bytes: KV cache": share_cell(sums.cache_share),
        "That limit, of the speed of the GPU's memory": share_cell(sums.vram_rate_share),
        "Share of a token: matmuls": share_cell(sums.matmul_share),
        **overheads,
        "Share of a token that the mean worker waits": share_cell(sums.idle_share),
        "Time of a mean matmul stage": TableCell(duration(sums.matmul_stage_us)),
        "GFLOP/s of the matmuls": TableCell(number(sums.matmul_gflop_s)),
        "That rate, of the arithmetic roof": share_cell(sums.arithmetic_share),
        "GFLOP/s a thread, in the matmuls": TableCell(number(sums.thread_gflop_s)),
        "GFLOP/s of one scalar chain": TableCell(number(sums.chain_gflop_s)),
        "The most to gain from the next step alone": TableCell(gain or DASH),
    }
    note = "The figures behind the diagnosis."
    if sums.other_cores is None:
        note += (
            " Other programs were not measured: the run was too short, or this system does not count them."
        )
    if beside:
        pairs = zip(names(profile, beside), (profile, beside), strict=True)
        diagnoses = (f"{name}: {one.diagnosis.sentence}" for name, one in pairs if one.diagnosis)
        note = " ".join(["These figures are A's.", *diagnoses])
    rows = [[TableCell(name), cell] for name, cell in cells.items() if cell.text != DASH]
    return ProfileTable("Totals", ("Figure", "Value"), rows, note)


def experts(routing: Routing) -> ProfileTable:
    def line(layer: LayerRouting) -> list[TableCell]:
        busiest = sorted(range(routing.experts), key=lambda expert: -layer.counts[expert])[:_MOST_USED]
        named = ", ".join(f"{one} ({percent(layer.counts[one] / routing.n_tokens)})" for one in busiest)
        unused = count_cell(layer.counts.count(0))
        return [
            count_cell(layer.layer),
            TableCell(named),
            unused,
            share_cell(layer.skew),
            share_cell(layer.reuse),
        ]

    columns = "Layer", "Most used", "Unused", "Busiest quarter", "Used again"
    return ProfileTable(
        "Experts", columns, [*map(line, routing.layers)], f"{routing.figures} {routing.sentence}"
    )


def tables(profile: Profile, beside: Profile | None = None) -> list[ProfileTable]:
    first = side_by_side(profile, beside) if beside else kernels(profile)
    found = [first]
    if profile.drafting:
        found.append(drafts(profile.drafting))
    if profile.batch:
        found.append(batch(profile))
    if profile.is_ours:
        found.append(threads(profile))
    if profile.gpu:
        found += [
            table(profile) for table in (gpu_tables.resources, gpu_tables.calls, gpu_tables.utilisation)
        ]
    if profile.totals:
        found.append(totals(profile, beside))
    if profile.routing:
        found.append(experts(profile.routing))
    return found
