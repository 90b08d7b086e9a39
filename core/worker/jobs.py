"""Long measurements. Each runs in a child process, which ends when the iterator is closed."""

from collections.abc import Generator, Mapping
from typing import Any

from ..system.progress import Progress
from .child import Child

_SILENCE_S = 600


def run(
    job: str, arguments: Mapping[str, Any], progress: Progress, host: str | None = None
) -> Generator[Any, None, None]:
    """What one of the jobs in `cli/worker.py` yields, on `host` or else on this machine."""
    child = Child(job, arguments, _SILENCE_S, host)
    try:
        yield from child.results(progress)
    finally:
        child.kill()
