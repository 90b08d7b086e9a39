"""One suite for every registered backend. The reference pass itself is checked against transformers."""

import threading

import numpy as np
import pytest

from llamascope.core.backend.protocols import Request
from llamascope.core.backend.sampler import Draws, Sampling, sample
from llamascope.core.backend.state import SequenceState
from llamascope.core.formats.shapes import SHAPES, open_shape
from llamascope.core.model.quant import BLOCK_ENCODINGS
from llamascope.core.model.stages import STAGES
from llamascope.core.model.weights import at_precision, is_f32
from llamascope.kernels.registry import BACKENDS
from support.backends import (
    EVERY_BACKEND,
    FUSED_BACKENDS,
    assert_close,
    loaded,
    reference_logits,
    some_tokens,
)
from support.networks import CONTEXT, NETWORKS, quantised

every_backend = pytest.mark.parametrize("spec", EVERY_BACKEND)
fused_backends = pytest.mark.parametrize("spec", FUSED_BACKENDS)
WEIGHTS = NETWORKS["grouped-untied"]


def check_logits(spec, weights, prompt=21, steps=12):
    """Decode from nothing, then again after a prompt."""
    tokens = some_tokens(weights, prompt + steps)
    expected, exact = reference_logits(weights, tokens), spec.dequantises or is_f32(weights)
    with loaded(spec, weights, CONTEXT) as backend:
        assert_close(expected[:steps], backend.logits(tokens[:steps]), exact)
        backend.truncate(2)
        backend.prefill(tokens[2:prompt])
        assert backend.length == prompt
        assert_close(expected[prompt:], backend.logits(tokens[prompt:]), exact)


def generated(backend, request):
    return np.concatenate([chunk.tokens for chunk in backend.generate(request)]).tolist()


@pytest.mark.parametrize("spec", BACKENDS, ids=lambda spec: spec.id)
def test_no_backend_declines_a_model_of_one_precision_even_where_it_cannot_run(spec):
    models = [*NETWORKS.values(), *(open_shape(name).weights for name in SHAPES)]
    assert not any(spec.unsupported_reason(at_precision(one, "q4_0")) for one in models)


@every_backend
@pytest.mark.parametrize("network", NETWORKS)
def test_logits_match_the_reference(spec, network):
    check_logits(spec, NETWORKS[network])


@fused_backends
@pytest.mark.parametrize("network", ["odd-sizes", "wide-heads-bias", "qk-norm"])
@pytest.mark.parametrize("precision", ["f16", "bf16", "q8_0", "q4_0"])
def test_logits_match_at_lower_precision(spec, network, precision):
    check_logits(spec, at_precision(NETWORKS[network], precision))


@fused_backends
@pytest.mark.parametrize("encoding", BLOCK_ENCODINGS)
def test_logits_match_in_every_block_encoding(spec, encoding):
    check_logits(spec, quantised(WEIGHTS, encoding))


@every_backend
def test_logits_match_when_neighbouring_matrices_differ_in_encoding(spec):
    check_logits(spec, quantised(WEIGHTS, *BLOCK_ENCODINGS, "f16", "f32", "bf16"))


@every_backend
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_the_last_position_of_the_context_is_usable(spec, precision):
    check_logits(spec, at_precision(WEIGHTS, precision), prompt=CONTEXT - 3, steps=3)


@every_backend
@pytest.mark.parametrize("precision", ["f32", "q8_0"])
def test_a_second_run_repeats_the_first_bit_for_bit(spec, precision):
    tokens = some_tokens(WEIGHTS, 40)
    with loaded(spec, at_precision(WEIGHTS, precision), CONTEXT) as backend:
        first = backend.logits(tokens)
        backend.truncate(0)
        assert np.array_equal(first, backend.logits(tokens))


@every_backend
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_the_cache_can_change_hands_at_every_position(spec, precision):
    weights = at_precision(NETWORKS["odd-sizes"], precision)
    tokens = some_tokens(weights, 20)
    expected = reference_logits(weights, tokens)
    with loaded(BACKENDS[0], weights, CONTEXT) as other, loaded(spec, weights, CONTEXT) as backend:
        for first in (other, backend):
            holder, actual = first, []
            holder.truncate(0)
            for token in tokens:
                taker = backend if holder is other else other
                taker.import_state(holder.export_state())
                actual.append(taker.logits([token])[0])
                holder = taker
            assert_close(expected, np.stack(actual), precision == "f32")


@every_backend
@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("kind", [np.float32, np.float16])
def test_a_cache_of_either_type_comes_back_as_it_went_in(spec, precision, kind):
    weights = at_precision(NETWORKS["odd-sizes"], precision)
    normal = np.random.default_rng(0).standard_normal
    state = SequenceState.filled(weights.config, 35, lambda shape: normal(shape).astype("f2").astype(kind))
    with loaded(spec, weights, CONTEXT) as backend:
        backend.import_state(state)
        back = backend.export_state()
        backend.import_state(state.map(np.negative))  # which must not reach what was exported
    assert all(map(np.array_equal, back.arrays(), state.arrays()))


