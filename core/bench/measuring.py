"""Prefill and decode speed, measured as llama-bench measures them.

A cell is one test of one model on one setup. Each `Step` names the cells that it serves and how long it may
take. The supervisor can then blame a crash or a hang on those cells, and run the rest.
"""

import platform
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from ..backend.loader import LoadedBackend, Loader
from ..backend.options import BackendOptions
from ..backend.registry import AUTO, AUTO_ON_CPU, LLAMA_BENCH, BackendRegistry
from ..hub.opening import open_model
from ..model.model import Model
from ..model.weights import parameter_count
from ..results.records import Record, now
from ..system.environment import cpu_info
from ..system.errors import Cancelled, UserError, explain
from ..system.progress import Progress
from ..worker.supervisor import Outcome, Step
from .plan import Cell, Plan, Work
from .runners import BackendRunner, BenchRunner, LlamaBenchRunner

FEWEST_TOKENS = 2
GRACE_S = 30  # a step has hung when it takes this much longer than ten times what it should
_COMPILE_S, _START_S, _LOAD_PARAMETERS_S = 60, 6, 2e8  # what a step of unknown length should take
_SAMPLE_POSITIONS = 64

Report = Step[Record] | Outcome[Record]


def blank(model: Model, setup: BackendOptions, work: Work) -> Record:
    """The record of a cell, with no figures."""
    return Record(
        model.name,
        model.source,
        setup.backend,
        model.stored_as if setup.precision == "file" else setup.precision,
        setup.threads,
        work.n_prompt,
        work.n_gen,
        work.n_depth,
        model_n_params=parameter_count(model.weights),
        random_weights=model.random,
        cpu_info=cpu_info(),
        system=platform.platform(),
    )


def failed(record: Record, error: Exception) -> Record:
    return replace(record, error=explain(error), test_time=now())


def _fit(runner: BenchRunner, work: Work, budget_s: float) -> Work:
    """`work` cut to fit `budget_s`. A short trial understates the speed, so the trials grow longer."""
    tried = work.cut_to(FEWEST_TOKENS)
    while True:
        allowed = work.cut_to(max(FEWEST_TOKENS, int(runner.warm_up(tried) * budget_s)))
        if allowed == work or allowed.tokens < 4 * tried.tokens:
            return allowed
        tried = allowed.cut_to(8 * tried.tokens)


