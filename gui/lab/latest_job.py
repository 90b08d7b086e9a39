"""Work in the background, of which only the latest matters."""

from collections.abc import Callable, Generator
from typing import Any

from ...core.system.progress import Progress
from ..bridge import Bridge, Job


class LatestJob:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._job: Job | None = None

    def start(self, work: Callable[[Progress], Any], found: Callable[[Any], None]) -> None:
        """Do `work`, in place of the last."""

        def once(progress: Progress) -> Generator[Any, None, None]:
            yield work(progress)

        if self._job:
            self._job.cancel()
        self._job = Job(found, self._bridge.complain)
        self._bridge.begin(once, self._job)
