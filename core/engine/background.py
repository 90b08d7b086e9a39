"""Runs the engine's slow work (opening, compiling, loading) on another thread, one job at a time."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

from ..system.errors import Cancelled
from ..system.progress import Progress

Task = Callable[[], None]


def on_a_thread(task: Task) -> None:
    threading.Thread(target=task, name="loader", daemon=True).start()


class Background:
    """`spawn` runs a task elsewhere, and `post` brings one back to the engine's thread."""

    def __init__(self, spawn: Callable[[Task], None], post: Callable[[Task], None], report: Progress) -> None:
        self._spawn, self._post, self._report = spawn, post, report
        self._cancelled = threading.Event()
        self.key: Hashable | None = None  # names the job that is running

    def start(
        self, key: Hashable, work: Callable[[Progress], Any], done: Callable[[Any, Exception | None], None]
    ) -> None:
        """`done` gets the result, or None and the exception, which is `Cancelled` after a `cancel`."""
        self.key = key
        self._cancelled.clear()
        last: tuple[str, int] | None = None

        def progress(message: str, fraction: float | None) -> None:
            nonlocal last
            if self._cancelled.is_set():
                raise Cancelled
            if last != (now := (message, round(100 * (fraction or 0)))):
                last = now
                self._report(message, fraction)

        def finish(result: Any, error: Exception | None) -> None:
            self.key = None
            done(result, error)

        def run() -> None:
            result, failure = None, None
            try:
                result = work(progress)
            except Exception as error:
                failure = error
            self._post(lambda: finish(result, failure))

        self._spawn(run)

    def cancel(self) -> None:
        self._cancelled.set()