@fused_backends
def test_a_cache_beyond_the_range_of_f16_stays_finite(spec):
    weights = at_precision(WEIGHTS, "f16")
    state = SequenceState.filled(weights.config, 3, lambda shape: np.full(shape, 1e6, "f"))
    with loaded(spec, weights, CONTEXT) as backend:
        for sign in (1, -1):
            backend.import_state(state.map(lambda array, sign=sign: sign * array))
            assert (np.array(backend.export_state().layers) == sign * 65504).all()


@every_backend
@pytest.mark.parametrize(
    ("temperature", "top_p"),
    [(0, 0.9), (1, 0.9), (0.3, 0.5), (0.8, 1), (1, 0), (1, 1e-9), (1e-9, 0.9), (1e-30, 1), (1e30, 0.9)],
)
def test_sampling_picks_what_the_plain_sampler_picks(spec, temperature, top_p):
    draws, top_p = Draws(7).between(0, 40), Sampling(top_p=top_p).f32_top_p
    draws[3], draws[4] = 0, 1 - 2**-24
    with loaded(spec, WEIGHTS, CONTEXT) as backend:
        chunks = list(backend.generate(Request(5, draws, temperature, top_p)))
        tokens = np.concatenate([chunk.tokens for chunk in chunks]).tolist()
        backend.truncate(0)
        logits = backend.logits([5, *tokens[:-1]])
    expected = [sample(row, temperature, top_p, draw) for row, draw in zip(logits, draws, strict=True)]
    assert tokens == [token for token, _ in expected]
    probabilities = np.concatenate([chunk.probabilities for chunk in chunks])
    np.testing.assert_allclose(probabilities, [probability for _, probability in expected], rtol=1e-3)


@every_backend
def test_a_stop_token_is_the_last_one_delivered(spec):
    draws = Draws(3).between(0, 60)
    with loaded(spec, WEIGHTS, CONTEXT) as backend:
        free = generated(backend, Request(5, draws, 1, 0.9))
        backend.truncate(0)
        stopped = generated(backend, Request(5, draws, 1, 0.9, frozenset({free[17], free[30]})))
    assert len(free) == 60
    assert stopped == free[: min(free.index(free[17]), free.index(free[30])) + 1]


@every_backend
def test_an_interrupted_request_resumes_as_if_it_had_not_been(spec):
    draws = Draws(3).between(0, CONTEXT)
    with loaded(spec, WEIGHTS, CONTEXT) as backend:
        whole = generated(backend, Request(5, draws, 1, 0.9))
        backend.truncate(0)
        stream = backend.generate(Request(5, draws, 1, 0.9))
        head = next(stream).tokens.tolist()[:7]
        stream.close()
        backend.truncate(len(head))
        assert backend.length == len(head)
        assert head + generated(backend, Request(head[-1], draws[len(head) :], 1, 0.9)) == whole


@every_backend
def test_weights_that_hold_nan_still_give_tokens_in_the_vocabulary(spec):
    weights = WEIGHTS.map(lambda same: same, lambda vector: vector * np.nan)
    with loaded(spec, weights, CONTEXT) as backend:
        for temperature, top_p in [(0, 1), (1, 1), (1, 0.9)]:
            tokens = generated(backend, Request(5, Draws(3).between(0, 5), temperature, top_p))
            assert len(tokens) == 5
            assert all(0 <= token < weights.config.vocab for token in tokens)


@every_backend
def test_kernel_times_are_named_and_fit_in_the_tokens(spec):
    with loaded(spec, WEIGHTS, CONTEXT) as backend:
        chunks = list(backend.generate(Request(5, np.zeros(50, np.float32))))
        assert backend.measure_read_gb_s(0.01) > 0
    timed = [chunk for chunk in chunks if chunk.kernel_ns]
    parts = {part for chunk in timed for name in chunk.kernel_ns for part in name.split("+")}
    assert {"qkv", "attention", "out", "gate_up", "down", "logits", "sample"} <= parts <= set(STAGES)
    assert all((chunk.elapsed_ns > 0).all() for chunk in chunks)
    assert all(ns >= 0 for chunk in timed for ns in chunk.kernel_ns.values())
    named = sum(sum(chunk.kernel_ns.values()) for chunk in timed)
    assert 0 < named <= 1.05 * sum(chunk.elapsed_ns.sum() for chunk in timed)


@every_backend
def test_a_closed_backend_leaves_no_thread(spec):
    before = set(threading.enumerate())
    with loaded(spec, WEIGHTS, CONTEXT) as backend:
        generated(backend, Request(5, np.zeros(3, np.float32)))
    assert set(threading.enumerate()) <= before
