import math

import pytest

from llamascope.core.bench.quality import bundled_text
from support import smollm2, stories
from support.data import data_file, oracle

TEXT = "Once upon a time, there was a café.\nIt had a big red door.\n" * 3


def test_perplexity_agrees_with_transformers(cli):
    torch, (folder, peer, words) = oracle("torch"), smollm2.in_transformers()
    tokens = torch.tensor([words(bundled_text()).input_ids[:100]])
    with torch.no_grad():
        expected = math.exp(peer(tokens, labels=tokens).loss)
    (row,) = cli.json("quality", folder, "--precision", "f32", "-n", 100, "--json")
    assert row["n_tokens"] == 99
    assert row["perplexity"] == pytest.approx(expected, rel=1e-3)
    assert row["reference_perplexity"] == pytest.approx(expected, rel=1e-3)


def test_fewer_bits_stray_further_from_the_reference(cli):
    full, eight, four = cli.json(
        "quality", stories.checkpoint(), "--precision=f32,q8_0,q4_0", "-n", 700, "--json"
    )
    assert full["kl"] < 1e-6 < eight["kl"] < four["kl"]
    assert full["top1_agreement"] == 1 > four["top1_agreement"]
    assert full["model_size"] == 4 * 260_032 > 3 * eight["model_size"] > 5 * four["model_size"]
    assert full["n_tokens"] == 699  # two windows, each opened by BOS


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_a_text_scores_the_same_however_it_was_saved(cli, tmp_path, encoding, newline):
    def perplexity(name, **how):
        (tmp_path / name).write_text(TEXT, **how)
        return cli.json("quality", stories.checkpoint(), "--text", tmp_path / name, "--json")[0]["perplexity"]

    assert perplexity("saved.txt", encoding=encoding, newline=newline) == perplexity(
        "clean.txt", encoding="utf-8"
    )


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "too short"), (b"\x89PNG\0\0\xff", "UTF-8"), (None, "Could not read")]
)
def test_a_text_that_cannot_be_scored_is_refused(cli, tmp_path, data, cause):
    if data is not None:
        (tmp_path / "text").write_bytes(data)
    assert cause in cli.refusal("quality", stories.checkpoint(), "--text", tmp_path / "text")


def test_another_model_is_no_reference(cli):
    assert "different tokens" in cli.refusal("quality", stories.checkpoint(), "--reference", "shape:15M")


def test_results_are_stored_and_shown_again(cli):
    printed = cli.output("quality", data_file("stories260K.bin"), "--backend", "numpy", "-n", 16)
    (run,) = cli.json("runs", "list", "--json")
    assert run["kind"] == "quality" and printed in cli.output("runs", "show", run["id"])
