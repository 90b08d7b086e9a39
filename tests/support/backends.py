"""Loading backends in tests, and judging their logits."""

import contextlib

import numpy as np
import pytest

from llamascope.core.backend.options import BackendOptions
from llamascope.core.system.progress import quiet
from llamascope.kernels.registry import BACKENDS, REGISTRY
from support.networks import NEWER_NETWORKS


def available(spec):
    """`spec` as a test parameter, skipped with the reason where it cannot run."""
    unavailable_reason = spec.unavailable_reason()
    return pytest.param(
        spec, id=spec.id, marks=pytest.mark.skipif(bool(unavailable_reason), reason=unavailable_reason or "")
    )


reference_logits = REGISTRY.reference_logits
EVERY_BACKEND = [available(spec) for spec in BACKENDS]
FUSED_BACKENDS = [available(spec) for spec in BACKENDS if not spec.dequantises]


def may_decline(spec, weights):
    """The limits that the manual gives for models of the tests' sizes."""
    mixed = len({one.encoding for one in weights.multiplied()[:-1]}) > 1
    newer = any(weights.config == one.config for one in NEWER_NETWORKS.values())
    return spec.id == "cuda-persistent" and (mixed or newer)


def loaded(spec, weights, context, **setup):
    """A context manager for `spec` on `weights`, with three threads where it takes a count."""
    if reason := spec.unsupported_reason(weights):
        assert may_decline(spec, weights), f"{spec.id} wrongly declines these weights: {reason}"
        pytest.skip(f"{spec.id}: {reason}")
    setup = BackendOptions(spec.id, **{"threads": 3 if spec.threaded else 1} | setup)
    return contextlib.closing(spec.open(weights, setup, context, quiet))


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
