import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llamascope.core.results.difference import DRIFT, difference, differences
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


def test_a_result_that_was_disturbed_is_named():
    found = difference(record((50, 100, 150), busy=True), record(busy=True))
    assert found.cells()[-1] == "first noisy; both beside other work"


def llama_bench(speed=100, **settings):
    return record([speed] * 2, backend="llama-bench", settings={"n_batch": "2048"} | settings)


def test_a_difference_names_the_settings_that_differ():
    found = difference(llama_bench(flash_attn="0"), llama_bench(flash_attn="1", no_host="1"))
    assert found.cells()[-1] == "flash_attn 0 → 1; no_host ? → 1"
    assert found.fields()["settings"] == {"flash_attn": ("0", "1"), "no_host": (None, "1")}
    assert difference(record(revision="a1"), record(revision="b2")).cells()[-1] == "revision a1 → b2"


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


def test_results_pair_by_their_settings_whatever_their_order_and_whatever_else_changed():
    first = [llama_bench(ot="none", fa="0"), llama_bench(ot="ffn=CPU", fa="0")]
    assert pairs(first, first[::-1]) == [(0, 1), (1, 0)]
    assert pairs(first, [llama_bench(ot="ffn=CPU", fa="1"), llama_bench(ot="none", fa="1")]) == [
        (0, 1),
        (1, 0),
    ]


def test_runs_that_share_a_setup_are_compared_on_that_alone():
    assert pairs([record(), record(backend="numpy")], [record(backend="cuda"), record()]) == [(0, 1)]


def test_a_repeated_test_pairs_in_order():
    assert pairs([record([1]), record([2])], [record([3]), record([4])]) == [(0, 0), (1, 1)]


CHOICES = {
    "model_n_params": (10**6, 10**7),
    "backend": ("cpu", "cuda"),
    "precision": ("f32", "q8_0"),
    "n_threads": (1, 2, 4),
    "n_gen": (64, 128),
}
RUNS = st.lists(
    st.fixed_dictionaries({name: st.sampled_from(values) for name, values in CHOICES.items()}), max_size=5
)


@settings(deadline=None, derandomize=True, database=None)
@given(RUNS, RUNS, st.sets(st.sampled_from(list(CHOICES))))
def test_runs_pair_whenever_some_traits_single_out_one_result_in_each(first, second, traits):
    left, right = ([[one[name] for name in sorted(traits)] for one in run] for run in (first, second))
    found = pairs(*([record([n + 1], **one) for n, one in enumerate(run)] for run in (first, second)))
    assert found or not any(left.count(one) == right.count(one) == 1 for one in left)
    assert len(found) == len({ours for ours, _ in found}) == len({theirs for _, theirs in found})
