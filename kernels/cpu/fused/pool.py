"""The Python side of the threads: they sleep here between jobs, and spend each job in compiled code."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

from ..codegen.system import precise_sleeps
from .state import State


class _Sleeper:
    """A thread that calls `job` each time it is woken."""

    def __init__(self, name: str, job: Callable[[], None]) -> None:
        self.finished = threading.Event()
        self._woken, self._ending = threading.Event(), False
        self._thread = threading.Thread(target=self._serve, args=(job,), name=name, daemon=True)
        self._thread.start()

    def _serve(self, job: Callable[[], None]) -> None:
        while self._woken.wait():
            self._woken.clear()
            if self._ending:
                break
            job()
            self.finished.set()
        self.finished.set()

    @property
    def identity(self) -> tuple[str, int]:
        return self._thread.name, self._thread.native_id or 0

    def wake(self) -> None:
        if not self._ending:
            self.finished.clear()
            self._woken.set()

    def end(self) -> None:
        self._ending = True
        self._woken.set()
        if self._thread is not threading.current_thread():  # the garbage collector may run on any thread
            self._thread.join()


class Pool:
    """A leader for `generate`, and the followers. For a shorter job, the calling thread leads."""

    def __init__(self, state: State, threads: int) -> None:
        self._run = state.run
        self.leader = _Sleeper("cpu-0", functools.partial(state.call, "generate"))
        self._followers = [
            _Sleeper(f"cpu-{me}", functools.partial(state.call, "follow", me)) for me in range(1, threads)
        ]

    def thread_ids(self) -> dict[str, int]:
        return dict(thread.identity for thread in (self.leader, *self._followers))

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        """Have the followers look for steps to share. Nobody waits for them to arrive or to leave."""
        self._run["active"]["value"] = 1
        try:
            with precise_sleeps():
                for follower in self._followers:
                    follower.wake()
                yield
        finally:
            self._run["active"]["value"] = 0

    def close(self) -> None:
        self._run["abort"]["value"] = 1
        for thread in (self.leader, *self._followers):
            thread.end()
