import math

import numpy as np
import pytest

from llamascope.core.compare.difference import DRIFT, difference, differences
from support.results import record


def test_the_interval_is_student_s_on_the_logarithm():
    samples = np.array([98, 99, 100, 101, 102])
    found = difference(record(samples), record(2 * samples))
    reach = math.exp(2.306 * math.sqrt(2 * (2.5 / 100**2 + DRIFT**2)))  # t at 8 degrees of freedom
    assert (found.ratio, found.verdict) == (2, "faster")
    assert found.interval == pytest.approx((2 / reach, 2 * reach), rel=1e-3)
    assert difference(record(2 * samples), record(samples)).verdict == "slower"
    assert difference(record([100]), record(samples)).verdict == "too few samples"


@pytest.mark.parametrize(("within", "between"), [(0.002, 0.01), (0.02, 0), (0.03, 0.03), (0.1, 0.08)])
def test_a_setup_against_itself_is_within_noise_nine_times_in_ten(within, between):
    rng = np.random.default_rng(0)

    def run(speed):
        return record(speed * np.exp(rng.normal(0, between) + rng.normal(0, within, 5)))

    assert np.mean([difference(run(100), run(100)).verdict == "within noise" for _ in range(300)]) >= 0.9
    assert np.mean([difference(run(100), run(200)).verdict == "faster" for _ in range(100)]) >= 0.9


def test_what_the_machine_itself_lost_is_not_blamed_on_the_setup():
    first, slowed = (
        record(controls={"read_gb_s": 20}),
        {"samples": (69, 70, 71), "controls": {"read_gb_s": 14}},
    )
    assert {"within noise", "machine -30%"} < set(difference(first, record(**slowed)).cells())
    for real_change in ({"cpu_info": "Another"}, {"on_battery": True}, {"n_threads": 2}):
        assert difference(first, record(**slowed, **real_change)).verdict == "slower"
    assert difference(first, record((69, 70, 71), controls=first.controls)).verdict == "slower"


def pairs(first, second):
    return [(first.index(one.first), second.index(one.second)) for one in differences(first, second)]


def test_like_is_paired_with_like():
    first = [record(), record(n_prompt=512), record(backend="numpy"), record(backend="threads", n_threads=4)]
    second = [
        record(backend="threads", n_threads=16),
        record(n_prompt=40, cut_from=512),
        record(backend="cuda"),
        record(None, error="It crashed."),
    ]
    assert pairs(first, second) == [(1, 1), (3, 0)]
    assert pairs([record()], [record(backend="cuda")]) == [(0, 0)]
    assert pairs([record()], [record(backend="cuda"), record(backend="numpy")]) == []
    assert pairs([record()], [record(n_prompt=8)]) == []
