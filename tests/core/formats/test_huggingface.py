import json

import numpy as np
import pytest

from llamascope.core.hub.library import describe
from llamascope.core.hub.opening import NeedsTokenizer, open_model
from llamascope.core.system.errors import UserError
from llamascope.core.text.chat import Message
from support.backends import reference_logits
from support.checkpoints import CONFIG, TEMPLATE, random_state, write_folder, write_json
from support.vocabularies import bpe_json

TIED = CONFIG | {"tie_word_embeddings": True}
SLIDING = {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 16}
EMBEDDING, LM_HEAD = "model.embed_tokens.weight", "lm_head.weight"


def opened(path, config=CONFIG, state=None):
    return open_model(str(write_folder(path, config, random_state(CONFIG) if state is None else state)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "architecture 'gpt2'"),
        ({"model_type": "qwen3_next"}, "architecture 'qwen3_next'"),
        ({"model_type": "qwen3", "head_dim": 8}, r"lacks the tensor .*q_norm"),
        ({"hidden_act": "gelu"}, "activation 'gelu'"),
        (SLIDING | {"layer_types": ["chunked_attention"] * 2}, "layers of the type 'chunked_attention'"),
        ({"model_type": "llava", "text_config": CONFIG}, "architecture 'llava'"),
        ({"model_type": "mistral3", "text_config": {"model_type": "mistral4"}}, "architecture 'mistral4'"),
        ({"is_causal": False}, "attends to later tokens"),
        ({"mlp_bias": True}, "biases in its MLP"),
        ({"quantization_config": {"quant_method": "awq"}}, "'awq'"),
        ({"rope_scaling": {"rope_type": "axial", "factor": 4}}, "RoPE scaling 'axial'"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "lacks short_factor"),
        ({"partial_rotary_factor": 0.5}, "part of each head"),
        ({"rope_theta": float("nan")}, "rope_theta must be a number above 0"),
        ({"hidden_size": "64"}, "hidden_size must be a whole number, not '64'"),
        ({"vocab_size": None}, "lacks vocab_size"),
        ({"vocab_size": 500}, r"has the shape \(400, 64\).*\(500, 64\)"),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(UserError, match=message) as refusal:
        opened(tmp_path, CONFIG | changes)
    assert "download it again" not in str(refusal.value).lower()


def logits(model):
    return reference_logits(model.weights, [5, 9, 200])


@pytest.mark.parametrize(
    "extra",
    ["score.weight", "model.layers.0.mlp.up_proj.bias", "model.layers.0.self_attn.o_proj.bias", "step"],
)
def test_a_tensor_that_the_config_has_no_place_for_is_left_out_with_a_note(tmp_path, extra):
    plain = opened(tmp_path / "plain")
    more = {extra: np.ones(64, np.int64), "model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(4)}
    model = opened(tmp_path / "more", state=random_state(CONFIG) | more)
    np.testing.assert_array_equal(logits(model), logits(plain))
    assert [f"1 of the tensors, such as '{extra}'" in note for note in model.notes] == [True]
    assert describe(model.source).parameters == sum(array.size for array in random_state(CONFIG).values())


def test_a_model_that_was_saved_without_its_head_opens(tmp_path):
    state = random_state(TIED)
    bare = {name.removeprefix("model."): array for name, array in state.items()}
    expected = logits(opened(tmp_path / "whole", TIED, state))
    np.testing.assert_array_equal(logits(opened(tmp_path / "bare", TIED, bare)), expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 2},
        {"use_sliding_window": True, "sliding_window": None, "max_window_layers": 0},
        {"use_sliding_window": True, "sliding_window": 256, "max_window_layers": 0},
        {"rope_scaling": {"type": "dynamic", "factor": 2.0}},
        {"rope_scaling": None, "head_dim": None, "quantization_config": None, "eos_token_id": None},
        {"best_loss": float("nan"), "time_step_limit": [0.0, float("inf")]},
    ],
)
def test_a_setting_that_changes_nothing_is_no_reason_to_refuse(tmp_path, changes):
    state = random_state(config := CONFIG | {"model_type": "qwen2"})
    expected = logits(opened(tmp_path / "plain", config, state))
    np.testing.assert_array_equal(logits(opened(tmp_path / "odd", config | changes, state)), expected)


def test_a_size_that_is_left_out_has_the_default_of_transformers(tmp_path):
    state = random_state(config := CONFIG | {"model_type": "qwen2", "num_hidden_layers": 32})
    del config["num_hidden_layers"], config["max_position_embeddings"]
    sizes = opened(tmp_path, config, state).config
    assert (len(sizes.layers), sizes.context) == (32, 32768)


