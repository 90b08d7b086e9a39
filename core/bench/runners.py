"""What a benchmark times: one of our backends, or llama.cpp's `llama-bench` on the same file."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from ..backend.loader import LoadedBackend, Loader
from ..backend.options import BackendOptions
from ..backend.protocols import Detail, GivesLogits, HandsOverState, Profilable, TokenChunk, offers
from ..backend.sampler import Sampling
from ..backend.tally import Tally
from ..engine.conversation import Conversation
from ..engine.session import Session
from ..model.model import Model
from ..model.stages import MATMULS, main_stage, stage_us
from ..model.weights import active_parameter_count
from ..profile.cost_model import token_costs
from ..profile.cpu_load import CpuLoad, CpuLoadMeter
from ..profile.greedy import time_decode
from ..profile.threads import ThreadTotals
from ..results import llama_bench
from ..results.recording import describe
from ..results.records import Record, deviation
from ..system.environment import cpu_info
from ..system.errors import UserError
from ..system.nvml import GpuSensors
from ..text.tokenizer import MissingTokenizer
from ..worker.child import how_it_ended
from .energy import with_energy
from .plan import Work
from .windows import windowed_share

_LEAST_READ_S, _MOST_READ_S = 0.02, 0.1  # the limit is read for a fifth of a repetition, within these
_ENERGY_CALL_S = 0.1
_LOAD_POLL_S = 0.1
_LOOPS = 50_000
_TRACED_TOKENS = 8
_PATTERN = 2  # positions that are copied to fill a KV cache quickly
_SAMPLE_PROMPT, _SAMPLE_TOKENS = "Once upon a time", 40


class BenchRunner(Protocol):
    """Runs one test of one model on one setup. `warm_up` and `repeat` return tok/s."""

    def deepen(self, n_depth: int, quickly: bool) -> None:
        """Fill the KV cache with `n_depth` tokens."""
        ...

    def warm_up(self, work: Work) -> float: ...

    def repeat(self, work: Work) -> float: ...

    def record(self, work: Work, samples_ts: Sequence[float]) -> Record: ...


def _loops_s() -> float:
    """The rate of a fixed Python loop: a control that shows a slower clock or a shared core."""
    start = time.perf_counter()
    sum(number * number for number in range(_LOOPS))
    return _LOOPS / (time.perf_counter() - start)


class BackendRunner:
    def __init__(self, loader: Loader, loaded: LoadedBackend, positions: int) -> None:
        self._loader, self._loaded, self._backend = loader, loaded, loaded.backend
        self._tokens = np.random.default_rng(0).integers(0, loader.model.config.vocab, positions).tolist()
        self._tallies: list[Tally] = []
        self._controls: dict[str, list[float]] = defaultdict(list)
        backend = self._backend
        self._threads = ThreadTotals(backend.inspect().threads if offers(backend, Profilable) else {})
        self._meter, self._load = CpuLoadMeter(), CpuLoad()

    def deepen(self, n_depth: int, quickly: bool) -> None:
        """`quickly` copies a few real positions, since speed depends on their number, not their values."""
        backend = self._backend
        backend.truncate(0)
        if quickly and n_depth > _PATTERN and offers(backend, HandsOverState):
            backend.prefill(self._tokens[:_PATTERN])
            backend.import_state(backend.export_state().repeated(self._loader.model.config, n_depth))
        else:
            backend.prefill(self._tokens[:n_depth])

    def warm_up(self, work: Work) -> float:
        return self._run(work)[1]

    def repeat(self, work: Work) -> float:
        self._meter.lap()
        with self._threads.counting():
            chunks, tok_s = self._run(work)
        self._load += self._meter.lap()
        self._tallies.append(tally := Tally())
        for chunk in chunks:
            tally.add(chunk, 0)
        read_s = min(_MOST_READ_S, max(_LEAST_READ_S, work.tokens / tok_s / 5))
        if limit_gb_s := self._loaded.measure_limit_gb_s(read_s):
            self._controls["read_gb_s"].append(limit_gb_s)
        if self._loaded.spec.dequantises or not self._loaded.spec.on_gpu:
            self._controls["loops_s"].append(_loops_s())
        return tok_s

    def _run(self, work: Work) -> tuple[list[TokenChunk], float]:
        """The decoded chunks, of which a prefill test has none, and tok/s."""
        backend, tokens = self._backend, self._tokens
        if not work.n_prompt:
            return time_decode(backend, tokens[work.n_depth], work.n_gen, work.n_depth)
        *prompt, last = tokens[work.n_depth : work.positions]
        backend.truncate(work.n_depth)
        start = time.perf_counter()
        backend.prefill(prompt)
        if offers(backend, GivesLogits):
            backend.logits([last])
        else:
            time_decode(backend, last, 1, backend.length)
        return [], work.n_prompt / (time.perf_counter() - start)

    def record(self, work: Work, samples_ts: Sequence[float]) -> Record:
        loader, loaded = self._loader, self._loaded
        controls = {name: statistics.fmean(rates) for name, rates in self._controls.items()}
        record = replace(describe(loader, loaded).with_samples(samples_ts), controls=controls)
        record = self._threads.noted_in(self._meter.top_up(self._load).noted_in(record))
        if not work.n_gen or record.avg_ts is None:
            return record
        token_bytes = loaded.bytes_read(work.n_depth, work.n_gen) / work.n_gen
        costs = token_costs(loader.held(loaded)).items()
        timed = [times for tally in self._tallies if (times := tally.kernel_us())]
        names = dict.fromkeys(name for times in timed for name in times)
        kernels = {name: [times.get(name, 0) for times in timed] for name in names}
        record = replace(
            record,
            gb_s=token_bytes * record.avg_ts / 1e9 or None,
            limit_gb_s=max(self._controls["read_gb_s"], default=None),
            kernel_us={name: sum(us) / len(us) for name, us in kernels.items()},
            kernel_stddev_us={name: spread for name, us in kernels.items() if (spread := deviation(us))},
            stage_bytes={name: cost.bytes for name, cost in costs if main_stage(name) in MATMULS},
        )
        record = self._with_window_time(record, work)
        gpu = loader.registry.gpu(loaded.setup.device) if loaded.spec.on_gpu else None
        if gpu is None:
            return record
        piece = work.cut_to(max(1, round(_ENERGY_CALL_S * max(samples_ts))))

        def generate() -> int:
            self.warm_up(piece)
            return piece.n_gen

        return with_energy(record, GpuSensors(gpu.pci_bus_id).millijoules, generate)

    def _with_window_time(self, record: Record, work: Work) -> Record:
        def traced() -> list[TokenChunk]:
            token, count = self._tokens[work.n_depth], min(work.n_gen, _TRACED_TOKENS)
            return time_decode(self._backend, token, count, work.n_depth, Detail.EVERYTHING)[0]

        attention_us = stage_us(record.kernel_us).get("attention")
        share = attention_us and windowed_share(self._loader.model.config, traced)
        return replace(record, window_us=share * attention_us) if share and attention_us else record

    def sample_text(self) -> str | None:
        """A few greedy tokens. This overwrites the KV cache."""
        model = self._loader.model
        if isinstance(model.tokenizer, MissingTokenizer):
            return None
        conversation, session = Conversation(model, _SAMPLE_PROMPT), Session(model, self._loader.context)
        session.switch(self._backend)
        session.begin(conversation.prompt_tokens, Sampling(temperature=0), _SAMPLE_TOKENS)
        return _SAMPLE_PROMPT + "".join("".join(made.texts) for made in session.run(conversation) if made)


class LlamaBenchRunner:
    """Starts llama-bench anew for each repetition, so that it can take turns with the other backends."""

    def __init__(self, program: str | None, model: Model, setup: BackendOptions) -> None:
        if program is None:
            raise UserError(llama_bench.MISSING)
        if not llama_bench.is_gguf(Path(model.source)):
            raise UserError(f"llama-bench reads only GGUF files, and {model.name} is not one.")
        self._program, self._model, self._setup = program, model, setup
        self._last: Record | None = None
        self._meter, self._load = CpuLoadMeter(), CpuLoad()

    def deepen(self, n_depth: int, quickly: bool) -> None:
        """llama-bench fills its own KV cache."""

    def warm_up(self, work: Work) -> float:
        tok_s, self._load = self.repeat(work), CpuLoad()
        return tok_s

    def repeat(self, work: Work) -> float:
        """The second of two repetitions: the first of a new process is slower."""
        options = {"-p": work.n_prompt, "-n": work.n_gen, "-t": self._setup.threads, "-r": 2, "-o": "json"}
        options |= {"-d": work.n_depth} if work.n_depth else {}  # Old builds lack the option.
        words = [str(word) for option in options.items() for word in option]
        try:
            with self._model_path() as path:
                done = self._run([self._program, "-m", path, *words])
        except OSError as error:
            raise UserError(f"Could not start {self._program}: {error.strerror}.") from error
        said = done.stderr.strip().rpartition("\n")[2]
        if done.returncode:
            raise UserError(f"llama-bench {how_it_ended(done.returncode)}. {said}".strip())
        try:
            (row,) = json.loads(done.stdout)
            self._last = llama_bench.to_record(row)
            return self._last.samples_ts[-1]
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"{self._program} did not answer as llama-bench does. {said}".strip()) from error

    def _run(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        """Polls the CPU load meanwhile, because a process's CPU time cannot be read once it has ended."""
        pipe = subprocess.PIPE
        own_limits = {name: value for name, value in os.environ.items() if name != "VECLIB_MAXIMUM_THREADS"}
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            encoding="utf-8",
            errors="replace",
            env=own_limits,
        ) as process:
            try:
                self._meter.lap()
                while True:
                    try:
                        said = process.communicate(timeout=_LOAD_POLL_S)
                        return subprocess.CompletedProcess(command, process.returncode, *said)
                    except subprocess.TimeoutExpired:
                        self._load += self._meter.lap()
            finally:
                process.kill()

    @contextlib.contextmanager
    def _model_path(self) -> Iterator[str]:
        """llama-bench splits a path at its commas, so such a file is given to it as a link."""
        if "," not in self._model.source:
            yield self._model.source
            return
        with tempfile.TemporaryDirectory() as folder:
            (link := Path(folder, "model.gguf")).symlink_to(self._model.source)
            yield str(link)

    def record(self, work: Work, samples_ts: Sequence[float]) -> Record:
        assert self._last
        model = self._model
        return replace(
            self._meter.top_up(self._load).noted_in(self._last).with_samples(samples_ts),
            model=model.name,
            model_filename=model.source,
            precision=model.stored_as,
            model_n_active_params=active_parameter_count(model.weights),
            cpu_info=cpu_info(),
        )
