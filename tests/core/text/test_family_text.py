"""The newer families' tokenizers, stop tokens and templates, on small vocabularies set up as theirs are."""

import itertools

import pytest
from gguf.vocab import bytes_to_unicode

from llamascope.core.formats.gguf_text import HeaderText
from llamascope.core.formats.huggingface_text import text_files
from llamascope.core.hub.opening import open_model
from llamascope.core.model.fields import Fields
from llamascope.core.text.chat import Message
from llamascope.core.text.sentence_pieces import RankedTokenizer
from llamascope.core.text.tokenizer import NeedsTokenizer, TextStream
from support import in_transformers
from support.checkpoints import TEMPLATE, gguf_tokenizer, write_folder, write_json
from support.vocabularies import BPE_TOKENS, TEXTS, sentencepiece_processor

CHAT = [Message("system", "S"), Message("user", "U"), Message("assistant", "A"), Message("user", "V")]
OLLAMA = {"add_padding_token": False}


def header_text(architecture, keys, rows=None, template=None):
    values = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    values |= {"general.architecture": architecture, "tokenizer.chat_template": template}
    return HeaderText(Fields("m.gguf", values)).read(rows or len(keys["tokens"]), None)


def with_tokens(keys, *tokens, kind=3):
    more = {"tokens": tokens, "token_type": [kind] * len(tokens), "scores": [0.0] * len(tokens)}
    return keys | {key: [*keys[key], *values] for key, values in more.items() if key in keys}


def stops(text):
    return {text.tokenizer.vocabulary.pieces[token] for token in text.stop_tokens}


def merging_everything(text):
    """A vocabulary in which any stretch of `text` is one token, so that the tokens are the words."""
    spelt = "".join(bytes_to_unicode()[byte] for byte in text.encode())
    spans = sorted({spelt[a:b] for a, b in itertools.combinations(range(len(spelt) + 1), 2)}, key=len)
    merges = [f"{span[:at]} {span[at:]}" for span in spans for at in range(1, len(span))]
    return {"model": "gpt2", "tokens": spans, "merges": merges}


SAMPLE = "myHTTPName's  1234 e\u0301t!\n/"
QWEN35 = "myHTTPName|'s| | |1|2|3|4| e\u0301t|!\n|/"
TEKKEN = "my|HTTPName|'s| | |1|2|3|4| e\u0301t|!\n/"
O200K = "my|HTTPName's| | |123|4| e\u0301t|!\n/"
LLAMA3 = "myHTTPName|'s| | |123|4| e|\u0301t|!\n|/"


@pytest.mark.parametrize(
    ("architecture", "pre", "words"),
    [
        ("qwen35", "qwen35", QWEN35),
        ("qwen35moe", "default", QWEN35),
        ("llama", "tekken", TEKKEN),
        ("mistral3", None, TEKKEN),
        ("phi3", "gpt-4o", O200K),
        ("gptoss", "default", O200K),
        ("phi3", "dbrx", LLAMA3),
        ("lfm2", "default", LLAMA3),
        ("llama", "refact", "myHTTPName|'s|  |1|2|3|4| e|\u0301|t|!|\n|/"),
        ("granitemoe", "refact", "myHTTPName|'s| | 1234| e|\u0301|t|!|\n|/"),
    ],
)
def test_each_family_cuts_a_text_into_its_own_words(architecture, pre, words):
    tokenizer = header_text(architecture, merging_everything(SAMPLE) | {"pre": pre}).tokenizer
    assert "|".join(TextStream(tokenizer).feed(tokenizer.encode_chat(SAMPLE))) == words


def test_a_default_pre_tokenizer_is_not_guessed_for_any_other_model():
    with pytest.raises(NeedsTokenizer, match="'default'"):
        header_text("llama", gguf_tokenizer() | {"pre": "default"})


def gemma_vocabulary():
    """Its pieces, and the merges that make them, in an order that no score gives."""
    model = sentencepiece_processor()
    pieces = ["<pad>", "<eos>", "<bos>", *map(model.id_to_piece, range(3, BPE_TOKENS))]
    pairs = [[piece[:at], piece[at:]] for piece in pieces[:258:-1] for at in range(1, len(piece))]
    return pieces, [pair for pair in pairs if set(pair) <= set(pieces)]


@pytest.fixture(scope="module")
def gemma_folder(tmp_path_factory):
    folder, (pieces, merges) = write_folder(tmp_path_factory.mktemp("gemma")), gemma_vocabulary()
    in_transformers.save_gemma_tokenizer(folder, pieces, merges)
    return folder


