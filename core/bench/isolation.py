"""Runs a plan in a child process. A cell that kills or hangs it is marked, and a new child does the rest."""

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import asdict
from typing import Any

from ..backend.registry import BackendRegistry
from ..results.records import Record
from ..system.progress import Progress
from ..worker.child import Child, ChildDied
from .measuring import Began, Finished, bench, failed
from .plan import Plan

GRACE_S = 30  # a step has hung when it takes this much longer than ten times what it should
_OPENING_S = 600


def bench_job(registry: BackendRegistry, arguments: dict[str, Any], progress: Progress) -> Iterator[Any]:
    """The child's side."""
    for news in bench(registry, Plan.of(arguments["plan"]), progress, set(arguments["done"])):
        match news:
            case Began(stakes, expected_s):
                yield {
                    "stakes": [(cell, asdict(one)) for cell, one in stakes.items()],
                    "expected_s": expected_s,
                }
            case Finished(cell, record, spoiled):
                yield {"cell": cell, "record": asdict(record), "spoiled": spoiled}


class _Supervisor:
    def __init__(self, plan: Plan, progress: Progress, host: str | None) -> None:
        self._plan, self._progress, self._host = plan, progress, host
        self.total, self.done = len(plan.cells()), set[int]()
        self._steps: Counter[int] = Counter()  # begun, by cell

    def _report(self, message: str, fraction: float | None) -> None:
        if not self._steps:  # A download has a fraction of its own.
            return self._progress(message, fraction)
        most = self._plan.repetitions + 4
        begun = sum(min(steps, most - 1) for cell, steps in self._steps.items() if cell not in self.done)
        finished = len(self.done)
        self._progress(f"{finished} of {self.total} done. {message}", (finished + begun / most) / self.total)

    def run_one_child(self) -> Iterator[Record]:
        """It finishes at least one cell, or raises."""
        arguments, before = {"plan": asdict(self._plan), "done": sorted(self.done)}, len(self.done)
        child, stakes = Child("bench", arguments, _OPENING_S, self._host), dict[int, Any]()
        try:
            for news in child.results(self._report):
                if "stakes" in news:
                    stakes, child.limit_s = dict(news["stakes"]), GRACE_S + 10 * news["expected_s"]
                    self._steps.update(stakes.keys())
                    continue
                stakes.pop(news["cell"], None)
                self.done.add(news["cell"])
                yield Record.of(news["record"])
                if news["spoiled"]:
                    return
            raise ChildDied("The child process ended before its work did.")
        except ChildDied as error:
            self.done.update(stakes)
            if len(self.done) == before:
                raise
            yield from (failed(Record.of(fields), error) for fields in stakes.values())
        finally:
            child.kill()


def sweep(plan: Plan, progress: Progress, host: str | None = None) -> Generator[Record, None, None]:
    """A record for every cell of `plan`, each as soon as it is finished."""
    supervisor = _Supervisor(plan, progress, host)
    while len(supervisor.done) < supervisor.total:
        yield from supervisor.run_one_child()
