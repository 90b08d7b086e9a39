"""Conformance of the multi-token step, `fork` and the q8_0 KV cache, on every backend that offers them."""

import numpy as np
import pytest

from llamascope.core.backend.options import STEP_ROWS, BackendOptions, Tunables
from llamascope.core.backend.protocols import Request, Rows
from llamascope.core.backend.sampler import Draws, sample
from llamascope.core.backend.state import SequenceState
from llamascope.core.backend.validation import kernel_fault
from llamascope.core.model.quant import BLOCK_ENCODINGS
from llamascope.core.model.stages import STAGES
from llamascope.core.model.weights import at_precision
from llamascope.core.system.progress import quiet
from llamascope.kernels.registry import BACKENDS, REGISTRY
from support.backends import assert_close, available, loaded, reference_logits, some_tokens
from support.networks import CONTEXT, NETWORKS, NEWER_NETWORKS, quantised

EVERY_NETWORK = NETWORKS | NEWER_NETWORKS
DENSE = NETWORKS["grouped-untied"]


def backends(*ids):
    return pytest.mark.parametrize("spec", [available(spec) for spec in BACKENDS if spec.id in ids])


def following(tunable):
    return backends(*(spec.id for spec in BACKENDS if tunable in spec.tunables))


def networks(*names):
    return pytest.mark.parametrize("weights", [pytest.param(EVERY_NETWORK[one], id=one) for one in names])


each_design, fused_backends = backends("numpy", "threads", "cuda"), backends("threads", "cuda")


def batched(spec, weights, sequences, context=CONTEXT, **tunables):
    """Two threads, since a third would wait for a core at each of many small steps."""
    tunables = Tunables(n_parallel=sequences, **tunables)
    return loaded(spec, weights, context, tunables=tunables, threads=2 if spec.threaded else 1)


def step(backend, runs, **more):
    """One step over `runs`, the tokens of each sequence. Gives each one's logits."""
    sequences = np.repeat(list(runs), [len(run) for run in runs.values()]).astype(np.int32)
    tokens = np.concatenate(list(runs.values())).astype(np.int32)
    rows = Rows(tokens, sequences, np.zeros(len(tokens), np.float32), wants_logits=True, **more)
    logits = backend.step(rows).logits
    return {sequence: logits[sequences == sequence] for sequence in runs}


def check_steps(backend, weights, prompt, steps, exact=True):
    """Fork after `prompt` and take `steps`, each of which says how many rows each sequence has in it."""
    backend.truncate(0)
    backend.prefill(prompt)
    backend.fork()
    fed, found = {}, {}
    for number, counts in enumerate(steps):
        runs = {one: some_tokens(weights, count, 100 * number + one + 1) for one, count in counts.items()}
        for sequence, logits in step(backend, runs).items():
            fed.setdefault(sequence, []).extend(runs[sequence])
            found.setdefault(sequence, []).extend(logits)
    assert backend.length == len(prompt) + len(fed.get(0, ()))
    _, past = REGISTRY.reference_pass(weights, SequenceState.filled(weights.config, 0), prompt, 1)
    for sequence, tokens in fed.items():
        expected, _ = REGISTRY.reference_pass(weights, past, tokens, len(tokens))
        assert_close(expected, np.stack(found[sequence]), exact)


UNEVEN_STEPS = [{2: 3, 0: 11, 1: 1}, {1: 2}, {0: 1, 1: 1, 2: 1}]


@following("n_parallel")
@networks("odd-sizes", "delta-net-experts")
def test_every_backend_that_takes_a_batch_keeps_its_sequences_apart(spec, weights):
    with batched(spec, weights, 3) as backend:
        check_steps(backend, weights, some_tokens(weights, 9), UNEVEN_STEPS)


@each_design
@networks(*EVERY_NETWORK)
def test_each_sequence_matches_the_reference_and_a_second_fork_forgets_the_first(spec, weights):
    """The first steps pass position 256, from which attention is split, and the end of the longest window."""
    with batched(spec, weights, 3) as backend:
        check_steps(backend, weights, some_tokens(weights, 250), [*UNEVEN_STEPS, {1: 30, 0: 17}])
        check_steps(backend, weights, some_tokens(weights, 2, 1), UNEVEN_STEPS)


