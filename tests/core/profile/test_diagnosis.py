"""The diagnosis, from figures whose answer can be worked out on paper."""

from dataclasses import fields, replace

import pytest

from llamascope.core.profile.diagnosis import Evidence, diagnose


def token(limit_gb_s=40, bytes_a_weight=4, **kernel_us):
    """Of 10 million weights: at f32 and 40 GB/s, a plain read of them takes 1,000 µs."""
    nbytes = round(1e7 * bytes_a_weight)
    gb_s = nbytes / sum(kernel_us.values()) / 1000
    return Evidence(kernel_us, gb_s, limit_gb_s, nbytes, 2 * 10**7, matmuls=25, chain_gflop_s=2)


def on_gpu(evidence, **more):
    return replace(evidence, on_gpu=True, chain_gflop_s=None, **more)


@pytest.mark.parametrize(
    ("evidence", "cause", "words", "gain"),
    [
        (token(down=1250), "memory", "80% of the limit; try q4_0", 4 / (18 / 32)),
        (token(down=1666), "memory", "60% of the limit", 4 / (18 / 32)),
        (token(down=1700), "arithmetic", "read at 59% of the limit", 1.7),
        (token(4.5, 18 / 32, down=2000), "memory", "smaller model", 1.6),
        (token(down=9000, norm=1000), "arithmetic", "not vectorised", 5),
        (replace(token(down=2500), threads=4), "arithmetic", "not vectorised", 2.5),
        (token(down=2000), "arithmetic", "or slow loads", 2),
        (token(down=1100, wait=3300), "wake-ups", "75% of a token", 4),
        (replace(token(down=2000), threads=2, idle_share=0.5), "wake-ups", "50% of a token", 2),
        (token(down=1000, attention=1000), "attention", "50% of a token", 2),
        (replace(token(down=1000, attention=3000), gb_s=36), "attention", "75% of a token", 4),
        (token(down=1100, norm=500, rope=300, other=300), "overhead", "50% of a token", 2),
        (on_gpu(token(copy_in=1000, copy_out=200, down=300)), "bus", "80% of a token", 5),
        (on_gpu(token(4000, launch=1800, down=200)), "launches", "90% of a token", 10),
        (on_gpu(token(4000, down=50)), "latency", "lasts 2.0 µs", 5),
        (on_gpu(token(down=1250), throttling="heat", clock_share=0.5), "throttled", "(heat)", 2),
        (on_gpu(token(down=1250), throttling="power cap", clock_share=0.95), "memory", "80%", 4 / (18 / 32)),
        (on_gpu(token(down=1250), throttling="", clock_share=0.5), "memory", "80%", 4 / (18 / 32)),
        (on_gpu(token(down=1250), memory_share=0.99, memory_gb_s=400), "spilling", "10% of its speed", 10),
        (on_gpu(token(down=1250), memory_share=0.99, memory_gb_s=42), "memory", "80%", 4 / (18 / 32)),
        (replace(token(down=1250), on_battery=True), "battery", "and bound by memory", None),
        (token(None, down=2000), "arithmetic", "100% of a token", None),
    ],
)
def test_the_cause_and_the_most_to_gain_follow_from_the_figures(evidence, cause, words, gain):
    found = diagnose(evidence)
    assert (found.cause, found.most_gain) == (cause, gain and pytest.approx(gain))
    assert words in found.sentence and found.next_step in found.sentence
    assert ("at most" in found.sentence) == (gain is not None)


def test_nothing_is_said_of_nothing_and_no_backend_is_named_in_the_evidence():
    assert diagnose(Evidence({})) is None
    assert not [field for field in fields(Evidence) if "backend" in field.name or "setup" in field.name]
