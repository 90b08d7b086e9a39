"""The `threads-condvar` rung: the scalar loop on threads that sleep between one matmul and the next.

Every matmul wakes each thread through the operating system, and the last to finish wakes the caller.
That costs tens of microseconds, which is more than a small matrix takes.
"""

import contextlib
import os
import sys
import threading
import time

from ...core.backend import Backend, Inspection, Setup
from ...core.model import Weights
from ...core.profile.spans import MAIN
from ...core.progress import Progress
from ..stopwatch import Stopwatch
from ..teaching import TeachingBackend, expand
from .naive import Rows, scalar_matmul


def _take_a_core(index: int, threads: int) -> None:
    """With a thread for every core, none is idle as the last wakes, and Linux queues it behind another."""
    if sys.platform == "linux" and len(cores := sorted(os.sched_getaffinity(0))) == threads:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, {cores[index]})


class SleepingPool:
    """Persistent threads behind one mutex. Rows are split evenly, and the last thread takes the rest."""

    def __init__(self, threads: int, watch: Stopwatch) -> None:
        mutex = threading.Lock()
        self._posted, self._finished = threading.Condition(mutex), threading.Condition(mutex)
        self._jobs: dict[int, tuple[Rows, int, int]] = {}  # for each thread that has yet to finish
        self._worked_ns = [(0, 0)] * threads  # from when to when, in the last matmul
        self._closed = False
        self._watch = watch
        self._threads = [
            threading.Thread(target=self._work, args=(index,), name=f"condvar-{index}", daemon=True)
            for index in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def split(self, rows: Rows, count: int) -> None:
        """Compute `count` rows. Whatever that takes beyond the longest share is reported as waiting."""
        start_ns, threads = time.perf_counter_ns(), len(self._threads)
        edges = [index * (count // threads) for index in range(threads)] + [count]
        with self._posted:
            self._jobs = {index: (rows, edges[index], edges[index + 1]) for index in range(threads)}
            self._posted.notify_all()
            self._finished.wait_for(lambda: not self._jobs)
        end_ns, longest_ns = time.perf_counter_ns(), max(end - start for start, end in self._worked_ns)
        self._watch.set_aside("wait", end_ns - start_ns - longest_ns)
        self._watch.note(MAIN, "wait", start_ns, end_ns)
        for thread, times_ns in zip(self._threads, self._worked_ns, strict=True):
            self._watch.note(thread.name, None, *times_ns)

    def thread_ids(self) -> dict[str, int]:
        return {thread.name: thread.native_id or 0 for thread in self._threads}

    def _work(self, index: int) -> None:
        _take_a_core(index, len(self._threads))
        while True:
            with self._posted:
                self._posted.wait_for(lambda: self._closed or index in self._jobs)
                if self._closed:
                    return
                jobs = self._jobs
            rows, first, last = jobs[index]
            start_ns = time.perf_counter_ns()
            rows(first, last)
            self._worked_ns[index] = start_ns, time.perf_counter_ns()
            with self._finished:
                del jobs[index]
                if not jobs:
                    self._finished.notify()

    def close(self) -> None:
        with self._posted:
            self._closed = True
            self._posted.notify_all()
        for thread in self._threads:
            thread.join()


def load(weights: Weights, setup: Setup, context: int, progress: Progress) -> Backend:
    # The pool starts last, so that a load that fails or is cancelled leaves no thread.
    matmul = scalar_matmul(lambda rows, count: pool.split(rows, count), progress)
    watch, network = Stopwatch(), expand(weights, progress)
    backend = TeachingBackend(network, context, matmul, watch, setup.threads, lambda: pool.close())
    pool = SleepingPool(setup.threads, watch)
    backend.inspection = Inspection(pool.thread_ids())
    return backend