@fused_backends
@pytest.mark.parametrize("encoding", ["f32", "f16", "bf16", *BLOCK_ENCODINGS])
def test_a_step_of_any_size_is_right_in_every_encoding(spec, encoding):
    """Each size is just at or just past the edge of some kernel's tile."""
    weights = quantised(DENSE, encoding)
    with batched(spec, weights, 1) as backend:
        steps = [{0: rows} for rows in (1, 2, 3, 4, 5, 8, 9, 16, 17, 33, STEP_ROWS)]
        check_steps(backend, weights, [1], steps, exact=encoding == "f32")


@fused_backends
@pytest.mark.parametrize(
    ("name", "precision"),
    [("wide-heads-bias", "q4_0"), ("qk-norm", "f16"), ("delta-net-experts", "f32"), ("sandwich", "f32")],
)
def test_the_largest_batch_is_right(spec, name, precision):
    weights, everyone = at_precision(EVERY_NETWORK[name], precision), dict.fromkeys(range(STEP_ROWS), 1)
    with batched(spec, weights, STEP_ROWS, context=16) as backend:
        check_steps(backend, weights, some_tokens(weights, 9), [everyone] * 2, exact=precision == "f32")


@each_design
@networks("odd-sizes", "windows")
def test_a_step_reaches_the_last_position_of_every_sequence(spec, weights):
    with batched(spec, weights, 2) as backend:
        check_steps(backend, weights, some_tokens(weights, CONTEXT - 5), [{0: 5, 1: 4}, {1: 1}])


@each_design
@networks("odd-sizes", "delta-net", "windows", "sandwich", "convolution")
def test_a_rejected_draft_leaves_no_trace_in_steps_in_decoding_or_in_the_state(spec, weights):
    tokens = some_tokens(weights, 60)
    expected = reference_logits(weights, tokens)
    with batched(spec, weights, 1, draft="lookup") as backend, loaded(BACKENDS[0], weights, CONTEXT) as other:
        backend.prefill(tokens[:12])
        for number, (kept, rejected) in enumerate([(1, 15), (3, 1), (4, 0), (2, 5), (1, 1), (9, 7)] * 2):
            start = backend.length
            run = tokens[start : start + kept] + some_tokens(weights, rejected, number + 1)
            found = step(backend, {0: run}, has_draft=True)[0]
            assert_close(expected[start : start + kept], found[:kept], exact=True)
            backend.truncate(end := start + kept)
            assert backend.length == end
            if number % 5 == 3:
                assert_close(expected[end : end + 1], backend.logits(tokens[end : end + 1]), exact=True)
        other.import_state(backend.export_state())
        assert_close(expected[end:], other.logits(tokens[end:]), exact=True)


@following("n_parallel")
@pytest.mark.parametrize(("temperature", "top_p"), [(0, 0.75), (1, 0.75), (0.4, 1)])
def test_each_row_is_sampled_with_its_own_draw(spec, temperature, top_p):
    draws, tokens = Draws(7).between(0, 12), np.int32(some_tokens(DENSE, 12))
    draws[3], draws[4] = 0, 1 - 2**-24
    sequences = np.repeat(np.int32([1, 0]), [5, 7])
    with batched(spec, DENSE, 2) as backend:
        stepped = backend.step(Rows(tokens, sequences, draws, temperature, top_p, wants_logits=True))
        backend.truncate(0)
        backend.fork()
        without_logits = backend.step(Rows(tokens, sequences, draws, temperature, top_p))
    expected = [sample(row, temperature, top_p, at) for row, at in zip(stepped.logits, draws, strict=True)]
    assert stepped.tokens.tolist() == without_logits.tokens.tolist() == [token for token, _ in expected]
    np.testing.assert_allclose(stepped.probabilities, [chance for _, chance in expected], rtol=1e-3)
    timed = stepped.kernel_ns or without_logits.kernel_ns
    assert {part for name in timed for part in name.split("+")} <= set(STAGES)


@each_design
@networks("odd-sizes", "sandwich", "experts", "delta-net")
def test_announcing_the_next_step_changes_nothing_whether_it_comes_or_not(spec, weights):
    """After every third step, other tokens come than those that were sampled."""
    sequences, draws = np.arange(3, dtype=np.int32), list(Draws(4).between(0, 36).reshape(12, 3))

    def story(announces):
        tokens, made = np.int32([5, 6, 7]), []
        with batched(spec, weights, 3) as backend:
            for number, own in enumerate(draws[:-1]):
                if number % 3 == 2:
                    tokens, own = np.int32(some_tokens(weights, 3, number)), own.copy()
                later = draws[number + 1] if announces else None
                stepped = backend.step(Rows(tokens, sequences, own, 1, 0.9, next_draws=later))
                made.append(((tokens := stepped.tokens).tolist(), stepped.probabilities.tolist()))
            return made, backend.length, backend.logits([1, 2]).tolist()

    assert story(True) == story(False)


