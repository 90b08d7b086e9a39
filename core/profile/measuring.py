"""Takes a profile: loads a model, decodes with every timestamp on, and measures the machine's limits."""

import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import resources
from typing import Any

import numpy as np

from ..backend.loader import LoadedBackend, Loader
from ..backend.options import BackendOptions
from ..backend.protocols import Backend, Detail, Profilable, TokenChunk, offers
from ..backend.registry import BackendRegistry
from ..backend.spec import Roof
from ..hub.opening import open_model
from ..model.model import Model
from ..model.quant import PRECISIONS
from ..model.weights import require_precision
from ..results.recording import describe
from ..results.records import Record
from ..system.cores import usable_cores
from ..system.decoding import decode
from ..system.environment import Gpu
from ..system.errors import UserError
from ..system.progress import Progress
from ..text.tokenizer import MissingTokenizer, TextStream
from .cost_model import cost_model_of
from .cpu_load import CpuLoadMeter
from .greedy import time_decode
from .recorder import Recorder
from .report import Profile, TimingCost
from .routing import Routing, RoutingLog
from .telemetry import Reading, TelemetrySampler
from .threads import meter_threads

TRACED_SPANS = 200_000
"""Roughly the most spans that a fresh profile keeps, over all its timelines."""

_SECONDS = 1.0  # Decoding is repeated for this long, which is also NVML's longest averaging period.
_PAIRS = 9  # The second lowest and second highest of nine are a 96% confidence interval for the median.
_FEWEST_TOK_S = 5
_ROUTED_TOKENS, _FEWEST_ROUTED, _ROUTING_S = 128, 32, 4.0  # A slow backend stops early, after that long.
_REPORT_PERIOD_S = 0.25  # Rare, because on a simple backend a report's time counts towards the next token.


@dataclass(frozen=True)
class ProfilePlan:
    model: str
    setup: BackendOptions  # with no threads, it gets one for each usable core of the machine that runs it
    n_gen: int = 32
    n_depth: int = 0

    @staticmethod
    def repeating(record: Record, device: int) -> "ProfilePlan":
        """The plan that repeats `record`. A precision that cannot be chosen means the file as stored."""
        precision = record.precision if record.precision in PRECISIONS else BackendOptions.precision
        setup = BackendOptions(record.backend, precision, record.n_threads, device, record.tunables)
        return ProfilePlan(record.model_filename, setup, n_depth=record.n_depth)


def device_of(profile: Profile, gpus: Sequence[Gpu]) -> int:
    """The GPU that made `profile`. Where only its name was kept, the first of `gpus` with that name."""
    if profile.device is not None:
        return profile.device
    return next((device for device, one in enumerate(gpus) if one.name == profile.record.gpu_info), 0)


class _Trial:
    """Decodes the same greedy tokens at one depth, as often as they are asked for."""

    def __init__(self, model: Model, loaded: LoadedBackend, plan: ProfilePlan, progress: Progress) -> None:
        self._loaded, self._plan, self._progress = loaded, plan, progress
        self._texts, self._reported_s = TextStream(model.tokenizer), 0.0
        backend, depth = loaded.backend, plan.n_depth
        filler = np.random.default_rng(0).integers(0, model.config.vocab, depth).tolist()
        for start in range(0, depth, backend.prefill_chunk):
            progress("Filling the cache", start / depth)
            backend.prefill(filler[start : start + backend.prefill_chunk])
        self._token = model.tokenizer.encode("")[-1]
        self._run(min(plan.n_gen, 3), Detail.EVERYTHING, "Warming up")

    def _run(self, count: int, detail: Detail, doing: str, done: float = 0) -> list[TokenChunk]:
        """Progress is reported as `done`, or if that is 0, as the share of `count` that is made."""

        def report(made: int) -> None:
            if time.monotonic() - self._reported_s > _REPORT_PERIOD_S:
                self._reported_s = time.monotonic()
                self._progress(doing, done or made / count)

        return time_decode(self._loaded.backend, self._token, count, self._plan.n_depth, detail, report)[0]

    def watch_gpu(self, gpu: Gpu | None) -> Reading:
        """Read NVML while timelines are off, since it counts a kernel that waits to timestamp as work."""
        sampler, plan, spent_s = TelemetrySampler(gpu, lambda: 0), self._plan, 0.0
        while spent_s < _SECONDS:
            done = spent_s / _SECONDS
            plain = self._run(min(plan.n_gen, 32), Detail.TOTALS, "Reading the GPU's sensors", done)
            spent_s += sum(_latencies_ns(plain)) / 1e9
        return sampler.read()

    def record(self, recorder: Recorder) -> float:
        """Fill `recorder`, and return the limit: a median of reads between passes, as bandwidth drifts."""
        if not offers(backend := self._loaded.backend, Profilable):
            raise UserError(f"{self._loaded.spec.id} cannot be profiled. Choose another backend.")
        tally, read_gb_s = recorder.tally, partial(backend.measure_read_gb_s, _SECONDS / 25)
        limits_gb_s, load_meter = [read_gb_s()], CpuLoadMeter()
        while not tally.tokens or tally.elapsed_ns < _SECONDS * 1e9:
            until_ns = tally.elapsed_ns + _SECONDS / 4 * 1e9
            recorder.meter_with(meter := meter_threads(recorder.cost_model.inspection.threads))
            load_meter.lap()
            while tally.elapsed_ns <= until_ns:
                self._record_pass(recorder)
            recorder.load += load_meter.lap()
            meter.stop()
            limits_gb_s.append(read_gb_s())
        return statistics.median(limits_gb_s + [read_gb_s() for _ in range(3 - len(limits_gb_s))])

    def _record_pass(self, recorder: Recorder) -> None:
        loaded, position, spent_ns = self._loaded, self._plan.n_depth, recorder.tally.elapsed_ns
        done = spent_ns and spent_ns / 1e9 / _SECONDS
        for chunk in self._run(self._plan.n_gen, Detail.EVERYTHING, f"Profiling {loaded.spec.id}", done):
            count, texts = len(chunk.tokens), self._texts.feed(chunk.tokens.tolist())
            recorder.add(chunk, position, texts, loaded.bytes_read(position, count))
            position += count

    def timing_cost(self, tok_s: float) -> TimingCost | None:
        """What timelines cost, from alternating runs with and without. None if that would take too long."""
        if tok_s < _FEWEST_TOK_S:
            return None
        count = min(self._plan.n_gen, max(1, int(tok_s * _SECONDS / 2 / _PAIRS)))

        def token_ns(detail: Detail, pair: int) -> float:
            return statistics.median(
                _latencies_ns(self._run(count, detail, "Measuring what timelines cost", pair / _PAIRS))
            )

        costs = sorted(
            token_ns(Detail.EVERYTHING, pair) / token_ns(Detail.TOTALS, pair) - 1
            for pair in range(1, _PAIRS + 1)
        )
        return TimingCost(statistics.median(costs), costs[1], costs[-2])


