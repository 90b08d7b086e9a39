import gguf
import numpy as np
import pytest

from llamascope.core.hub.opening import NeedsTokenizer, open_model
from llamascope.core.system.errors import UserError
from llamascope.core.text.chat import Message
from support.checkpoints import (
    CONFIG,
    TEMPLATE,
    gguf_tokenizer,
    random_blocks,
    random_state,
    write_gguf,
    write_json,
)
from support.vocabularies import bpe_json

Kind = gguf.GGMLQuantizationType
DOWN = "model.layers.0.mlp.down_proj.weight"
WIDE = CONFIG | {"intermediate_size": 512}


def with_down(path, kind, blocks):
    return open_model(
        str(write_gguf(path / "m.gguf", WIDE, random_state(WIDE) | {DOWN: blocks}, {DOWN: kind}))
    )


@pytest.mark.parametrize(
    ("name", "encoding"),
    [(name, name.lower()) for name in ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL")]
    + [("Q4_K", "q4_1"), ("Q5_K", "q5_1"), ("Q6_K", "q6_0"), ("IQ4_XS", "iq4_nl")],
)
def test_a_quantised_type_stays_quantised_and_keeps_every_value(tmp_path, name, encoding):
    blocks = random_blocks(Kind[name], 64, 512)
    model = with_down(tmp_path, Kind[name], blocks)
    assert (model.weights.layers[0].down.encoding, model.notes) == (encoding, ())
    np.testing.assert_array_equal(model.weights.layers[0].down.floats(), gguf.dequantize(blocks, Kind[name]))


@pytest.mark.parametrize("name", ["Q2_K", "Q3_K", "IQ2_XS", "IQ3_S"])
def test_another_type_runs_as_q8_0_and_says_so(tmp_path, name):
    blocks = random_blocks(Kind[name], 64, 512)
    model, expected = with_down(tmp_path, Kind[name], blocks), gguf.dequantize(blocks, Kind[name])
    down = model.weights.layers[0].down
    assert down.encoding == "q8_0"
    assert np.abs(down.floats() - expected).max() <= np.abs(expected).max() / 200
    assert [name in note and "q8_0" in note for note in model.notes] == [True]


def test_a_type_that_cannot_be_expanded_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match=r"blk\.0\.ffn_down\.weight as I16"):
        with_down(tmp_path, None, np.zeros((64, 512), np.int16))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config": CONFIG | {"model_type": "gpt2"}}, "architecture 'gpt2'"),
        ({"keys": {"llama.expert_count": 8}}, "mixture of experts"),
        ({"keys": {"llama.rope.scaling.type": "longrope"}}, "RoPE scaling 'longrope'"),
        ({"keys": {"llama.rope.dimension_count": 4}}, "part of each head"),
        ({"keys": {"llama.attention.head_count_kv": 3}}, "8 heads cannot share 3"),
        ({"keys": {"llama.attention.key_length": 7}}, "odd size"),
        ({"keys": {"llama.feed_forward_length": 128}}, r"ffn_gate\.weight has the shape \(96, 64\)"),
        ({"keys": {"llama.block_count": 3}}, r"lacks the tensor blk\.2\."),
        ({"keys": {"llama.block_count": 2**31 - 1}}, "from 1 to 1,024"),
        ({"keys": {"tokenizer.ggml.pre": "chameleon"}}, "pre-tokenizer 'chameleon'"),
        ({"keys": {"tokenizer.ggml.model": "rwkv"}}, "tokenizer 'rwkv'"),
        ({"keys": {"tokenizer.ggml.bos_token_id": 400}}, "bos_token_id must be below 400"),
        ({"keys": {"tokenizer.ggml.token_type": [1, 1]}}, "token_type must be a list of 400"),
        ({"config": CONFIG | {"vocab_size": 399}}, "400 tokens and the model has 399"),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        open_model(str(write_gguf(tmp_path / "m.gguf", **changes)), reads_text=True)


def test_a_missing_part_of_a_split_file_is_named(tmp_path):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=8)
    first, second, _ = sorted(tmp_path.glob("*.gguf"))
    assert open_model(str(tmp_path)).name == "m F32"
    second.unlink()
    with pytest.raises(UserError, match=r"m-00002-of-00003\.gguf"):
        open_model(str(first))
    with pytest.raises(UserError, match="one of 3 parts"):
        open_model(str(first.rename(tmp_path / "renamed.gguf")))


def test_names_tell_quantisations_apart(tmp_path):
    def name(file, file_type):
        keys = {"general.file_type": file_type, "general.name": "Tiny Llama"}
        return open_model(str(write_gguf(tmp_path / file, keys=keys))).name

    assert name("tiny-q4_k_m.gguf", 15) == "tiny-q4_k_m"
    assert name("tiny.gguf", 7) == "tiny Q8_0"
    assert name("sha256-" + "ab" * 32, 2) == "Tiny Llama Q4_0"


def test_it_stops_on_eos_and_on_the_end_of_a_turn_and_chats_by_its_template(tmp_path):
    model = open_model(str(write_gguf(tmp_path / "m.gguf", keys={"tokenizer.chat_template": TEMPLATE})))
    assert model.stop_tokens == {1, 2}
    assert model.chat.render([Message("user", "Hi")]) == "<|begin_of_text|>user: Hi<|end_of_text|>\n"


def test_a_file_without_a_tokenizer_asks_for_one(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", tokenizer=gguf_tokenizer() | {"model": "no_vocab"})
    with pytest.raises(NeedsTokenizer):
        open_model(str(path), reads_text=True)
    write_json(tmp_path / "tokenizer.json", bpe_json())
    assert open_model(str(path), tmp_path / "tokenizer.json").tokenizer.encode("<|eot_id|>") == [0, 2]
