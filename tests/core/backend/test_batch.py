"""Each sequence of a batch gives what it gives alone."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from llamascope.core.backend import batch
from llamascope.core.backend.sampler import Draws, Sampling, draws_of_next_seeds
from support.small_models import PROMPT, Bench, fused_backends, run

WARM = Sampling(0.7, 0.9, 5)


def sequences(chunks):
    return np.concatenate([np.column_stack([chunk.tokens, chunk.others]) for chunk in chunks]).T.tolist()


@fused_backends
@pytest.mark.parametrize("name", ["odd-sizes", "delta-net-experts", "sandwich", "convolution"])
def test_each_sequence_is_that_of_its_seed_alone_through_pauses_and_new_prompts(monkeypatch, spec, name):
    monkeypatch.setattr(batch, "CHUNK_NS", 0)
    with Bench(monkeypatch, name) as bench:
        session = bench.begin(bench.load(spec.id, n_parallel=4), WARM, 20)
        for prompt in (PROMPT, PROMPT[:7], [3]):
            session.begin(prompt, WARM, 20, reuse=True)
            chunks = run(session, 5)
            chunks.append(session.advance())
            session.interrupt()
            chunks += run(session)
            alone = [bench.plain(replace(WARM, seed=WARM.seed + one), 20, prompt) for one in range(4)]
            assert sequences(chunks) == alone and alone[0] != alone[1]


@fused_backends
def test_a_batch_that_takes_over_in_mid_text_forks_there(monkeypatch, spec):
    with Bench(monkeypatch, "delta-net") as bench:
        run(session := bench.begin(plain := bench.load("numpy"), WARM, 20), 8)
        session.switch(bench.load(spec.id, n_parallel=3))
        for number, tokens in enumerate(sequences(run(session))):
            run(alone := bench.begin(plain, WARM, 20), 8)
            alone.resample(replace(WARM, seed=WARM.seed + number))
            run(alone)
            assert tokens == alone.tokens[-12:]


def test_only_the_sequence_that_is_shown_ends_a_batch(monkeypatch):
    with Bench(monkeypatch, "odd-sizes") as bench:
        shown, other = (bench.plain(replace(WARM, seed=seed), 20) for seed in (5, 6))
        stops = {shown[12], next(token for token in other if token not in shown)}
        chunks = run(session := bench.begin(bench.load("numpy", n_parallel=2), WARM, 20, stop_tokens=stops))
    end = shown.index(shown[12]) + 1
    assert session.stop_reason == "eos" and sequences(chunks) == [shown[:end], other[:end]]


def test_each_step_announces_the_one_that_follows_and_the_last_announces_none(monkeypatch):
    with Bench(monkeypatch, "odd-sizes") as bench:
        backend, steps = bench.load("numpy", n_parallel=3), []
        step = backend.step
        monkeypatch.setattr(backend._backend, "step", lambda rows: steps.append(rows) or step(rows))
        run(bench.begin(backend, WARM, 6))
    assert len(steps) == 6 and steps[-1].next_draws is None
    assert all(first.next_draws is second.draws for first, second in itertools.pairwise(steps))


def test_a_step_reads_the_weights_once_and_each_sequence_s_cache(monkeypatch):
    with Bench(monkeypatch, "odd-sizes") as bench:
        backend = bench.load("numpy", n_parallel=5)
        (chunk,) = run(bench.begin(backend, WARM, 1))
    layers, kv_heads, head_size = 2, 3, 10
    cache_bytes = layers * 2 * kv_heads * head_size * 4 * len(PROMPT)
    assert chunk.bytes_read == backend.bytes_per_token + 5 * cache_bytes


def test_an_expert_that_several_sequences_choose_is_read_once(monkeypatch):
    """Greedy sequences are all the same. Others choose between 3 and all 9 experts of each of 2 layers."""
    with Bench(monkeypatch, "experts") as bench:
        backend, expert_bytes = bench.load("numpy", n_parallel=8), 3 * 45 * 96 * 4
        same, different = (run(bench.begin(backend, one, 12)) for one in (Sampling(0), WARM))
    assert sum(chunk.expert_bytes for chunk in same) == 12 * 2 * 3 * expert_bytes
    assert 12 * 2 * 6 < sum(chunk.expert_bytes for chunk in different) / expert_bytes <= 12 * 2 * 9


@pytest.mark.parametrize(("seed", "next_seeds"), [(7, [8, 9]), (2**64 - 2, [2**64 - 1, 1])])
def test_the_other_sequences_draw_as_the_next_seeds_do(seed, next_seeds):
    found = np.stack(list(itertools.islice(draws_of_next_seeds(seed, 2), 70)), axis=1)
    assert np.array_equal(found, [Draws(one).between(0, 70) for one in next_seeds])