def _route_text(model: Model, backend: Backend, count: int, progress: Progress) -> Routing | None:
    """The expert map of an English text, as the timed tokens have no prompt and often repeat themselves."""
    if has_text := not isinstance(model.tokenizer, MissingTokenizer):
        text = resources.files("llamascope.resources").joinpath("quality.txt").read_text("utf-8")
        tokens = model.tokenizer.encode(text)[:count]
    else:
        tokens = np.random.default_rng(0).integers(0, model.config.vocab, count).tolist()
    log, texts = RoutingLog(model.config.expert_layers), TextStream(model.tokenizer).feed(tokens)
    until_s = time.monotonic() + _ROUTING_S
    for position, token in enumerate(tokens):
        progress("Routing a text", position / len(tokens))
        (chunk,), _ = time_decode(backend, token, 1, position)
        if chunk.experts is None or (position >= _FEWEST_ROUTED and time.monotonic() > until_s):
            break
        log.add(chunk.experts, position, [texts[position]])
    return log.routing("text" if has_text else "random", model.random)


def _latencies_ns(chunks: list[TokenChunk]) -> list[int]:
    return [ns for chunk in chunks for ns in chunk.elapsed_ns.tolist()]


def measure_profile(registry: BackendRegistry, plan: ProfilePlan, progress: Progress) -> Profile:
    require_precision(plan.setup.precision)
    setup = replace(plan.setup, threads=plan.setup.threads or usable_cores())
    registry.settle(setup)  # A mistyped backend is refused before a model is downloaded.
    model, positions = open_model(plan.model, None, progress), plan.n_depth + plan.n_gen
    if positions > model.config.context and not model.random:
        raise UserError(
            f"This profile needs {positions:,} positions and {model.name} has {model.config.context:,}. "
            "Lower -n or -d."
        )
    routed = min(_ROUTED_TOKENS, model.config.context) if model.config.expert_layers else 0
    loader = Loader(registry, model, max(2, positions, routed))
    loader.require_possible(settled := loader.settle(setup))
    roofs = registry.spec(settled.backend).probe.roofs(settled, progress)  # while memory is still free
    loaded = loader.load(setup, progress)
    with contextlib.closing(loaded.backend):
        if loaded.setup != settled:  # `auto` has fallen back to the CPU.
            roofs = loaded.spec.probe.roofs(loaded.setup, progress)
        trial = _Trial(model, loaded, plan, progress)
        recorder = Recorder(describe(loader, loaded), cost_model_of(loader, loaded))
        if loaded.spec.on_gpu:
            recorder.readings.append(trial.watch_gpu(registry.gpu(setup.device)))
        loaded.limit_gb_s = trial.record(recorder)
        recorder.roofs, recorder.record = roofs, describe(loader, loaded)
        timing_cost = trial.timing_cost(recorder.tally.tok_s or 0)
        routing = _route_text(model, loaded.backend, routed, progress) if routed else None
    profile = replace(recorder.profile(shown=plan.n_gen, most_spans=TRACED_SPANS), routing=routing)
    last_run = [replace(one, token=one.token - profile.first_token) for one in profile.timelines]
    record = replace(profile.record, method="profile", n_gen=plan.n_gen, n_depth=plan.n_depth)
    return replace(profile, record=record, timing_cost=timing_cost, first_token=0, timelines=last_run)


def profile_job(registry: BackendRegistry, arguments: object, progress: Progress) -> Iterator[dict[str, Any]]:
    yield measure_profile(registry, decode(ProfilePlan, arguments), progress).document(TRACED_SPANS)


def roofs_job(registry: BackendRegistry, arguments: object, progress: Progress) -> Iterator[Sequence[Roof]]:
    setup = decode(BackendOptions, arguments)
    yield registry.spec(setup.backend).probe.roofs(setup, progress)