def test_its_own_tokenizer_may_be_far_smaller_than_the_embedding(tmp_path):
    model = opened(tmp_path, config := CONFIG | {"vocab_size": 1024}, random_state(config))
    assert model.tokenizer.encode("<|eot_id|>") == [0, 2]
    assert "only 400 of the model's 1,024 tokens" in model.notes[0]


def test_an_untied_model_without_a_lm_head_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"lacks the tensor lm_head\.weight"):
        opened(tmp_path, CONFIG, random_state(TIED))


def test_tied_weights_may_be_saved_twice_or_under_either_name(tmp_path):
    state = random_state(TIED)
    matrix = state.pop(EMBEDDING)
    for index, names in enumerate([[LM_HEAD], [EMBEDDING, LM_HEAD]]):
        weights = opened(tmp_path / str(index), TIED, state | dict.fromkeys(names, matrix)).weights
        assert weights.tied
        np.testing.assert_array_equal(weights.lm_head.floats(), matrix)


def test_a_lm_head_that_differs_is_used_even_if_the_config_says_tied(tmp_path):
    np.testing.assert_array_equal(
        opened(tmp_path, TIED).weights.lm_head.floats(), random_state(CONFIG)[LM_HEAD]
    )


def test_it_stops_on_the_tokens_of_both_configs(tmp_path):
    write_json(tmp_path / "generation_config.json", {"eos_token_id": [7, 8.0, 99999]})
    assert opened(tmp_path, CONFIG | {"eos_token_id": [1, 5]}).stop_tokens == {1, 5, 7, 8}


def test_the_template_file_wins_over_the_tokenizer_settings(tmp_path):
    def rendered():
        return open_model(str(tmp_path)).chat.render([Message("user", "Hi")])

    assert opened(tmp_path).chat is None
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": TEMPLATE}]
    settings = {"chat_template": named, "bos_token": "<s>", "eos_token": {"content": "</s>"}}
    write_json(tmp_path / "tokenizer_config.json", settings)
    assert rendered() == "<s>user: Hi</s>\n"
    (tmp_path / "chat_template.jinja").write_bytes("\ufeffé\r\n{{ messages[0].content }}\r\n".encode())
    assert rendered() == "é\nHi"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_opens(tmp_path, encoding):
    expected = opened(tmp_path).config
    text = json.dumps(CONFIG | {"_name_or_path": "café"}, indent=2, ensure_ascii=False)
    (tmp_path / "config.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert open_model(str(tmp_path)).config == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"name": "caf\xe9"}', "not UTF-8"),
        (b'{\n"a": 1,\n}', "not valid JSON.*line"),
        (b"[" * 99999, "not valid"),
    ],
    ids=["cp1252", "comma", "deep"],
)
def test_a_config_that_cannot_be_read_says_why(tmp_path, text, message):
    (write_folder(tmp_path) / "config.json").write_bytes(text)
    with pytest.raises(UserError, match=f"config.json is {message}"):
        open_model(str(tmp_path))


def test_a_pickle_is_never_loaded(tmp_path):
    (write_folder(tmp_path) / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"pytorch_model\.bin is a pickle"):
        open_model(str(tmp_path))


def test_a_missing_shard_is_named_and_an_index_cannot_lead_out_of_the_folder(tmp_path):
    folder = write_folder(tmp_path / "model", shards=2)
    (folder / "model-00002-of-00002.safetensors").rename(tmp_path / "outside.safetensors")
    with pytest.raises(UserError, match=r"no file .*model-00002-of-00002"):
        open_model(str(folder))
    write_json(folder / "model.safetensors.index.json", {"weight_map": {"a": "../outside.safetensors"}})
    with pytest.raises(UserError, match="same folder"):
        open_model(str(folder))


def test_a_folder_without_a_tokenizer_asks_for_one(tmp_path):
    (write_folder(tmp_path) / "tokenizer.json").unlink()
    with pytest.raises(NeedsTokenizer, match=r"tokenizer\.json"):
        open_model(str(tmp_path), reads_text=True)


@pytest.mark.parametrize("family", ["llama-bpe", "other"])
def test_an_added_token_that_the_model_has_no_row_for_is_plain_text(tmp_path, family):
    description = bpe_json(family)
    description["added_tokens"].append(description["added_tokens"][0] | {"id": 400, "content": "<pad>"})
    write_json(write_folder(tmp_path) / "tokenizer.json", description)
    tokenizer = open_model(str(tmp_path)).tokenizer
    assert b"".join(tokenizer.piece(token, 5) for token in tokenizer.encode("<pad>")) == b"<pad>"


def test_a_long_context_gets_a_cache_of_4096_unless_more_is_asked(tmp_path):
    model = opened(tmp_path, CONFIG | {"max_position_embeddings": 131072})
    assert (model.context_for(), model.context_for(10_000)) == (4096, 10_000)
