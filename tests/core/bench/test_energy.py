import time

import pytest

from llamascope.core.bench import energy
from support.results import record


def test_power_is_taken_between_the_counter_s_steps():
    ticks = [(0.03 + step / 10, 5_000_000 + 30_000 * step) for step in range(8)]  # 300 W
    ends = energy.span_ends(ticks)
    assert ends == ticks[:8:2]
    result = energy.from_ticks(record(), ends, tok_s=6000)
    assert (result.gpu_power_w, result.tok_j, result.stddev_tok_j) == pytest.approx((300, 20, 0), abs=1e-6)


def test_generation_goes_on_until_a_slow_counter_has_moved_enough():
    def generate():
        time.sleep(0.01)
        return 10

    result = energy.with_energy(record(), lambda: 5000 * int(20 * time.perf_counter()), generate)  # 100 W
    assert 50 < result.gpu_power_w < 200
    assert 0 < result.tok_j * result.gpu_power_w <= 1000


@pytest.mark.parametrize("reading", [None, 7])
def test_a_counter_that_is_missing_or_stuck_gives_a_gap(monkeypatch, reading):
    monkeypatch.setattr(energy, "_GIVE_UP_S", 0.05)
    assert energy.with_energy(record(), lambda: reading, lambda: 1) == record()
