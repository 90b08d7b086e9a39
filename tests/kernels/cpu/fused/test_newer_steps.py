"""What `cpu` and `threads` promise for experts, recurrent layers and windows, beyond their conformance."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from llamascope.core.backend.options import BackendOptions
from llamascope.core.backend.protocols import Request
from llamascope.core.formats.shapes import random_weights
from llamascope.core.model.config import Attention, Config, DeltaNet, Experts, LayerSpec, Mlp, ShortConv
from llamascope.core.model.tensors import Plain
from llamascope.core.model.weights import at_precision
from llamascope.core.system.progress import quiet
from llamascope.kernels.cpu.fused.backend import load
from support.backends import assert_close, reference_logits, some_tokens
from support.networks import CONTEXT, NEWER_NETWORKS


def loaded(weights, threads=2, context=CONTEXT):
    return contextlib.closing(load(weights, BackendOptions("threads", threads=threads), context, quiet))


def network(*layers):
    return random_weights(Config(64, layers, 100, CONTEXT))


def with_layers(weights, **changes):
    return replace(weights, layers=tuple(replace(layer, **changes) for layer in weights.layers))


def check_after_a_prompt(weights, prompt):
    tokens = some_tokens(weights, prompt + 3)
    with loaded(weights) as backend:
        backend.prefill(tokens[:prompt])
        assert_close(reference_logits(weights, tokens)[prompt:], backend.logits(tokens[prompt:]), exact=True)


@pytest.mark.parametrize("name", NEWER_NETWORKS)
def test_the_thread_count_changes_no_bit_of_the_logits(name):
    weights, results = at_precision(NEWER_NETWORKS[name], "q4_0"), []
    tokens = some_tokens(weights, 290)
    for threads in (1, 5):
        with loaded(weights, threads) as backend:
            backend.prefill(tokens[:280])
            results.append(backend.logits(tokens[280:]))
    assert np.array_equal(*results)


def test_heads_of_several_strips_and_convolutions_of_several_items_match_the_reference():
    experts = Experts(5, 2, 64)
    mixers = DeltaNet(2, 4, 48, 72), ShortConv(300, taps=2), DeltaNet(1, 1, 32, 32)
    check_after_a_prompt(network(*(LayerSpec(mixer, experts) for mixer in mixers)), prompt=97)


@pytest.mark.parametrize("rate", [-1e-6, -30.0])
def test_a_delta_net_that_forgets_nothing_or_everything_matches_the_reference(rate):
    weights = network(*[LayerSpec(DeltaNet(2, 2, 16, 16), Mlp(32))] * 2)
    check_after_a_prompt(with_layers(weights, decay_rate=np.full(2, rate, np.float32)), prompt=95)


def test_experts_that_tie_are_chosen_in_the_order_of_their_numbers():
    weights = with_layers(NEWER_NETWORKS["experts"], router=Plain(np.zeros((9, 96), np.float32)))
    with loaded(weights) as backend:
        (chunk,) = backend.generate(Request(5, np.zeros(1, np.float32)))
    assert chunk.experts.tolist() == [[[0, 1, 2], [0, 1, 2]]]


def test_a_token_reads_only_the_bytes_of_its_own_experts():
    def bytes_per_token(ffn):
        with loaded(network(LayerSpec(Attention(2, 2, 32), ffn))) as backend:
            return backend.bytes_per_token

    router_bytes = 16 * 64 * 4
    assert bytes_per_token(Experts(16, 2, 32)) == bytes_per_token(Mlp(2 * 32)) + router_bytes


def test_a_windows_cache_does_not_grow_with_the_context():
    with loaded(network(LayerSpec(Attention(2, 2, 32, window=128), Mlp(32))), context=20_000) as backend:
        (cache,) = backend._state.sequence.layers.values()
        assert cache.keys.size == cache.values.size == (128 + backend.prefill_chunk) * 2 * 32
