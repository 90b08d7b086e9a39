import json
import shutil
import struct

import pytest

from llamascope.core.hub.opening import NeedsTokenizer, open_model
from llamascope.core.system.errors import UserError
from llamascope.core.text.tokenizer import TextStream
from support.backends import reference_logits
from support.checkpoints import CONFIG, write_llama2c
from support.data import data_file
from support.vocabularies import sentencepiece_model


def test_stories260k_gives_the_ids_and_text_of_llama2c():
    model = open_model(str(data_file("stories260K.bin")))
    assert (model.name, model.stop_tokens) == ("stories260K", {1})
    for story in json.loads(data_file("stories260K.expected.json").read_bytes()):
        prompt, tokens = story["prompt_tokens"], story["tokens"]
        assert model.tokenizer.encode(story["prompt"]) == prompt
        assert "".join(TextStream(model.tokenizer).feed(prompt + tokens)) == story["text"]
        if story["temperature"] == 0:
            logits = reference_logits(model.weights, prompt + tokens)
            assert logits.argmax(axis=1)[len(prompt) - 1 : -1].tolist() == tokens


def test_a_model_without_a_fitting_tokenizer_asks_for_one(tmp_path):
    path = shutil.copy(data_file("stories260K.bin"), tmp_path)
    with pytest.raises(NeedsTokenizer, match="a tokenizer of 512 tokens"):
        open_model(path, reads_text=True)
    shutil.copy(data_file("tokenizer.bin"), tmp_path)
    with pytest.raises(NeedsTokenizer, match=r"tokenizer\.bin has 32,000 tokens and the model has 512"):
        open_model(path, reads_text=True)
    assert open_model(path, data_file("tok512.bin")).tokenizer.size == 512


def test_a_small_tokenizer_is_refused_for_a_large_model_but_padding_rows_are_not(tmp_path):
    large = write_llama2c(tmp_path / "large.bin", CONFIG | {"vocab_size": 32000})
    with pytest.raises(UserError, match="512 tokens and the model has 32,000"):
        open_model(str(large), data_file("tok512.bin"))
    padded = open_model(str(write_llama2c(tmp_path / "padded.bin", CONFIG | {"vocab_size": 448})))
    assert (padded.tokenizer.size, padded.tokenizer.piece(447, 5)) == (400, b"")


def test_a_sentencepiece_model_beside_it_is_found_past_a_broken_tokenizer(tmp_path):
    path = write_llama2c(tmp_path / "m.bin")
    expected = open_model(str(path)).tokenizer.encode("Once upon a time")
    (tmp_path / "tokenizer.bin").write_bytes((tmp_path / "tokenizer.bin").read_bytes()[:-2])
    (tmp_path / "tok400.model").write_bytes(sentencepiece_model())
    assert open_model(str(path)).tokenizer.encode("Once upon a time") == expected


@pytest.mark.parametrize(("hidden", "down", "notes"), [(1376, "q8_0", 0), (172, "f32", 1)])
def test_v2_stays_int8_wherever_its_groups_allow(tmp_path, hidden, down, notes):
    model = open_model(
        str(write_llama2c(tmp_path / "m.bin", CONFIG | {"intermediate_size": hidden}, version=2))
    )
    layer = model.weights.layers[0]
    assert (model.name, layer.up.encoding, layer.down.encoding, len(model.notes)) == (
        "m q8_0",
        "q8_0",
        down,
        notes,
    )


def test_an_unknown_version_is_named(tmp_path):
    path = write_llama2c(tmp_path / "m.bin", version=1)
    path.write_bytes(b"24ka" + struct.pack("<i", 3) + path.read_bytes()[8:])
    with pytest.raises(UserError, match="version 3"):
        open_model(str(path))


def test_a_width_that_begins_like_a_pickle_opens(tmp_path):
    config = CONFIG | {"hidden_size": 0x0280, "num_hidden_layers": 1}
    assert open_model(str(write_llama2c(tmp_path / "m.bin", config))).config.dim == 640
