"""Long measurements. Each runs in a child process, which ends when the iterator is closed."""

from collections.abc import Generator
from typing import Any

from ..system.decoding import decode
from ..system.progress import Progress
from .child import SILENCE_S, Child


def run(
    job: str, arguments: object, progress: Progress, host: str | None = None, kind: Any = Any
) -> Generator[Any, None, None]:
    """Run one of the jobs in `cli/worker.py`, on `host` or else here, and yield each result as a `kind`."""
    child = Child(job, arguments, SILENCE_S, host)
    try:
        yield from (decode(kind, result) for result in child.results(progress))
    finally:
        child.kill()
