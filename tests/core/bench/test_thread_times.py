import threading
import time

import psutil
import pytest

from llamascope.core.profile.threads import ThreadTotals
from support.results import record


def compute_for(cpu_s):
    end_s = time.thread_time() + cpu_s
    while time.thread_time() < end_s:
        sum(range(2000))


@pytest.mark.skipif(psutil.MACOS, reason="macOS does not count CPU time for each thread")
def test_only_the_repetitions_count_and_each_thread_has_its_own_time():
    done = threading.Event()
    (sleeper := threading.Thread(target=done.wait)).start()
    totals = ThreadTotals({"sleeper": sleeper.native_id, "gone": -1})
    for _ in range(2):
        with totals.counting():
            compute_for(0.1)
        compute_for(0.1)
    done.set()
    sleeper.join()
    noted = totals.noted_in(record())
    spent = {name: user_s + noted.thread_system_s[name] for name, user_s in noted.thread_user_s.items()}
    assert spent == {"main": pytest.approx(0.2, abs=0.07), "sleeper": pytest.approx(0, abs=0.02)}
    assert noted.thread_wall_s >= 0.18
