"""Conformance for experts, recurrent layers, windows and the rest of the newer families' parts."""

from dataclasses import replace

import numpy as np
import pytest

from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.protocols import Request
from llamascope.core.backend.sampler import Draws
from llamascope.core.backend.state import SequenceState
from llamascope.core.backend.validation import kernel_fault
from llamascope.core.model.ops import ops
from llamascope.core.model.stages import STAGES, main_stage
from llamascope.core.model.tensors import Plain
from llamascope.core.model.weights import at_precision
from llamascope.core.system.progress import quiet
from llamascope.kernels.registry import BACKENDS, REGISTRY
from support.backends import EVERY_BACKEND, assert_close, loaded, reference_logits, some_tokens
from support.networks import CONTEXT, NEWER_NETWORKS, quantised


def backends(*ids):
    return pytest.mark.parametrize("spec", [one for one in EVERY_BACKEND if one.id in ids])


every_backend = backends(*(spec.id for spec in BACKENDS if spec.id != "cuda-persistent"))
each_design = backends("numpy", "threads", "cuda")
fused_backends = backends("threads", "cuda")
every_network = pytest.mark.parametrize("weights", NEWER_NETWORKS.values(), ids=NEWER_NETWORKS)
overwriting_networks = pytest.mark.parametrize(
    "weights",
    [pytest.param(NEWER_NETWORKS[name], id=name) for name in ("delta-net", "sandwich", "convolution")],
)


def generated(backend, request):
    return np.concatenate([chunk.tokens for chunk in backend.generate(request)]).tolist()


@every_backend
@every_network
def test_logits_match_the_reference_from_the_start_and_after_a_prompt(spec, weights):
    tokens = some_tokens(weights, 45)
    expected = reference_logits(weights, tokens)
    with loaded(spec, weights, CONTEXT) as backend:
        assert_close(expected[:14], backend.logits(tokens[:14]), exact=True)
        backend.truncate(2)
        backend.prefill(tokens[2:41])
        assert_close(expected[41:], backend.logits(tokens[41:]), exact=True)


@fused_backends
@every_network
def test_a_long_prompt_in_uneven_pieces_reaches_the_end_of_the_context(spec, weights):
    context = 900
    tokens = some_tokens(weights, context)
    expected = reference_logits(weights, tokens)
    with loaded(spec, weights, context) as backend:
        for stop in (7, 70, 71, 300, 897):
            backend.prefill(tokens[backend.length : stop])
        assert_close(expected[897:], backend.logits(tokens[897:]), exact=True)


@fused_backends
@every_network
@pytest.mark.parametrize(
    "encodings", [("f16",), ("q4_0",), ("q8_0", "mxfp4", "q4_1", "bf16", "q6_0")], ids="+".join
)
def test_validation_passes_at_lower_precision(spec, weights, encodings):
    """Its comparison allows for a near tie between experts, which rounding may decide either way."""
    setup = BackendOptions(spec.id, threads=2)
    assert kernel_fault(REGISTRY, setup, quantised(weights, *encodings), quiet) is None


@fused_backends
@pytest.mark.parametrize("precision", ["f16", "q4_0"])
@pytest.mark.parametrize(
    ("network", "weight"),
    [("delta-net-experts", "experts_down"), ("convolution", "router"), ("delta-net", "wa")],
)
def test_validation_catches_a_kernel_that_reads_the_wrong_rows(spec, precision, network, weight):
    def shifted(tensor):
        return Plain(np.roll(tensor.floats(), 1, axis=0)).converted(tensor.encoding)

    def load(weights, *rest):
        layers = [
            layer
            if getattr(layer, weight) is None
            else replace(layer, **{weight: shifted(getattr(layer, weight))})
            for layer in weights.layers
        ]
        return spec.load(replace(weights, layers=tuple(layers)), *rest)

    registry = replace(REGISTRY, specs=(replace(spec, load=load),))
    weights = at_precision(NEWER_NETWORKS[network], precision)
    assert "are off by" in kernel_fault(registry, BackendOptions(spec.id, threads=2), weights, quiet)


@every_backend
@every_network
def test_the_state_can_change_hands_at_every_position(spec, weights):
    tokens = some_tokens(weights, 14)
    expected = reference_logits(weights, tokens)
    with loaded(BACKENDS[0], weights, CONTEXT) as other, loaded(spec, weights, CONTEXT) as backend:
        for holder in (other, backend):
            actual = []
            holder.truncate(0)
            for token in tokens:
                taker = backend if holder is other else other
                taker.import_state(holder.export_state())
                actual.append(taker.logits([token])[0])
                holder = taker
            assert_close(expected, np.stack(actual), exact=True)


