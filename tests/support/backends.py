"""Loading backends in tests, and judging their logits."""

import contextlib

import numpy as np
import pytest

from llamascope.core.backend.options import Setup
from llamascope.core.system.progress import quiet
from llamascope.kernels.registry import LADDER, RUNGS


def available(rung):
    """`rung` as a test parameter, skipped with the reason where it cannot run."""
    obstacle = rung.obstacle()
    return pytest.param(rung, id=rung.id, marks=pytest.mark.skipif(bool(obstacle), reason=obstacle or ""))


reference_logits = LADDER.reference_logits
EVERY_RUNG = [available(rung) for rung in RUNGS]
TUNED_RUNGS = [available(rung) for rung in RUNGS if not rung.expands]


def loaded(rung, weights, context, **setup):
    """A context manager for `rung` on `weights`, with three threads where it takes a count."""
    if objection := rung.objection(weights):
        pytest.skip(f"{rung.id}: {objection}")
    setup = Setup(rung.id, **{"threads": 3 if rung.threaded else 1} | setup)
    return contextlib.closing(rung.load(weights, setup, context, quiet))


def some_tokens(weights, count, seed=0):
    return np.random.default_rng(seed).integers(0, weights.config.vocab, count).tolist()


def worst_kl(expected, actual):
    def log_softmax(logits):
        logits = logits.astype(np.float64)
        return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)

    p, q = log_softmax(expected), log_softmax(actual)
    return (np.exp(p) * (p - q)).sum(axis=-1).max()


def assert_close(expected, actual, exact):
    """The conformance tolerance. Each comparison is written so that NaN fails it."""
    assert actual.shape == expected.shape
    if exact:
        assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max()
    else:
        assert worst_kl(expected, actual) < 0.006
        assert np.abs(actual - expected).max() <= 0.05 * np.abs(expected).max()