class _ModelBench:
    def __init__(
        self, registry: BackendRegistry, model: Model, plan: Plan, progress: Progress, grace_s: float
    ) -> None:
        self._loader = Loader(registry, model, _SAMPLE_POSITIONS if plan.sample_text else 2)
        self._model, self._plan, self._progress, self._grace_s = model, plan, progress, grace_s
        self._unknown_s = _START_S + parameter_count(model.weights) / _LOAD_PARAMETERS_S
        self._sampled: set[str] = set()  # precisions
        self._loaders: dict[BackendOptions, Loader] = {}  # each with the longest context that its cells need

    def run(self, cells: Sequence[Cell]) -> Iterator[Report]:
        """Load as many setups as fit in memory, measure them side by side, and go on to the rest."""
        asked, cells, refused = cells, [], []
        for cell in asked:
            try:
                cells.append(self._admit(cell))
            except UserError as error:
                refused.append(self._failed(cell, error, False))
        waiting = list(self._loaders)
        while waiting:
            group: dict[BackendOptions, LoadedBackend | None] = {}
            try:
                while waiting and (not group or self._can_join(waiting[0])):
                    setup = waiting.pop(0)
                    yield from self._load(setup, [cell for cell in cells if cell.setup == setup], group)
                for work in self._plan.works:
                    ready = [cell for cell in cells if cell.work == work and cell.setup in group]
                    yield from self._interleave(ready, group)
            finally:
                for loaded in filter(None, group.values()):
                    loaded.close()
        yield from refused

    def _admit(self, cell: Cell) -> Cell:
        """Refuse a cell that cannot fit even alone. One whose `auto` does not fit the GPU goes to the CPU."""
        model, setup, context = self._model, cell.setup, max(self._loader.context, cell.work.positions)
        if cell.work.positions > model.config.context and not model.random:
            raise UserError(
                f"This test needs {cell.work.positions:,} positions and {model.name} has "
                f"{model.config.context:,}. Lower -p, -n or -d."
            )
        loader = self._loader.at_context(context if model.random else min(context, model.config.context))
        if setup.backend == AUTO and (
            loader.unavailable_reason(setup) or not loader.fits(loader.settle(setup))
        ):
            setup = loader.settle(replace(setup, backend=AUTO_ON_CPU))
        if setup.backend != LLAMA_BENCH:
            loader.require_room(loader.settle(setup))
        self._loaders[setup] = max(loader, self._loaders.get(setup, loader), key=lambda one: one.context)
        return cell._replace(setup=setup)

    def _can_join(self, setup: BackendOptions) -> bool:
        loader = self._loaders[setup]
        # llama-bench needs about what our own best backend does.
        setup = loader.settle(BackendOptions(AUTO) if setup.backend == LLAMA_BENCH else setup)
        return bool(loader.unavailable_reason(setup)) or loader.fits(setup)

    def _blank(self, cell: Cell) -> Record:
        setup = self._loader.settle(cell.setup) if cell.setup.backend == AUTO else cell.setup
        return blank(self._model, setup, cell.work)

    def _announce(self, cells: Sequence[Cell], expected_s: float) -> Step[Record]:
        return Step({cell.number: self._blank(cell) for cell in cells}, self._grace_s + 10 * expected_s)

    def _failed(self, cell: Cell, error: Exception, spoiled: bool) -> Outcome[Record]:
        return Outcome(cell.number, failed(self._blank(cell), error), spoiled)

    def _load(
        self, setup: BackendOptions, cells: Sequence[Cell], group: dict[BackendOptions, LoadedBackend | None]
    ) -> Iterator[Report]:
        if setup.backend == LLAMA_BENCH:
            group[setup] = None
            return
        spec = self._loader.registry.spec(setup.backend)
        usable, cold = spec.unavailable_reason() is None, spec.compiler and not spec.compiler.is_warm()
        yield self._announce(cells, self._unknown_s + (_COMPILE_S if cold else 0))
        self._progress(f"Loading {self._model.name} on {setup.backend}", None)
        try:
            group[setup] = self._loaders[setup].load(setup, self._progress)
        except Cancelled:
            raise
        except Exception as error:
            spoiled = usable and spec.unavailable_reason() is not None
            yield from (self._failed(cell, error, spoiled and cell is cells[-1]) for cell in cells)

    def _interleave(
        self, cells: Sequence[Cell], group: Mapping[BackendOptions, LoadedBackend | None]
    ) -> Iterator[Report]:
        """One test on every backend of `group`. They take turns, so that noise hits all alike."""
        turns = [(cell, self._steps(cell, group[cell.setup]), self._unknown_s) for cell in cells]
        while turns:
            cell, steps, expected_s = turns.pop(0)
            yield self._announce([cell], expected_s)
            self._progress(f"{self._model.name} on {cell.setup.backend}", None)
            try:
                outcome = next(steps)
            except Exception as error:
                loaded = group[cell.setup]
                yield self._failed(cell, error, bool(loaded and loaded.spec.unavailable_reason()))
                continue
            if isinstance(outcome, Record):
                yield Outcome(cell.number, outcome)
            else:
                turns.append((cell, steps, outcome))

    def _steps(self, cell: Cell, loaded: LoadedBackend | None) -> Iterator[float | Record]:
        """Yields the most seconds that each next step should take, and finally the cell's record."""
        plan, loader, work = self._plan, self._loaders[cell.setup], cell.work
        own = loaded and BackendRunner(loader, loaded, work.positions)
        runner = own or LlamaBenchRunner(plan.llama_bench, self._model, cell.setup)
        start_s = time.perf_counter()
        token_s = 1 / runner.warm_up(Work(n_gen=1))
        overhead_s = time.perf_counter() - start_s
        yield overhead_s + token_s * work.positions

        runner.deepen(work.n_depth, quickly=bool(plan.budget_s))
        if plan.budget_s:
            work = _fit(runner, work, plan.budget_s)
        if not plan.budget_s or work == cell.work:
            runner.warm_up(work.cut_to(FEWEST_TOKENS) if work.n_gen else work)
        samples_ts: list[float] = []
        for _ in range(plan.repetitions):
            yield overhead_s + token_s * (work.tokens if own else work.positions)
            samples_ts.append(runner.repeat(work))

        record = runner.record(work, samples_ts)
        record = replace(record, n_prompt=work.n_prompt, n_gen=work.n_gen, n_depth=work.n_depth)
        if work != cell.work:
            record = replace(record, cut_from=cell.work.tokens)
        fused = loaded and not loaded.spec.dequantises
        if plan.sample_text and own and fused and record.precision not in self._sampled:
            self._sampled.add(record.precision)
            yield token_s * _SAMPLE_POSITIONS
            record = replace(record, sample_text=own.sample_text())
        yield record


def bench(
    registry: BackendRegistry,
    plan: Plan,
    progress: Progress,
    done: Collection[int] = (),
    grace_s: float = GRACE_S,
) -> Iterator[Report]:
    """The cells that are not `done`. Every model is opened first, so that a mistyped name wastes nothing."""
    cells = [cell for cell in plan.cells() if cell.number not in done]
    models = {name: open_model(name, None, progress) for name in dict.fromkeys(cell.model for cell in cells)}
    for name, model in models.items():
        yield from _ModelBench(registry, model, plan, progress, grace_s).run(
            [one for one in cells if one.model == name]
        )
