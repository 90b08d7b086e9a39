"""The multi-token step of `cuda`, the q8_0 KV cache, and attention on the tensor cores."""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest

from llamascope.core.backend.options import LOOKUP, BackendOptions, Tunables
from llamascope.core.backend.protocols import Detail, Request, Rows
from llamascope.core.backend.sampler import Draws, sample
from llamascope.core.backend.state import SequenceState
from llamascope.core.backend.traces import LAUNCH_GRAPH
from llamascope.core.backend.validation import kernel_fault
from llamascope.core.formats.shapes import open_shape, random_weights
from llamascope.core.model.config import Attention, Config, LayerSpec, Mlp, llama_config
from llamascope.core.model.quant import BLOCK_ENCODINGS
from llamascope.core.model.weights import at_precision
from llamascope.core.system.progress import quiet
from llamascope.kernels.registry import REGISTRY
from support.backends import assert_close, available, loaded, reference_logits, some_tokens
from support.gpus import on_a_small_gpu
from support.networks import CONTEXT, NETWORKS, NEWER_NETWORKS, quantised

pytestmark = pytest.mark.parametrize("spec", [available(REGISTRY.spec("cuda"))])
either_gpu = pytest.mark.parametrize("small", [False, True], ids=["this GPU", "small GPU"])


def logits_of(backend, tokens, sequences):
    rows = Rows(np.int32(tokens), np.int32(sequences), np.zeros(len(tokens), np.float32), wants_logits=True)
    return backend.step(rows).logits


def check_runs(spec, weights, lengths, exact=False):
    """Three sequences take runs of these lengths in one step, and then a token each."""
    prompt, *runs = np.split(some_tokens(weights, 40 + sum(lengths)), 40 + np.cumsum([0, *lengths[:-1]]))
    sequences = np.repeat([2, 0, 1], lengths)
    with loaded(spec, weights, CONTEXT, tunables=Tunables(n_parallel=3)) as backend:
        backend.prefill(prompt[:20].tolist())
        backend.prefill(prompt[20:].tolist())
        backend.fork()
        first = logits_of(backend, np.concatenate(runs), sequences)
        second = logits_of(backend, [7, 7, 7], [2, 0, 1])
    for sequence, run, last in zip((2, 0, 1), runs, second, strict=True):
        expected = reference_logits(weights, [*prompt.tolist(), *run.tolist(), 7])[40:]
        assert_close(expected, np.array([*first[sequences == sequence], last]), exact)


@pytest.mark.parametrize("name", NETWORKS | NEWER_NETWORKS)
def test_runs_of_several_sequences_share_a_step(spec, name):
    check_runs(spec, (NETWORKS | NEWER_NETWORKS)[name], [3, 25, 2], exact=True)


@either_gpu
@pytest.mark.parametrize("lengths", [[1, 5, 2], [3, 25, 2], [30, 1, 33]], ids=sum)
def test_every_type_of_weight_goes_through_the_tensor_cores(spec, small, lengths):
    weights = quantised(NETWORKS["grouped-untied"], *BLOCK_ENCODINGS, "f16", "f32", "bf16")
    check_runs(on_a_small_gpu(spec) if small else spec, weights, lengths)


@pytest.mark.parametrize("precision", ["f32", "q4_0"])
def test_the_code_for_sm_75_is_right(spec, precision, monkeypatch):
    """The driver compiles that PTX for the GPU at hand."""
    from llamascope.kernels.cuda.runtime import compiler, launch

    ptx = functools.cache(
        lambda source, shape: compiler.translate_own(source, 75, shape).ptx.encode() + b"\0"
    )
    monkeypatch.setattr(launch, "compile_cubin", lambda source, _, shape="": ptx(source, shape))
    weights = at_precision(NETWORKS["grouped-untied"], precision)
    check_runs(on_a_small_gpu(spec), weights, [3, 25, 2], exact=precision == "f32")


@either_gpu
@pytest.mark.parametrize(
    ("shape", "tunables"),
    [
        ("8B", Tunables(n_parallel=32)),
        ("8B", Tunables(draft=LOOKUP, kv_type="q8_0")),
        ("35B-A3B", Tunables(n_parallel=8, kv_type="q8_0")),
        ("gpt-oss-20B", Tunables(draft=LOOKUP)),
        ("gemma-E2B", Tunables(n_parallel=5, kv_type="q8_0")),
    ],
)
def test_steps_pass_validation_at_real_sizes(spec, small, shape, tunables):
    registry = replace(REGISTRY, specs=(on_a_small_gpu(spec) if small else spec,))
    weights = at_precision(open_shape(shape).weights, "q4_0")
    assert kernel_fault(registry, BackendOptions(spec.id, tunables=tunables), weights, quiet) is None


