"""The window's short measurements, each in a child process."""

from collections.abc import Generator, Sequence

from ..backend.options import BackendOptions
from ..results.records import Record
from ..system.progress import Progress
from ..worker.jobs import run
from . import isolation
from .plan import Plan, Work
from .quality import Quality, QualityPlan

SIZES = ("shape:15M", "shape:42M", "shape:110M")


def sweep_sizes(
    setups: Sequence[BackendOptions], progress: Progress, models: Sequence[str] = SIZES
) -> Generator[Record, None, None]:
    """A short decode test of each of `models` on each of `setups`."""
    plan = Plan(models=models, setups=setups, works=[Work(n_gen=128)], repetitions=3, budget_s=0.25)
    return isolation.sweep(plan, progress)


def sweep_quality(plan: QualityPlan, progress: Progress) -> Generator[Quality, None, None]:
    return run("quality", plan, progress, kind=Quality)
