"""One loaded backend that decodes the same tokens again and again, until there is enough for a profile."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..backend.loader import LoadedBackend, Loader
from ..backend.protocols import Detail, GivesLogits, StepsManyTokens, TokenChunk, offers
from ..backend.spec import Roof
from ..backend.traffic import Traffic
from ..model.quant import Floats
from ..results.recording import describe
from ..results.records import deviation
from ..system.nvml import OTHERS_PERIOD_S
from ..system.progress import Progress
from ..text.tokenizer import TextStream
from .batch_steps import time_steps
from .cost_model import cost_model_of
from .cpu_load import CpuLoadMeter
from .diagnosis import diagnose, totals_of
from .greedy import time_decode
from .recorder import Recorder
from .report import TRACED_SPANS, BatchStep, Profile, TimingCost
from .telemetry import Reading, TelemetrySampler
from .threads import meter_threads

_PAIRS = 9  # The second lowest and second highest of nine are a 96% confidence interval for the median.
_FEWEST_TOK_S = 5
_TURNS = 4  # about, in a profile's time
_REPORT_PERIOD_S = 0.25  # Rare, because on a simple backend a report's time counts towards the next token.


class Trial:
    def __init__(
        self,
        loader: Loader,
        loaded: LoadedBackend,
        text: Sequence[int],
        n_gen: int,
        stop_tokens: frozenset[int],
        seconds: float,
        progress: Progress,
    ) -> None:
        """It makes `n_gen` tokens after `text`, or fewer if it stops, and repeats that for `seconds`."""
        self.loaded, self._loader, self._progress = loaded, loader, progress
        self._history, self._token, self._n_gen, self._seconds = text[:-1], text[-1], n_gen, seconds
        self._stop_tokens, self._last_pass = stop_tokens, dict[Recorder, int]()  # its tokens
        self._texts, self._reported_s = TextStream(loader.model.tokenizer), 0.0
        # Greedy sequences would all be the same, and so read fewer experts than a real batch does.
        self._temperature = float(
            loaded.setup.tunables.n_parallel > 1 and bool(loader.model.config.expert_layers)
        )
        backend, depth = loaded.backend, len(self._history)
        for start in range(0, depth, backend.prefill_chunk):
            progress("Filling the cache", start / depth)
            backend.prefill(self._history[start : start + backend.prefill_chunk])

        record, cost_model = describe(loader, loaded), cost_model_of(loader, loaded)
        self._recorder = Recorder(record, cost_model)
        self._stage_pass = Recorder(record, cost_model) if cost_model.inspection.separate_pass else None
        self._limits_gb_s: list[float] = []
        self._samples_ts: list[float] = []
        self._load_meter = CpuLoadMeter()
        for detail in [Detail.EVERYTHING, *[Detail.TOTALS] * bool(self._stage_pass)]:
            self._run(min(n_gen, 3), detail, "Warming up")
        if loaded.spec.on_gpu:
            self._recorder.readings.append(self._watch_gpu())

    def _run(self, count: int, detail: Detail, doing: str, done: float = 0) -> list[TokenChunk]:
        """Progress is reported as `done`, or if that is 0, as the share of `count` that is made."""

        def report(made: int) -> None:
            if time.monotonic() - self._reported_s > _REPORT_PERIOD_S:
                self._reported_s = time.monotonic()
                self._progress(doing, done or made / count)

        backend, history = self.loaded.backend, self._history
        sampling = self._temperature, self._stop_tokens
        return time_decode(backend, self._token, count, len(history), detail, report, history, *sampling)[0]

    def _watch_gpu(self) -> Reading:
        """Read NVML while timelines are off, since it counts a kernel that waits to timestamp as work."""
        gpu = self._loader.registry.gpu(self.loaded.setup.device)
        sampler, spent_s = TelemetrySampler(gpu, lambda: 0), 0.0
        while spent_s < OTHERS_PERIOD_S:
            done = spent_s / OTHERS_PERIOD_S
            plain = self._run(min(self._n_gen, 32), Detail.TOTALS, "Reading the GPU's sensors", done)
            spent_s += sum(_latencies_ns(plain)) / 1e9
        return sampler.read()

    @property
    def turns(self) -> int:
        return len(self._samples_ts)

    @property
    def spent_s(self) -> float:
        return self._recorder.tally.elapsed_ns / 1e9

    def take_turn(self, done: float) -> None:
        """`done` is the progress to report. The limit is read between turns, as bandwidth drifts."""
        recorder, tally = self._recorder, self._recorder.tally
        if not self.turns:
            self._read_limit()
        tokens_before, ns_before, passes = tally.total_tokens, tally.elapsed_ns, 0
        recorder.meter_with(meter := meter_threads(recorder.cost_model.inspection.threads))
        self._load_meter.lap()
        while tally.elapsed_ns - ns_before <= self._seconds / _TURNS * 1e9:
            self._record_pass(recorder, Detail.TOTALS if self._stage_pass else Detail.EVERYTHING, done)
            passes += 1
        recorder.load += self._load_meter.lap()
        meter.stop()
        self._samples_ts.append(1e9 * (tally.total_tokens - tokens_before) / (tally.elapsed_ns - ns_before))
        if self._stage_pass:
            for _ in range(passes):
                self._record_pass(self._stage_pass, Detail.EVERYTHING, done)
        self._read_limit()

    def _read_limit(self) -> None:
        if limit_gb_s := self.loaded.measure_limit_gb_s(self._seconds / 25):
            self._limits_gb_s.append(limit_gb_s)

    def _record_pass(self, recorder: Recorder, detail: Detail, done: float) -> None:
        loaded, position = self.loaded, len(self._history)
        for chunk in self._run(self._n_gen, detail, f"Profiling {loaded.spec.id}", done):
            count, texts = len(chunk.tokens), self._texts.feed(chunk.tokens.tolist())
            recorder.add(chunk, position, texts, chunk.bytes_read or loaded.bytes_read(position, count))
            position += count
        self._last_pass[recorder] = position - len(self._history)

    def profile(self, roofs: Sequence[Roof]) -> Profile:
        """Its timelines and latencies are those of the last pass."""
        for _ in range(3 - len(self._limits_gb_s)):
            self._read_limit()
        self.loaded.limit_gb_s = statistics.median(self._limits_gb_s) if self._limits_gb_s else None
        record = describe(self._loader, self.loaded)

        def last_pass(recorder: Recorder) -> Profile:
            recorder.roofs, recorder.record = roofs, record
            whole = recorder.profile(shown=self._last_pass[recorder], most_spans=TRACED_SPANS)
            moved = (replace(one, token=one.token - whole.first_token) for one in whole.timelines)
            return replace(whole, first_token=0, timelines=[one for one in moved if one.token >= 0])

        profile = last_pass(self._recorder)
        if self._stage_pass:
            profile = self._with_stages(profile, last_pass(self._stage_pass))
        record = replace(profile.record, samples_ts=self._samples_ts)
        record = record.with_spread(record.avg_ts or 0, deviation(self._samples_ts))
        if record.speculates and record.random_weights:  # What they keep of a draft means nothing.
            record = replace(record, avg_ts=None, stddev_ts=None, noisy=None, samples_ts=())
        return replace(profile, record=record, timing_cost=self._timing_cost(), batch=self._batch_steps())

    def _with_stages(self, plain: Profile, staged: Profile) -> Profile:
        """The speed, the bandwidth and the latencies stay those of the `plain` passes."""
        cost = staged.token_us / plain.token_us - 1
        evidence = replace(self._recorder.evidence(), kernel_us=staged.record.kernel_us, stage_pass_cost=cost)
        return replace(
            plain,
            token_us=staged.token_us,
            kernels=staged.kernels,
            named_share=staged.named_share,
            timelines=staged.timelines,
            diagnosis=diagnose(evidence),
            totals=totals_of(evidence),
            stage_pass_cost=cost,
            no_stages=None,
        )

    def _timing_cost(self) -> TimingCost | None:
        """What timelines cost, from alternating runs with and without. None if that would take too long.

        Drafts differ from run to run, so with those it cannot be told.
        """
        tok_s = self._recorder.tally.tok_s or 0
        if tok_s < _FEWEST_TOK_S or self.loaded.spec.external or self._recorder.record.speculates:
            return None
        count = min(self._n_gen, max(1, int(tok_s * self._seconds / 2 / _PAIRS)))

        def token_ns(detail: Detail, pair: int) -> float:
            return statistics.median(
                _latencies_ns(self._run(count, detail, "Measuring what timelines cost", pair / _PAIRS))
            )

        costs = sorted(
            token_ns(Detail.EVERYTHING, pair) / token_ns(Detail.TOTALS, pair) - 1
            for pair in range(1, _PAIRS + 1)
        )
        return TimingCost(statistics.median(costs), costs[1], costs[-2])

    def _batch_steps(self) -> list[BatchStep]:
        backend, loader = self.loaded.backend, self._loader
        if self.loaded.setup.tunables.n_parallel == 1 or not offers(backend, StepsManyTokens):
            return []
        traffic, depth = Traffic(backend, loader.held(self.loaded)), len(self._history)
        vocab = loader.model.config.vocab
        return time_steps(backend, traffic, self._recorder.cost_model, depth, vocab, self._progress)

    def logits(self, tokens: Sequence[int]) -> Floats | None:
        """After each of `tokens`, which take the place of the trial's own text."""
        if not offers(backend := self.loaded.backend, GivesLogits):
            return None
        self._progress("Comparing logits", None)
        backend.truncate(0)
        return np.array(backend.logits(tokens))


def _latencies_ns(chunks: list[TokenChunk]) -> list[int]:
    return [ns for chunk in chunks for ns in chunk.elapsed_ns.tolist()]