@pytest.mark.parametrize("source", ["folder", "gemma4", "llama"], ids=["folder", "llama.cpp", "Ollama"])
def test_gemmas_tokens_are_those_of_transformers(gemma_folder, source):
    pieces, merges = gemma_vocabulary()
    keys = {"model": source, "tokens": pieces, "merges": [*map(" ".join, merges)], "bos_token_id": 2}
    keys |= {"token_type": [3] * 3 + [1] * (BPE_TOKENS - 3), "add_bos_token": False}
    text = open_model(str(gemma_folder)) if source == "folder" else header_text("gemma4", keys)
    assert isinstance(text.tokenizer, RankedTokenizer)
    for sample in [*TEXTS[:7], " a<eos> b"]:
        assert (ids := text.tokenizer.encode(sample)) == in_transformers.encode(gemma_folder, sample)
        assert "".join(TextStream(text.tokenizer).feed(ids)) == sample.replace("<eos>", "")


def test_ollamas_gemma_3_has_no_space_prefix_no_row_for_pictures_and_does_not_stop_on_html():
    keys = with_tokens(gguf_tokenizer("llama"), "<eos>", "<end_of_turn>", "<image_soft_token>")
    keys["token_type"][2], keys["eos_token_id"] = 4, BPE_TOKENS  # </s> is an HTML tag
    text = header_text("gemma3", keys, rows=BPE_TOKENS + 2)
    assert (text.tokenizer.size, stops(text)) == (BPE_TOKENS + 2, {"<eos>", "<end_of_turn>"})
    assert "".join(TextStream(text.tokenizer).feed(text.tokenizer.encode(" a</s>"))) == " a</s>"
    assert not text.tokenizer.vocabulary.pieces[text.tokenizer.encode_chat("a")[0]].startswith("▁")


@pytest.mark.parametrize(
    ("tokens", "stopping"),
    [
        (["<|end|>", "<|return|>", "<|call|>", "<|channel|>"], {"<|return|>", "<|call|>"}),  # gpt-oss
        (["<|end|>", "<|user|>"], {"<|end|>"}),  # Phi
        (["<|turn>", "<turn|>", "<|tool_response>"], {"<turn|>", "<|tool_response>"}),  # Gemma 4
    ],
)
def test_a_reply_stops_at_the_end_of_its_turn_and_no_sooner(tokens, stopping):
    text = header_text("llama", with_tokens(gguf_tokenizer(), *tokens))
    assert stops(text) == {"<|end_of_text|>", "<|eot_id|>", *stopping}


def test_ollamas_list_of_stop_tokens_counts_where_it_is_in_the_vocabulary():
    assert header_text("llama", gguf_tokenizer() | {"eos_token_ids": [77, -1, 9999]}).stop_tokens == {
        1,
        2,
        77,
    }


def test_phi_3s_markers_swallow_the_space_after_them_whatever_the_files_name():
    encode = header_text("phi3", with_tokens(gguf_tokenizer("llama"), "<|user|>")).tokenizer.encode_chat
    assert encode("<|user|>\nOnce") == encode("<|user|>Once")


def chatml(ending):
    turns = "".join(f"<|im_start|>{one.role}\n{one.content}<|im_end|>\n" for one in CHAT)
    return f"{turns}<|im_start|>assistant\n{ending}"


@pytest.mark.parametrize(
    ("architecture", "ending"),
    [
        (
            "gemma3",
            "<start_of_turn>user\nS\n\nU<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n"
            "<start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n",
        ),
        (
            "gemma4",
            "<|turn>system\nS<turn|>\n<|turn>user\nU<turn|>\n<|turn>model\nA<turn|>\n"
            "<|turn>user\nV<turn|>\n<|turn>model\n",
        ),
        (
            "gptoss",
            "message.<|end|><|start|>developer<|message|># Instructions\n\nS\n\n<|end|>"
            "<|start|>user<|message|>U<|end|><|start|>assistant<|channel|>final<|message|>A<|end|>"
            "<|start|>user<|message|>V<|end|><|start|>assistant",
        ),
        ("mistral3", "[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]U[/INST]A</s>[INST]V[/INST]"),
        ("lfm2", chatml("")),
        ("qwen35", chatml("<think>\n")),
    ],
    ids=lambda value: value[:8],
)
def test_an_ollama_file_without_a_template_gets_its_familys(architecture, ending):
    assert header_text(architecture, gguf_tokenizer() | OLLAMA).chat.render(CHAT).endswith(ending)


def test_a_base_model_gets_no_template_and_a_files_own_is_kept():
    assert header_text("gemma4", gguf_tokenizer()).chat is None
    assert header_text("gemma4", gguf_tokenizer() | OLLAMA, template=TEMPLATE).chat.source == TEMPLATE


def test_gemma_4s_template_decides_whether_to_think_as_it_does_in_a_folder():
    template = "{{ enable_thinking is defined }}"
    assert header_text("gemma4", gguf_tokenizer(), template=template).chat.render(CHAT) == "False"


def test_a_multimodal_folder_may_keep_its_template_for_the_processor(tmp_path):
    write_json(write_folder(tmp_path) / "chat_template.json", {"chat_template": TEMPLATE})
    assert open_model(str(tmp_path)).chat.source == TEMPLATE
    assert "chat_template.json" in text_files(["chat_template.json", "tokenizer.json"])
