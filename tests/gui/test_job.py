"""A background job, with the test standing in for the GUI thread."""

import queue
import threading

import pytest

from llamascope.core.system.errors import UserError
from llamascope.gui.job import Job, JobThreads


class Loop:
    def __init__(self):
        self.posted, self.found, self.ended = queue.Queue(), [], []
        self.threads = JobThreads(self.posted.put, self.ended.append)

    def deliver(self, count):
        for _ in range(count):
            self.posted.get(timeout=30)()


@pytest.fixture
def loop():
    yield (loop := Loop())
    loop.threads.close(30)
    assert loop.posted.empty()


def endless(progress):
    while True:
        progress("Working", None)
    yield


def fail(progress):
    raise UserError("It is gone.")


@pytest.mark.parametrize(("older", "posts"), [(lambda progress: "old", 2), (fail, 1)])
def test_only_the_latest_work_is_heard_from(loop, older, posts):
    job = Job(loop.threads, queued=True)
    job.call(older, loop.found.append)
    job.call(lambda progress: "new", loop.found.append)
    loop.deliver(posts)
    assert (loop.found, loop.ended, job.running) == ([], [], True)
    loop.deliver(2)
    assert (loop.found, loop.ended, job.running) == (["new"], [None], False)


def test_an_error_ends_the_job_with_its_message(loop):
    Job(loop.threads).call(fail, loop.found.append)
    loop.deliver(1)
    assert (loop.found, loop.ended) == ([], ["It is gone."])


def test_a_cancelled_job_runs_until_its_work_has_stopped(loop):
    job = Job(loop.threads)
    job.stream(endless, loop.found.append)
    job.cancel()
    assert job.running
    loop.deliver(1)
    assert (loop.ended, job.running) == ([None], False)


def test_closing_stops_work_but_finishes_what_is_queued_in_order(loop):
    done, stopped = [], threading.Event()

    def until_stopped(progress):
        try:
            yield from endless(progress)
        finally:
            stopped.set()

    Job(loop.threads).stream(until_stopped, print)
    for name in "abc":
        Job(loop.threads, queued=True).call(lambda _, name=name: stopped.wait(30) and done.append(name), id)
    loop.threads.close(30)
    assert done == ["a", "b", "c"]
    loop.deliver(7)
