"""Accumulates a run's tokens, from Live or from `profile`, and makes a record or a profile of them."""

import copy
import functools
import itertools
import statistics
from array import array
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..backend.protocols import TokenChunk
from ..backend.spec import Roof
from ..backend.tally import Tally
from ..backend.traces import Stamps
from ..results.recording import with_drafts
from ..results.records import Record
from ..system.cores import usable_cores
from . import rows
from .cost_model import CostModel
from .cpu_load import CpuLoad
from .diagnosis import diagnose, totals_of
from .drafting import Drafting, drafting_of
from .evidence import Evidence
from .report import STORED_SPANS, CallRow, GpuState, Profile
from .routing import RoutingLog
from .served import NO_STAGES
from .telemetry import Reading
from .threads import CpuTime, PoolWork, ThreadMeter
from .trace_buffer import TraceBuffer, TracedChunk
from .work import Work

_MOST_LATENCIES = 200_000
_SHOWN = 1024
_READINGS = 25
_THIN_BYTES = 32 << 10
_STAGES_APART = "Timing this engine's stages slows it, so Live leaves them out. Press Profile to time them."


class Recorder:
    def __init__(self, record: Record, cost_model: CostModel) -> None:
        self.record, self.cost_model = record, cost_model
        self.tally, self.traces = Tally(), TraceBuffer()
        self.roofs: Sequence[Roof] = ()
        self.readings: deque[Reading] = deque(maxlen=_READINGS)
        self.load = CpuLoad()
        self._latencies_ns = array("q")
        self._work = Work()
        self._routing, self._last_text = RoutingLog(cost_model.expert_layers), ""
        self._calls, self._call_ns = Counter[str](), Counter[str]()
        self._pool = PoolWork()
        self._meters: list[ThreadMeter] = []
        self._metered_tokens = self._metered_ns = 0

    def meter_with(self, meter: ThreadMeter) -> None:
        self._meters.append(meter)

    def pass_over(self, chunk: TokenChunk) -> None:
        """Count tokens that are left out of the figures, since the threads' CPU times include them."""
        self._metered_tokens += len(chunk.tokens)
        self._metered_ns += int(chunk.elapsed_ns.sum())

    def add(self, chunk: TokenChunk, position: int, texts: Sequence[str], bytes_read: int) -> None:
        """`position` is that of the token which was fed to produce the chunk's first."""
        tally, elapsed_ns = self.tally, chunk.elapsed_ns.tolist()
        if stamps := chunk.stamps:
            self._trace(TracedChunk(tally.tokens, position, tally.elapsed_ns, texts, elapsed_ns, stamps))
        for one in chunk.rounds:
            at_ns, own = (
                tally.elapsed_ns + sum(elapsed_ns[: one.first]),
                texts[one.first :][: one.accepted + 1],
            )
            where = tally.tokens + one.first, position + one.first, at_ns
            self._trace(
                TracedChunk(*where, own, [one.elapsed_ns], one.stamps or Stamps([one.elapsed_ns]), one)
            )
        tally.add(chunk, bytes_read)
        self.pass_over(chunk)
        self._work = self._work.plus(chunk, position, self.cost_model)
        if chunk.experts is not None:
            fed_first = self._last_text if self._routing.follows(position) else ""
            self._routing.add(chunk.experts, position, [fed_first, *texts[:-1]])
            self._last_text = texts[-1]
        self._latencies_ns.extend(elapsed_ns)
        if len(self._latencies_ns) > _MOST_LATENCIES:
            del self._latencies_ns[: _MOST_LATENCIES // 4]

    def _trace(self, traced: TracedChunk) -> None:
        self.traces.add(traced)
        for name, (calls, ns) in traced.stamps.calls.items():
            self._calls[name] += calls
            self._call_ns[name] += ns
        if self.record.n_threads > 1 and traced.stamps.times_ns is not None:
            draft_ns = traced.round.draft_ns if traced.round else 0
            self._pool = self._pool.plus(traced.stamps, traced.elapsed_ns, draft_ns)

    def thin_out(self) -> None:
        """Keep the totals, but only enough latencies and timelines to fill the Profile page once."""
        self._latencies_ns = self._latencies_ns[-_SHOWN:]
        self.traces.budget_bytes = _THIN_BYTES
        self.traces.trim()

    def snapshot(self) -> "Recorder":
        """A cheap copy, from which another thread can make a profile while recording goes on."""
        twin = copy.copy(self)
        vars(twin).update({name: copy.copy(held) for name, held in vars(self).items()})
        twin.tally, twin._meters = copy.deepcopy(self.tally), [*map(copy.copy, self._meters)]
        for meter in twin._meters:
            meter.stop()
        return twin

    def result(self) -> Record:
        tally = self.tally
        figures = {"avg_ts": tally.total_tok_s, "gb_s": tally.gb_s, "kernel_us": tally.kernel_us()}
        return replace(with_drafts(self.load.noted_in(self.record), tally), n_gen=tally.tokens, **figures)

    def _gpu(self) -> GpuState | None:
        ours = self.cost_model.on_gpu and not self.cost_model.external
        return rows.gpu_state(self.readings) if ours else None

    @property
    def no_stages(self) -> str | None:
        """Why another program's engine has not timed any."""
        if not self.cost_model.external or self.tally.timed_token_us:
            return None
        return _STAGES_APART if self.cost_model.inspection.separate_pass else NO_STAGES

    def _drafting(self) -> Drafting | None:
        return drafting_of(self.tally, bool(self.record.random_weights)) if self.record.speculates else None

    def _mean_token(self) -> CostModel:
        return replace(self.cost_model, costs=self._work.mean_costs(self.cost_model))

    def evidence(self, load: CpuLoad | None = None) -> Evidence:
        """The figures for a diagnosis, with `load` in place of the whole run's CPU load if it is given."""
        load, waiting = load or self.load, self._pool.waiting_shares()
        cost_model, record, gpu = self._mean_token(), self.record, self._gpu() or GpuState()
        resident = cost_model.on_gpu and not cost_model.ships_weights
        plain, mean, work = self.cost_model.matmuls, cost_model.matmuls, self._work
        read = self.tally.bytes_read
        return Evidence(
            self.tally.kernel_us(),
            self.tally.gb_s,
            record.limit_gb_s,
            *mean,
            matmuls=round(cost_model.matmul_count * work.passes / max(1, work.tokens)),
            threads=record.n_threads,
            idle_share=statistics.fmean(waiting.values()) if waiting else 0,
            chain_gflop_s=cost_model.chain_gflop_s,
            dequantises=cost_model.dequantises,
            on_gpu=cost_model.on_gpu,
            on_battery=record.on_battery,
            throttling=gpu.throttling,
            memory_share=gpu.memory_share,
            other_gpu_share=gpu.others_percent and gpu.others_percent / 100,
            memory_gb_s=rows.roof_rate(self.roofs, "memory") if resident else None,
            cores=usable_cores(),
            busy=load.busy(record.n_threads),
            other_cores=load.other_cores,
            core_share=load.core_share(record.n_threads),
            tunables=cost_model.tunables,
            external=cost_model.external,
            sequences=record.n_parallel,
            weight_reuse=mean.flops * plain.bytes / (mean.bytes * plain.flops) if all((*mean, *plain)) else 1,
            roof_gflop_s=cost_model.arithmetic_roof(self.roofs) if work.rows > work.passes else None,
            drafting=self._drafting(),
            fixed_drafts=bool(record.draft_tokens),
            cache_share=work.attention.bytes / read if work.attention.bytes and read else None,
            kv_type=record.kv_held,
            depth=work.positions // max(1, work.tokens),
        )

    def _cpu_times(self) -> dict[str, CpuTime]:
        readings = [meter.read() for meter in self._meters]
        names = dict.fromkeys(name for reading in readings for name in reading)
        return {
            name: functools.reduce(CpuTime.plus, (reading.get(name, CpuTime()) for reading in readings))
            for name in names
        }

    def profile(
        self, around: int | None = None, shown: int = _SHOWN, most_spans: int = STORED_SPANS
    ) -> Profile:
        """Needs at least one token. It lists `shown` latencies: the latest, or those `around` a token."""
        record, tokens = self.result(), self.tally.tokens
        latencies_us = np.array(self._latencies_ns) / 1000
        oldest = tokens - len(latencies_us)
        first = tokens - shown
        first = max(oldest, first if around is None else min(first, around - shown // 2))
        shown_us = latencies_us[first - oldest :][:shown]
        timelines = [*itertools.islice(self.traces.latest(most_spans), shown)]
        kept = {timeline.token: timeline for timeline in timelines}
        by_time = shown_us.argsort()
        for index in (by_time[len(by_time) // 2], by_time[-1]):  # the median token, and the slowest
            if timeline := self.traces.nearest(first + int(index)):
                kept[timeline.token] = timeline
        attention = self._work.mean_attention
        kernels = rows.kernel_rows(record, self._mean_token(), attention, self.roofs, timelines)
        p50_us, p95_us, p99_us = np.percentile(latencies_us, (50, 95, 99)).tolist()
        token_us = self.tally.timed_token_us or self.tally.elapsed_ns / tokens / 1000
        evidence, waiting = self.evidence(), self._pool.waiting_shares() or rows.waiting_shares(timelines)
        gpu, cpu_times = self._gpu(), {} if self.cost_model.external else self._cpu_times()
        return Profile(
            record=record,
            n_tokens=tokens,
            token_us=token_us,
            p50_us=p50_us,
            p95_us=p95_us,
            p99_us=p99_us,
            named_share=rows.named_share(kernels, token_us),
            diagnosis=diagnose(evidence),
            kernels=kernels,
            threads=rows.thread_rows(cpu_times, self._metered_tokens, self._metered_ns, waiting, token_us),
            calls=[
                CallRow(name, self._calls[name] / tokens, ns / tokens / 1000)
                for name, ns in self._call_ns.most_common()
            ],
            resources=list(self.cost_model.inspection.resources),
            gpu=gpu,
            roofs=list(self.roofs),
            totals=totals_of(evidence),
            device=self.cost_model.setup.device if gpu else None,
            timer_tick_ns=self.cost_model.inspection.timer_tick_ns,
            first_token=first,
            latencies_us=shown_us.tolist(),
            timelines=[kept[token] for token in sorted(kept)],
            routing=self._routing.routing("generated", bool(record.random_weights)),
            drafting=evidence.drafting,
            roof_gflop_s=evidence.roof_gflop_s,
            no_stages=self.no_stages,
        )
