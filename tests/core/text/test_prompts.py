"""A prompt's ids are llama.cpp's for a GGUF, and transformers' for a folder."""

import pytest

from llamascope.core.engine.conversation import Conversation
from llamascope.core.hub.opening import open_model
from support.checkpoints import CONFIG, gguf_tokenizer, write_folder, write_gguf, write_json
from support.vocabularies import bpe_json, sentencepiece_model, sentencepiece_processor

BOS, EOS, EOT, LAST = 0, 1, 2, 399
A = bpe_json()["model"]["vocab"]["a"]
SAID = "{{ messages[0].content }}"


def ids(path, prompt, chat=False, tokenizer=None):
    return Conversation(open_model(str(path), tokenizer), prompt, chat).prompt_tokens


def header(tmp_path, template=SAID, **changes):
    keys = {"tokenizer.chat_template": template}
    return write_gguf(tmp_path / "m.gguf", keys=keys, tokenizer=gguf_tokenizer("qwen2") | changes)


def ending_in(text):
    """The keys of a vocabulary whose last token is `text`, typed NORMAL."""
    keys = gguf_tokenizer("qwen2")
    return {"tokens": [*keys["tokens"][:-1], text], "token_type": [*keys["token_type"][:-1], 1]}


@pytest.mark.parametrize("given", [None, "tokenizer.json"])
@pytest.mark.parametrize(
    ("add_bos", "template", "expected"),
    [
        (True, SAID, [EOT, A]),
        (True, "{{ bos_token }}" + SAID, [EOT, A]),
        (False, "{{ bos_token }}" + SAID + "{{ eos_token }}", [EOT, A, EOS]),
        (False, SAID, [A]),
    ],
)
def test_the_header_decides_the_bos_whichever_tokenizer_is_used(tmp_path, given, add_bos, template, expected):
    path = header(tmp_path, template, add_bos_token=add_bos, bos_token_id=EOT)
    write_json(tmp_path / "tokenizer.json", bpe_json("llama-bpe"))  # which would start with BOS
    given = given and tmp_path / given
    assert ids(path, "a", True, given) == expected
    assert ids(path, "a", False, given) == [EOT] * add_bos + [A]


def test_the_headers_special_tokens_count_with_another_tokenizer(tmp_path):
    write_json(given := tmp_path / "tokenizer.json", bpe_json("other") | {"added_tokens": []})
    path = header(tmp_path, pre="unheard-of")
    assert ids(path, "<|eot_id|><think>", tokenizer=given) == [EOT, LAST]
    assert open_model(str(path), given).stop_tokens == {EOS, EOT}


@pytest.mark.parametrize("text", ["<|im_end|>", "<end_of_turn>", "<｜end▁of▁sentence｜>"])
def test_an_end_of_turn_that_is_typed_normal_is_one_token_and_stops(tmp_path, text):
    model = open_model(str(header(tmp_path, **ending_in(text))))
    assert (model.tokenizer.encode(f"a{text}"), model.tokenizer.piece(LAST, A)) == ([A, LAST], b"")
    assert LAST in model.stop_tokens


def test_qwens_closing_s_tag_is_ordinary_text(tmp_path):
    model = open_model(str(header(tmp_path, **ending_in("</s>"))))
    assert LAST not in {*model.tokenizer.encode("</s>"), *model.stop_tokens}
    assert model.tokenizer.piece(LAST, A) == b"</s>"


def test_an_eos_that_is_asked_for_closes_a_raw_prompt_with_a_note(tmp_path):
    path = header(tmp_path, add_eos_token=True)
    assert (ids(path, "a"), ids(path, "a", chat=True)) == ([A, EOS], [A])
    assert "EOS after a prompt" in open_model(str(path)).notes[0]


def test_a_template_that_is_only_named_chatml_is_chatml(tmp_path):
    expected = ids(
        path := header(tmp_path, "chatml"), "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n"
    )
    assert ids(path, "a", chat=True) == expected


def test_a_template_can_name_every_special_token_of_a_folder(tmp_path):
    settings = {
        "pad_token": {"content": "<|eot_id|>"},
        "think_token": "<think>",
        "extra_special_tokens": {"turn": "<|end_of_text|>"},
        "chat_template": "{{ pad_token + think_token + turn }}{% if bos_token is defined %}a{% endif %}",
    }
    write_json(write_folder(tmp_path) / "tokenizer_config.json", settings)
    assert ids(tmp_path, "", chat=True) == [EOT, LAST, EOS]


@pytest.mark.parametrize("family", ["qwen2", "other"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("added_tokens.json", {"<tool>": 400}),
        ("tokenizer_config.json", {"added_tokens_decoder": {"400": {"content": "<tool>"}}}),
        ("tokenizer_config.json", {"additional_special_tokens": ["<tool>"]}),
        ("special_tokens_map.json", {"pad_token": "<tool>"}),
    ],
)
def test_a_token_that_only_another_file_lists_is_one_token(tmp_path, family, name, content):
    write_json(write_folder(tmp_path, CONFIG | {"vocab_size": 402}) / name, content)
    write_json(tmp_path / "tokenizer.json", bpe_json(family))
    assert ids(tmp_path, "a<tool>") == [A, 400]


@pytest.fixture
def sentencepiece_folder(tmp_path):
    (write_folder(tmp_path, CONFIG | {"vocab_size": 402}) / "tokenizer.json").unlink()
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model())
    return tmp_path


def test_added_tokens_json_extends_a_sentencepiece_model(sentencepiece_folder):
    folder = sentencepiece_folder
    write_json(folder / "added_tokens.json", {"<|im_end|>": 400, "<|im_start|>": 401})
    write_json(
        folder / "tokenizer_config.json", {"eos_token": "<|im_end|>", "chat_template": "{{ bos_token }}"}
    )
    assert (ids(folder, "<|im_start|><|im_end|>"), ids(folder, "", chat=True)) == ([1, 401, 400], [1])
    assert 400 in open_model(str(folder)).stop_tokens


def test_an_added_token_may_swallow_the_space_around_it(sentencepiece_folder):
    added = {"400": {"content": "<|end|>", "lstrip": True, "rstrip": True}}
    settings = {"added_tokens_decoder": added, "legacy": True}
    write_json(sentencepiece_folder / "tokenizer_config.json", settings)
    word = sentencepiece_processor().encode("time")
    assert ids(sentencepiece_folder, "time <|end|>\ntime") == [1, *word, 400, *word]


def test_vocab_json_and_merges_txt_stand_for_a_tokenizer_json(tmp_path):
    write_json(write_folder(tmp_path) / "tokenizer.json", description := bpe_json("qwen2"))
    expected = ids(tmp_path, text := "It's 1234567 o'clock,  time\n")
    (tmp_path / "tokenizer.json").unlink()
    write_json(tmp_path / "vocab.json", description["model"]["vocab"])
    merges = ["#version: 0.2", *map(" ".join, description["model"]["merges"]), ""]
    (tmp_path / "merges.txt").write_bytes("\r\n".join(merges).encode())
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "Qwen2Tokenizer"})
    assert ids(tmp_path, text) == expected


@pytest.mark.parametrize("name", ["LlamaTokenizer", "LlamaTokenizerFast", " llamatokenizer "])
def test_llamas_tokenizer_class_puts_no_second_space_before_a_text(sentencepiece_folder, name):
    write_json(sentencepiece_folder / "tokenizer_config.json", {"tokenizer_class": name})
    assert ids(sentencepiece_folder, " time") == [1, *sentencepiece_processor().encode("time")]
