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
from ..results.records import Record
from ..system.cores import usable_cores
from . import rows
from .cost_model import Cost, CostModel, total
from .cpu_load import CpuLoad
from .diagnosis import Evidence, diagnose, totals_of
from .report import STORED_SPANS, CallRow, GpuState, Profile
from .routing import RoutingLog
from .telemetry import Reading
from .threads import CpuTime, PoolWork, ThreadMeter
from .trace_buffer import TraceBuffer, TracedChunk

_MOST_LATENCIES = 200_000
_SHOWN = 1024
_READINGS = 25
_THIN_BYTES = 32 << 10


class Recorder:
    def __init__(self, record: Record, cost_model: CostModel) -> None:
        self.record, self.cost_model = record, cost_model
        self.tally, self.traces = Tally(), TraceBuffer()
        self.roofs: Sequence[Roof] = ()
        self.readings: deque[Reading] = deque(maxlen=_READINGS)
        self.load = CpuLoad()
        self._latencies_ns = array("q")
        self._attention = Cost()  # summed over the tokens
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
        tally, count, elapsed_ns = self.tally, len(chunk.tokens), chunk.elapsed_ns.tolist()
        if stamps := chunk.stamps:
            self.traces.add(TracedChunk(tally.tokens, position, tally.elapsed_ns, texts, elapsed_ns, stamps))
            for name, (calls, ns) in stamps.calls.items():
                self._calls[name] += calls
                self._call_ns[name] += ns
            if self.record.n_threads > 1 and stamps.times_ns is not None:
                self._pool = self._pool.plus(stamps, elapsed_ns)
        tally.add(chunk, bytes_read)
        self.pass_over(chunk)
        self._attention = total((self._attention, self.cost_model.attention(position, count)))
        if chunk.experts is not None:
            fed_first = self._last_text if self._routing.follows(position) else ""
            self._routing.add(chunk.experts, position, [fed_first, *texts[:-1]])
            self._last_text = texts[-1]
        self._latencies_ns.extend(elapsed_ns)
        if len(self._latencies_ns) > _MOST_LATENCIES:
            del self._latencies_ns[: _MOST_LATENCIES // 4]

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
        figures = {"avg_ts": tally.tok_s, "gb_s": tally.gb_s, "kernel_us": tally.kernel_us()}
        return replace(self.load.noted_in(self.record), n_gen=tally.tokens, **figures)

    def _gpu(self) -> GpuState | None:
        return rows.gpu_state(self.readings) if self.cost_model.on_gpu else None

    def evidence(self, load: CpuLoad | None = None) -> Evidence:
        """The figures for a diagnosis, with `load` in place of the whole run's CPU load if it is given."""
        load, waiting = load or self.load, self._pool.waiting_shares()
        cost_model, record, gpu = self.cost_model, self.record, self._gpu() or GpuState()
        resident = cost_model.on_gpu and not cost_model.ships_weights
        return Evidence(
            self.tally.kernel_us(),
            self.tally.gb_s,
            record.limit_gb_s,
            *cost_model.matmuls,
            matmuls=cost_model.matmul_count,
            threads=record.n_threads,
            idle_share=statistics.fmean(waiting.values()) if waiting else 0,
            chain_gflop_s=cost_model.chain_gflop_s,
            dequantises=cost_model.dequantises,
            on_gpu=cost_model.on_gpu,
            on_battery=record.on_battery,
            throttling=gpu.throttling,
            memory_share=gpu.memory_share,
            memory_gb_s=rows.roof_rate(self.roofs, "memory") if resident else None,
            cores=usable_cores(),
            busy=load.busy(record.n_threads),
            other_cores=load.other_cores,
            core_share=load.core_share(record.n_threads),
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
        if slowest := self.traces.nearest(first + int(shown_us.argmax())):
            kept[slowest.token] = slowest
        attention = self._attention.times(1 / tokens)
        kernels = rows.kernel_rows(record, self.cost_model, attention, self.roofs, timelines)
        p50_us, p95_us, p99_us = np.percentile(latencies_us, (50, 95, 99)).tolist()
        token_us = self.tally.timed_token_us or self.tally.elapsed_ns / tokens / 1000
        evidence, waiting = self.evidence(), self._pool.waiting_shares() or rows.waiting_shares(timelines)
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
            threads=rows.thread_rows(
                self._cpu_times(), self._metered_tokens, self._metered_ns, waiting, token_us
            ),
            calls=[
                CallRow(name, self._calls[name] / tokens, ns / tokens / 1000)
                for name, ns in self._call_ns.most_common()
            ],
            resources=list(self.cost_model.inspection.resources),
            gpu=self._gpu(),
            roofs=list(self.roofs),
            totals=totals_of(evidence),
            device=self.cost_model.setup.device if self.cost_model.on_gpu else None,
            timer_tick_ns=self.cost_model.inspection.timer_tick_ns,
            first_token=first,
            latencies_us=shown_us.tolist(),
            timelines=[kept[token] for token in sorted(kept)],
            routing=self._routing.routing("generated", bool(record.random_weights)),
        )
