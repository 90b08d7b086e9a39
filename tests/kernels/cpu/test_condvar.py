import time

import pytest

from llamascope.kernels.cpu.condvar import SleepingPool
from llamascope.kernels.stopwatch import Stopwatch


@pytest.mark.parametrize(("rows", "shares"), [(11, [(0, 3), (3, 6), (6, 11)]), (2, [(0, 0), (0, 0), (0, 2)])])
def test_rows_are_split_evenly_and_the_last_thread_takes_the_rest(rows, shares):
    pool, done = SleepingPool(3, Stopwatch()), []
    pool.split(lambda first, last: done.append((first, last)), rows)
    pool.close()
    assert sorted(done) == shares


def test_waking_is_reported_apart_from_the_work():
    watch = Stopwatch()
    pool = SleepingPool(2, watch)
    pool.split(lambda first, last: time.sleep(0.05), 2)
    watch.lap("qkv")
    pool.close()
    spent_ns = watch.stop()
    assert spent_ns["qkv"] >= 50e6
    assert spent_ns["wait"] > 0
