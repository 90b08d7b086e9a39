"""Long measurements. Each runs in a child process, which ends when the iterator is closed."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..backend.protocols import Setup
from ..bench import isolation
from ..bench.plan import Plan, Work
from ..bench.quality import Quality, QualityPlan
from ..results.records import Record
from ..system.progress import Progress
from .child import Child

_SILENCE_S = 600
SIZES = ("shape:15M", "shape:42M", "shape:110M")


def run(
    job: str, arguments: Mapping[str, Any], progress: Progress, host: str | None = None
) -> Generator[Any, None, None]:
    """What one of the jobs in `cli/worker.py` yields, on `host` or else on this machine."""
    child = Child(job, arguments, _SILENCE_S, host)
    try:
        yield from child.results(progress)
    finally:
        child.kill()


def sweep_sizes(
    setups: Sequence[Setup], progress: Progress, models: Sequence[str] = SIZES
) -> Generator[Record, None, None]:
    """A short generation test of each of `models` on each of `setups`."""
    return isolation.sweep(Plan(models, setups, [Work(n_gen=128)], repetitions=3, budget_s=0.25), progress)


def sweep_quality(plan: QualityPlan, progress: Progress) -> Generator[Quality, None, None]:
    for fields in run("quality", asdict(plan), progress):
        yield Quality(**fields)