@either_gpu
@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
@pytest.mark.parametrize(
    "mixer",
    [Attention(6, 2, 48), Attention(8, 1, 128, window=2300, sinks=True), Attention(2, 1, 256, gated=True)],
    ids=["plain", "long window", "wide and gated"],
)
def test_a_long_cache_is_read_right_by_a_token_a_draft_and_a_batch(spec, small, kv_type, mixer):
    config = Config(64, (LayerSpec(mixer, Mlp(32)),) * 2, 300, 3100)
    weights, normal = at_precision(random_weights(config), "f16"), np.random.default_rng(0).standard_normal
    past = SequenceState.filled(config, 3000, lambda shape: (2 * normal(shape)).astype(np.float16))
    tokens, spec = some_tokens(weights, 9), on_a_small_gpu(spec) if small else spec
    expected, _ = REGISTRY.reference_pass(weights, past, tokens, 9, kv_type)
    with loaded(spec, weights, 3100, tunables=Tunables(n_parallel=2, kv_type=kv_type)) as backend:
        backend.import_state(past)
        backend.fork()
        decoded, drafted = backend.logits(tokens), logits_of(backend, tokens[:8], [1] * 8)
        backend.truncate(3008)
        batched = logits_of(backend, [tokens[8]] * 2, [0, 1])
    for right, found in (expected, decoded), (expected[:8], drafted), (expected[[8, 8]], batched):
        assert np.abs(found - right).max() < 0.01 * np.abs(right).max()


@pytest.mark.parametrize(("temperature", "top_p"), [(0, 1), (1, 0.9), (0.2, 0.95), (1, 1), (8, 0.9)])
def test_each_row_is_sampled_as_the_host_would(spec, temperature, top_p):
    weights, draws = random_weights(llama_config(64, 64, 1, 4, 2, 16, 128256, 256)), Draws(9).between(0, 64)
    rows = Rows(np.int32(some_tokens(weights, 64)), np.arange(64, dtype=np.int32), draws, temperature, top_p)
    with loaded(spec, weights, 8, tunables=Tunables(n_parallel=64)) as backend:
        backend.step(rows)
        stepped = backend.step(replace(rows, wants_logits=True))
    pairs = zip(stepped.logits, draws, strict=True)
    tokens, odds = np.array([sample(logits, temperature, top_p, draw) for logits, draw in pairs]).T
    same = stepped.tokens == tokens
    assert same.mean() >= 0.9  # A draw may fall within an exp's rounding of the line between two tokens.
    checked = same | (top_p < 1)  # In a nucleus those two are next in rank, and so about as likely.
    assert np.allclose(stepped.probabilities[checked], odds[checked], rtol=3e-3)


def test_a_step_routes_and_times_as_decoding_does(spec):
    draws = Draws(3).between(0, 13)
    with loaded(spec, NEWER_NETWORKS["experts"], 64, tunables=Tunables(draft=LOOKUP)) as backend:
        request = Request(5, draws, 0.8, 0.75, detail=Detail.TIMELINES)
        chunks = list(backend.generate(request))
        tokens = np.concatenate([chunk.tokens for chunk in chunks])
        backend.truncate(0)
        stepped = backend.step(Rows.of([5, *tokens[:-1]], draws, request))
    assert np.array_equal(stepped.tokens, tokens)
    assert np.array_equal(stepped.experts, np.concatenate([chunk.experts for chunk in chunks]))
    assert stepped.kernel_ns.keys() == chunks[0].kernel_ns.keys()
    assert min(stepped.kernel_ns.values()) > 0
    assert np.diff(stepped.stamps.times_ns).sum() == sum(stepped.kernel_ns.values())


def test_a_batch_s_steps_are_launched_once_each_and_their_stamps_leave_no_gap(spec):
    sequences, draws = np.arange(2, dtype=np.int32), [*Draws(3).between(0, 8).reshape(4, 2), None]
    steps, tokens = [], np.int32([5, 6])
    with loaded(spec, NETWORKS["grouped-untied"], 8, tunables=Tunables(n_parallel=2)) as backend:
        for own, later in itertools.pairwise(draws):
            steps.append(
                backend.step(Rows(tokens, sequences, own, 1, 0.9, Detail.TIMELINES, next_draws=later))
            )
            tokens = steps[-1].tokens
    assert [one.stamps.calls.get(LAUNCH_GRAPH, [0])[0] for one in steps] == [2, 1, 1, 0]
    for first, second in itertools.pairwise(steps):
        assert second.stamps.times_ns[0, 0, 0] == first.stamps.ends_ns[0]
        assert min(second.kernel_ns.values()) > 0