@each_design
@every_network
@pytest.mark.parametrize("length", [3, 301])
def test_a_state_comes_back_as_it_went_in(spec, weights, length):
    normal = np.random.default_rng(0).standard_normal
    state = SequenceState.filled(
        weights.config, length, lambda shape: normal(shape).astype("f2").astype("f4")
    )
    with loaded(spec, at_precision(weights, "f16"), CONTEXT) as backend:
        backend.import_state(state)
        back = backend.export_state()
        backend.import_state(state.map(np.negative))  # which must not reach what was exported
    assert back.length == length
    assert all(np.array_equal(*pair) for pair in zip(back.arrays(), state.arrays(), strict=True))


@each_design
@overwriting_networks
def test_a_pause_after_any_token_changes_no_bit_of_what_follows(spec, weights):
    weights, draws = at_precision(weights, "q8_0"), Draws(3).between(0, 24)
    prompt = some_tokens(weights, 12)
    with loaded(spec, weights, CONTEXT) as backend:
        backend.prefill(prompt)
        whole = list(backend.generate(Request(5, draws, 1, 0.9)))
        backend.truncate(len(prompt))
        tokens, probabilities = [5], []
        while len(probabilities) < len(draws):
            stream = backend.generate(Request(tokens[-1], draws[len(probabilities) :], 1, 0.9))
            chunk = next(stream)
            stream.close()
            tokens.append(int(chunk.tokens[0]))
            probabilities.append(chunk.probabilities[0])
            backend.truncate(len(prompt) + len(probabilities))
    assert tokens[1:] == np.concatenate([chunk.tokens for chunk in whole]).tolist()
    assert probabilities == np.concatenate([chunk.probabilities for chunk in whole]).tolist()


@each_design
@overwriting_networks
def test_the_state_after_a_stop_token_is_that_of_the_tokens_before_it(spec, weights):
    draws = Draws(3).between(0, 30)
    with loaded(spec, weights, CONTEXT) as backend:
        free = generated(backend, Request(5, draws, 1, 0.9))
        backend.truncate(0)
        fed = [5, *generated(backend, Request(5, draws, 1, 0.9, frozenset({free[15]})))[:-1]]
        assert backend.length == len(fed) <= 16
        assert_close(reference_logits(weights, [*fed, 7])[-1:], backend.logits([7]), exact=True)


@every_backend
@every_network
def test_each_stage_of_the_model_is_timed(spec, weights):
    with loaded(spec, weights, CONTEXT) as backend:
        chunks = list(backend.generate(Request(5, np.zeros(20, np.float32))))
    names = {name for chunk in chunks for name in chunk.kernel_ns}
    assert {op.stage for op in ops(weights.config)} - {"norm"} <= set(map(main_stage, names))
    assert {part for name in names for part in name.split("+")} <= set(STAGES)


@fused_backends
@pytest.mark.parametrize("network", ["experts", "delta-net-experts", "convolution"])
def test_the_experts_reported_are_those_that_the_reference_chooses(spec, network):
    weights, reported = NEWER_NETWORKS[network], []
    for one in (BACKENDS[0], spec):
        with loaded(one, weights, CONTEXT) as backend:
            chunks = backend.generate(Request(5, Draws(3).between(0, 12), 1, 0.9))
            reported.append(np.concatenate([chunk.experts for chunk in chunks]))
    assert reported[0].shape == (12, 2, 3) and len(np.unique(reported[0])) > 3
    assert np.array_equal(*reported)


@fused_backends
@every_network
def test_weights_that_hold_nan_still_choose_experts_and_tokens_that_exist(spec, weights):
    with loaded(spec, weights.map(lambda same: same, lambda vector: vector * np.nan), CONTEXT) as backend:
        backend.prefill(some_tokens(weights, 9))
        chunks = list(backend.generate(Request(5, Draws(3).between(0, 3), 1, 0.9)))
    assert all(0 <= token < weights.config.vocab for chunk in chunks for token in chunk.tokens)
    for experts in weights.config.expert_layers.values():
        assert all(0 <= chunk.experts.min() <= chunk.experts.max() < experts.count for chunk in chunks)
