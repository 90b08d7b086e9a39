"""Each tokenizer against the library that its format comes from."""

import json
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from llamascope.core.formats.tokenizer_files import read_tokenizer
from llamascope.core.hub.opening import open_model
from llamascope.core.system.errors import UserError
from llamascope.core.text.byte_pairs import BytePairTokenizer
from llamascope.core.text.tokenizer import TextStream
from llamascope.core.text.vocabulary import MAX_CHARACTERS
from support import in_transformers
from support.checkpoints import CONFIG, gguf_tokenizer, write_folder, write_gguf, write_json
from support.data import data_file
from support.vocabularies import TEXTS, bpe_json, sentencepiece_model, sentencepiece_processor

WITH_SPECIALS = [*TEXTS, "ecnO ecnO", "<|eot_id|>a <think> b<|eot_id|><|end_of_text|> <|eot"]
SCRAPS = st.lists(
    st.sampled_from([*" \n\r\t'sStTdl1234,.!é你🦙\x1c\xa0", "  ", "the", "'ll", "<think>"]), max_size=30
)


def text_of(tokenizer, tokens):
    return "".join(TextStream(tokenizer).feed(tokens))


def by_the_library(description):
    loaded = tokenizers.Tokenizer.from_str(json.dumps(description))
    return loaded.compile() if hasattr(loaded, "compile") else loaded  # from version 1.0


def from_folder(path, description):
    write_json(write_folder(path) / "tokenizer.json", description)
    return open_model(str(path)).tokenizer


@pytest.mark.parametrize("family", ["llama-bpe", "smollm", "qwen2"])
def test_byte_level_bpe_gives_the_ids_of_tokenizers_from_a_folder_and_from_a_gguf(tmp_path, family):
    expected = by_the_library(bpe_json(family))
    embedded = open_model(str(write_gguf(tmp_path / "m.gguf", tokenizer=gguf_tokenizer(family)))).tokenizer
    ours = [embedded, from_folder(tmp_path, bpe_json(family))]
    assert all(isinstance(tokenizer, BytePairTokenizer) for tokenizer in ours)

    def check(text):
        ids, bare = expected.encode(text).ids, expected.encode(text, add_special_tokens=False).ids
        for tokenizer in ours:
            assert (tokenizer.encode(text), tokenizer.encode_chat(text)) == (
                ids or [tokenizer.vocabulary.bos],
                bare,
            )
            assert text_of(tokenizer, ids) == expected.decode(ids)

    for text in WITH_SPECIALS:
        check(text)
    seed(0)(settings(max_examples=150, deadline=None, database=None)(given(SCRAPS.map("".join))(check)))()


@pytest.mark.parametrize(
    "change",
    [
        lambda description: description.update(normalizer={"type": "NFC"}),
        lambda description: description.update(normalizer={"type": "Lowercase"}),
        lambda description: description.update(pre_tokenizer=bpe_json("other")["pre_tokenizer"]),
        lambda description: description["added_tokens"][-1].update(lstrip=True),
        lambda description: description["model"].update(
            merges=[" ".join(m) for m in description["model"]["merges"]]
        ),
    ],
)
def test_any_other_tokenizer_json_is_followed_but_never_cuts_the_prompt(tmp_path, change):
    change(description := bpe_json())
    expected = by_the_library(description)
    description["post_processor"]["pair"] = description["post_processor"]["single"]  # no prompt is a pair
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    tokenizer = from_folder(tmp_path, description | {"truncation": truncation})
    for text in WITH_SPECIALS:
        assert tokenizer.encode(text) == (ids := expected.encode(text).ids)
        assert text_of(tokenizer, ids) == expected.decode(ids)


@pytest.mark.parametrize("name", ["tokenizer.bin", "tokenizer.model"])
def test_llama_2s_tokenizer_gives_the_ids_of_sentencepiece(name):
    expected = sentencepiece.SentencePieceProcessor(model_file=str(data_file("tokenizer.model")))
    tokenizer = read_tokenizer(data_file(name), 32000)
    for text in ["", "a <s> b <0x41>", *TEXTS, Path(__file__).read_text("utf-8")]:
        assert tokenizer.encode(text) == [1, *expected.encode(text)]


def test_a_ggufs_sentencepiece_puts_a_space_after_each_special_token(tmp_path):
    tokenizer = open_model(str(write_gguf(tmp_path / "m.gguf", tokenizer=gguf_tokenizer("llama")))).tokenizer
    encode = sentencepiece_processor().encode
    for text in TEXTS:
        assert tokenizer.encode(f"{text}</s>{text}") == [1, *encode(text), 2, *encode(text)]


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("kept", ["tokenizer.model", "tokenizer.json"])
def test_a_llama_2_folder_gives_the_ids_of_transformers(tmp_path, kept, legacy):
    ids = {piece: token for token, piece in enumerate(gguf_tokenizer("llama")["tokens"])}  # the best first
    cuts = ((piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece)))
    merges = [pair for pair in cuts if pair[0] in ids and pair[1] in ids]
    texts = ["Hello 🦙, it's 1234", "<|user|>\nHi</s>\n<|assistant|>\n", "<s>[INST] Hi [/INST]Yes</s>"]
    expected = in_transformers.save_llama_tokenizer(write_folder(tmp_path), ids, merges, legacy, texts)
    if kept == "tokenizer.model":
        (tmp_path / "tokenizer.json").rename(tmp_path / kept).write_bytes(sentencepiece_model())
        write_json(tmp_path / "tokenizer_config.json", {"legacy": legacy})
    tokenizer = open_model(str(tmp_path)).tokenizer
    assert [tokenizer.encode(text) for text in texts] == expected
    assert text_of(tokenizer, tokenizer.encode("Hello 🦙, it's 1234")) == "Hello 🦙, it's 1234"


def test_tokens_added_to_a_sentencepiece_model_are_read_from_the_settings(tmp_path):
    write_folder(tmp_path, CONFIG | {"vocab_size": 402})
    (tmp_path / "tokenizer.json").rename(tmp_path / "tokenizer.model").write_bytes(sentencepiece_model())
    added = {"401": {"content": "<|im_end|>", "special": True}}
    write_json(tmp_path / "tokenizer_config.json", {"added_tokens_decoder": added, "eos_token": "<|im_end|>"})
    model = open_model(str(tmp_path))
    assert (model.tokenizer.encode("<|im_end|>"), model.tokenizer.piece(401, 1)) == ([1, 401], b"")
    assert 401 in model.stop_tokens


@pytest.fixture(params=["llama", "llama-bpe", "smollm"])
def tokenizer(request, tmp_path):
    return open_model(str(write_gguf(tmp_path / "m.gguf", tokenizer=gguf_tokenizer(request.param)))).tokenizer


def test_a_character_split_over_tokens_comes_whole_or_not_at_all(tokenizer):
    text = "a 🦙 你好"
    tokens = tokenizer.encode(text)
    assert len(tokens) > 10
    assert text_of(tokenizer, tokens) == text
    for cut in range(len(tokens)):
        assert text.startswith(text_of(tokenizer, tokens[:cut]))
        assert "\ufffd" not in text_of(tokenizer, tokens[cut:])


def test_no_prompt_is_empty_or_unreadable(tokenizer):
    assert len(tokenizer.encode("")) == 1
    assert text_of(tokenizer, tokenizer.encode("a\udcffb")) == "a?b"
    with pytest.raises(UserError, match="8,000,001 characters"):
        tokenizer.encode("a" * (MAX_CHARACTERS + 1))
