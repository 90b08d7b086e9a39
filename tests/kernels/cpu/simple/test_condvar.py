import contextlib

import numpy as np
import pytest

from llamascope.core.system.progress import quiet
from llamascope.kernels.cpu.simple.condvar import SleepingPool
from llamascope.kernels.reference.stopwatch import Stopwatch


def multiplied(threads, rows, columns, watch, times=1):
    matrix, x = np.arange(rows, dtype="f").repeat(columns).reshape(rows, -1), np.ones(columns, "f")
    with contextlib.closing(SleepingPool(threads, watch, quiet)) as pool:
        for _ in range(times):
            pool.multiply((y := np.full(rows + 1, np.nan, "f"))[:-1], matrix, x)
            assert y[:-1].tolist() == [row * columns for row in range(rows)] and np.isnan(y[-1])


@pytest.mark.parametrize(("threads", "rows"), [(1, 5), (3, 11), (3, 2), (16, 37)])
def test_every_row_is_made_and_no_wake_up_is_lost(threads, rows):
    multiplied(threads, rows, 8, Stopwatch(), times=500)


def test_waking_is_reported_apart_from_the_work():
    multiplied(2, 64, 4096, watch := Stopwatch())
    watch.lap("qkv")
    spent_ns = watch.stop()
    assert spent_ns["qkv"] > 0 and spent_ns["wait"] > 0


def test_a_pool_that_is_closed_at_once_ends_its_threads():
    pool = SleepingPool(8, Stopwatch(), quiet)
    pool.close()
    assert not any(thread.is_alive() for thread in pool._threads)