@each_design
@networks("experts", "delta-net-experts")
def test_a_step_reports_the_experts_that_decoding_chooses(spec, weights):
    with loaded(BACKENDS[0], weights, CONTEXT) as backend:
        chunks = list(backend.generate(Request(5, Draws(3).between(0, 12), 1, 0.75)))
    with batched(spec, weights, 1) as backend:
        stepped = backend.step(Rows.of([5, *(int(chunk.tokens[0]) for chunk in chunks[:-1])]))
    assert np.array_equal(stepped.experts, np.concatenate([chunk.experts for chunk in chunks]))


@fused_backends
@networks("grouped-untied", "sandwich-experts", "convolution")
def test_weights_that_hold_nan_still_give_a_step_tokens_in_the_vocabulary(spec, weights):
    weights = weights.map(lambda same: same, lambda vector: vector * np.nan)
    with batched(spec, weights, 1) as backend:
        stepped = backend.step(Rows.of([5] * 9, Draws(3).between(0, 9), Request(5, np.zeros(0), 1, 0.75)))
    assert ((stepped.tokens >= 0) & (stepped.tokens < weights.config.vocab)).all()


@fused_backends
@networks("experts", "delta-net-experts", "sandwich-experts", "sinks", "convolution")
@pytest.mark.parametrize(
    ("encodings", "tunables"),
    [
        (["f16"], Tunables(n_parallel=9)),
        (["q4_0"], Tunables(draft="lookup", kv_type="q8_0")),
    ],
    ids=["batch", "draft"],
)
def test_validation_of_steps_passes_at_lower_precision(spec, weights, encodings, tunables):
    """Its comparison allows for a near tie between experts, which rounding may decide either way."""
    setup = BackendOptions(spec.id, threads=2, tunables=tunables)
    assert kernel_fault(REGISTRY, setup, quantised(weights, *encodings), quiet) is None


@following("kv_type")
@networks(*NETWORKS, "delta-net", "windows", "sandwich")
def test_a_q8_0_cache_gives_the_logits_of_a_reference_that_rounds_its_cache(spec, weights):
    """By decoding, prefill and steps, on both sides of position 256, and after a change of hands."""
    tokens, steps = some_tokens(weights, 290), "n_parallel" in spec.tunables
    empty = SequenceState.filled(weights.config, 0)
    expected, _ = REGISTRY.reference_pass(weights, empty, tokens, len(tokens), "q8_0")
    with batched(spec, weights, 1 + steps, kv_type="q8_0") as backend:
        assert backend.kv_type == "q8_0"
        assert_close(expected[:5], backend.logits(tokens[:5]), exact=False)
        backend.prefill(tokens[5:275])
        assert_close(expected[275:278], backend.logits(tokens[275:278]), exact=False)
        state = backend.export_state()
        backend.import_state(state.map(np.negative))
        backend.import_state(state)
        if steps:
            backend.fork()
            found = step(backend, {1: tokens[278:], 0: tokens[278:280]})
            assert_close(expected[278:], found[1], exact=False)
            assert_close(expected[278:280], found[0], exact=False)
        assert_close(expected[(at := backend.length) :], backend.logits(tokens[at:]), exact=False)


@following("kv_type")
@networks("odd-sizes", "qk-norm", "sandwich")
def test_a_q8_0_cache_holds_keys_and_values_to_half_a_level(spec, weights):
    """Half a level is 0.5 of 127. The rest allows for the f16 of the scale, and of what is handed over."""
    normal = np.random.default_rng(0).standard_normal
    state = SequenceState.filled(weights.config, 35, lambda shape: normal(shape).astype("f4"))
    with batched(spec, weights, 1, kv_type="q8_0") as backend:
        backend.import_state(state)
        back = backend.export_state()
    for true, held in zip(state.arrays(), back.arrays(), strict=True):
        for first in range(0, true.shape[2], 32):
            block, own = true[..., first : first + 32], held[..., first : first + 32]
            levels = np.abs(own - block) * 127 / np.abs(block).max(axis=2, keepdims=True)
            assert 0.2 < levels.max() <= 0.7
