import csv
import io

import pytest

from llamascope.core.results import thread_use
from llamascope.core.results.exports import Result, stored
from llamascope.core.results.findings import findings
from llamascope.core.results.store import Store
from support.results import record

LARGE = {"model": "150M", "model_filename": "shape:150M", "model_n_params": 150_000_000}


def steady(tok_s, **fields):
    return record((0.99 * tok_s, tok_s, tok_s, 1.01 * tok_s), **fields)


def unsteady(tok_s, **fields):
    return record((0.7 * tok_s, tok_s, 1.3 * tok_s), **fields)


def said(*records):
    return " ".join(findings([Result(one) for one in records]))


VARIED = [
    ({"backend": "cuda", "gpu_info": "A GPU"}, "cuda is the fastest, at 130 tok/s. That is 1.30 times"),
    ({"precision": "q8_0"}, "q8_0 is 1.30 times as fast as f32"),
    ({"n_threads": 2}, "the speed-up of cpu is 1.30× on 15M, an efficiency of 65%"),
    (
        {"n_depth": 2048},
        "with 2,048 tokens in the cache is 1.30 times as fast as its speed with an empty cache",
    ),
    ({"n_prompt": 512}, "reading a prompt is 1.30 times as fast as generating"),
    (LARGE, "150M has 10.0 times the parameters of 15M"),
]


@pytest.mark.parametrize(("varied", "words"), VARIED)
def test_whatever_varies_gets_a_sentence(varied, words):
    assert words in said(steady(100), steady(130, **varied))


@pytest.mark.parametrize("varied", [varied for varied, _ in VARIED])
def test_a_difference_within_the_noise_is_never_claimed(varied):
    noisy = said(unsteady(100), unsteady(130, **varied))
    once = said(record([100]), record([130], **varied))
    assert "within noise" in noisy and "too few times" in once
    assert not any(claim in noisy + once for claim in ("1.30", "fastest", "as fast as", "slower"))


def test_a_near_tie_for_first_place_is_said_and_the_naive_loop_is_the_baseline():
    speeds = {"numpy": 5, "cpu-naive": 10, "cpu": 99, "mine": 100}
    text = said(*(steady(tok_s, backend=backend) for backend, tok_s in speeds.items()))
    assert "10.0 times as fast as cpu-naive" in text and "within noise of cpu, at 99.0" in text
    assert "fastest" not in text


def test_two_runs_are_compared_first_and_doubts_come_last():
    Store().keep("bench", [steady(100)])
    Store().keep("bench", [steady(50, busy=True), record(None, backend="cuda", error="No GPU")])
    first, *_, failed, busy = findings(stored(Store()))
    assert first == "Run 2 is 2.0 times slower than run 1."
    assert failed == "1 of 3 results could not be measured." and "beside other work" in busy
    assert findings([]) == []


def test_each_model_scales_from_its_own_single_thread():
    records = [
        steady(80),
        steady(100, backend="threads"),
        steady(300, backend="threads", n_threads=4),
        steady(10, **LARGE),
        steady(36, backend="threads", n_threads=4, **LARGE),
        steady(50, backend="threads", n_threads=4, precision="q8_0"),  # It has no baseline.
    ]
    found = thread_use.scalings([Result(one) for one in records])
    assert [(one.baseline.backend, one.speed_up, one.efficiency) for one in found] == [
        ("threads", 1, 1),
        ("threads", pytest.approx(3), pytest.approx(0.75)),
        ("cpu", pytest.approx(3.6), pytest.approx(0.9)),
    ]


def test_thread_times_are_told_and_tabulated_only_where_they_were_measured():
    user_s, system_s = {"cpu-1": 1.0, "main": 0.1, "cpu-0": 1.4}, {"cpu-1": 0.2, "main": 0.0, "cpu-0": 0.2}
    timed = steady(100, n_threads=2, thread_user_s=user_s, thread_system_s=system_s, thread_wall_s=2.0)
    assert "60% of the run in user code, 10% in the operating system and 30% off its core" in said(timed)
    rows = csv.DictReader(io.StringIO(thread_use.csv([steady(100), timed])))
    assert [(row["thread"], row["user, s"], row["busy, %"]) for row in rows] == [
        ("main", "0.10", "5"),
        ("worker 1", "1.40", "80"),
        ("worker 2", "1.00", "60"),
    ]
