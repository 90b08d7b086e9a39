"""Prompt and generation speed, measured as llama-bench measures them."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..backend import Request, Setup
from ..checkpoints.opening import open_model
from ..errors import Cancelled, UserError, explain
from ..ladder import Ladder
from ..loading import Loaded, Loader
from ..model import Model
from ..progress import Progress
from ..results.records import Record
from .recording import describe
from .tally import Tally

_LIMIT_SECONDS = 0.1  # of plain reading, after each repetition


@dataclass(frozen=True)
class Work:
    """One test: a prompt or a generation, after `n_depth` untimed tokens."""

    n_prompt: int = 0
    n_gen: int = 0
    n_depth: int = 0

    @property
    def positions(self) -> int:
        return self.n_depth + self.n_prompt + self.n_gen


@dataclass(frozen=True)
class Plan:
    """Every model, on every setup, at every test."""

    models: Sequence[str]
    setups: Sequence[Setup]
    works: Sequence[Work]
    repetitions: int = 5
    budget_s: float | None = None  # a slow backend generates fewer tokens, to keep a repetition this short


def failure(model: str, source: str, setup: Setup, work: Work, error: Exception) -> Record:
    """The record of a cell that could not run."""
    counts = work.n_prompt, work.n_gen, work.n_depth
    return Record(model, source, setup.backend, setup.precision, setup.threads, *counts, error=explain(error))


@dataclass
class _Cell:
    loaded: Loaded
    work: Work
    tokens: list[int]
    samples_ts: list[float] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)

    def warm_up(self, budget_s: float | None) -> None:
        backend, work = self.loaded.backend, self.work
        backend.truncate(0)
        backend.prefill(self.tokens[: work.n_depth])
        tok_s = self._run(replace(work, n_gen=min(work.n_gen, 2)), Tally())
        if budget_s and work.n_gen:
            self.work = replace(work, n_gen=min(work.n_gen, max(2, int(tok_s * budget_s))))

    def repeat(self) -> None:
        self.samples_ts.append(self._run(self.work, self.tally))
        if self.work.n_gen:
            read_gb_s = self.loaded.backend.measure_read_gb_s(_LIMIT_SECONDS)
            self.loaded.limit_gb_s = max(read_gb_s, self.loaded.limit_gb_s or 0)

    def _run(self, work: Work, tally: Tally) -> float:
        """Tokens a second by the host's clock, until the last one has reached the host."""
        backend = self.loaded.backend
        backend.truncate(work.n_depth)
        start = time.perf_counter()
        if work.n_prompt:
            *prompt, last = self.tokens[work.n_depth : work.positions]
            backend.prefill(prompt)
            backend.logits([last])
            return work.n_prompt / (time.perf_counter() - start)
        batches = list(backend.generate(Request(self.tokens[work.n_depth], np.zeros(work.n_gen, np.float32))))
        elapsed_s = time.perf_counter() - start
        for batch in batches:
            tally.add(batch, 0)
        return work.n_gen / elapsed_s

    def record(self, loader: Loader) -> Record:
        work, record = self.work, describe(loader, self.loaded).with_samples(self.samples_ts)
        record = replace(record, n_prompt=work.n_prompt, n_gen=work.n_gen, n_depth=work.n_depth)
        if not work.n_gen or record.avg_ts is None:
            return replace(record, limit_gb_s=None)
        gb_s = self.loaded.bytes_read(work.n_depth, work.n_gen) / work.n_gen * record.avg_ts / 1e9
        return replace(record, gb_s=gb_s, kernel_us=self.tally.kernel_us())


def _measure(
    loader: Loader, group: list[Loaded], work: Work, plan: Plan, progress: Progress
) -> Iterator[Record]:
    """One test on every backend of `group`, their repetitions interleaved so that noise hits all alike."""
    model = loader.model
    tokens = np.random.default_rng(0).integers(0, model.config.vocab, work.positions).tolist()
    cells, failed = [_Cell(loaded, work, tokens) for loaded in group], {}
    for turn, cell in itertools.product(range(plan.repetitions + 1), cells):
        setup = cell.loaded.setup
        if setup in failed:
            continue
        progress(f"{model.name} on {setup.backend}", turn / (plan.repetitions + 1))
        try:
            if work.positions > loader.context:
                raise UserError(
                    f"This test needs {work.positions:,} positions and {model.name} has {loader.context:,}. "
                    "Lower -p, -n or -d."
                )
            if turn:
                cell.repeat()
            else:
                cell.warm_up(plan.budget_s)
        except Exception as error:
            failed[setup] = failure(model.name, model.source, setup, work, error)
    yield from (failed.get(cell.loaded.setup) or cell.record(loader) for cell in cells)


def bench_model(ladder: Ladder, model: Model, plan: Plan, progress: Progress) -> Iterator[Record]:
    """Load as many setups as fit in memory, measure them side by side, and go on to the rest."""
    needed = max(2, *(work.positions for work in plan.works))
    loader = Loader(ladder, model, needed if model.random else min(needed, model.config.context))
    waiting = list(dict.fromkeys(map(ladder.settle, plan.setups)))
    while waiting:
        group: list[Loaded] = []
        try:
            while waiting and (not group or loader.obstacle(waiting[0]) or loader.fits(waiting[0])):
                setup = waiting.pop(0)
                try:
                    group.append(loader.load(setup, progress))
                except Cancelled:
                    raise
                except Exception as error:
                    yield from (failure(model.name, model.source, setup, work, error) for work in plan.works)
            for work in plan.works:
                yield from _measure(loader, group, work, plan, progress)
        finally:
            for loaded in group:
                loaded.backend.close()


def bench(ladder: Ladder, plan: Plan, progress: Progress) -> Iterator[Record]:
    """Every model is opened first, so that a mistyped name does not waste a sweep."""
    for model in [open_model(reference, None, progress) for reference in plan.models]:
        yield from bench_model(ladder, model, plan, progress)
