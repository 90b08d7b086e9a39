"""Whole files that are not models, and models that lack only a tokenizer."""

import struct

import gguf
import numpy as np
import pytest
import safetensors.numpy

from llamascope.core.engine.conversation import Conversation
from llamascope.core.hub.opening import NeedsTokenizer, open_model
from llamascope.core.system.errors import UserError
from support.checkpoints import write_folder, write_gguf, write_json, write_llama2c

SOME = np.ones((4, 32), np.float32)
SIDE_GGUFS = {
    "LoRA adapter": ("llama", {"general.type": "adapter"}, "blk.0.attn_q.weight.lora_a"),
    "projector": ("clip", {}, "v.patch_embd.weight"),
    "importance matrix": ("", {"general.type": "imatrix"}, "blk.0.attn_q.weight.in_sum2"),
    "control vector": ("controlvector", {}, "direction.1"),
    "only a vocabulary": ("llama", {"tokenizer.ggml.tokens": ["a", "b"]}, None),
}


def write_side_gguf(path, architecture, keys, tensor):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    if tensor:
        writer.add_tensor(tensor, SOME)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def refusal(*arguments):
    with pytest.raises(UserError) as caught:
        open_model(*arguments)
    assert "download it again" not in str(caught.value).lower()
    return str(caught.value)


@pytest.mark.parametrize("kind", SIDE_GGUFS)
def test_a_gguf_that_is_no_model_is_named_and_passed_over(tmp_path, kind):
    side = write_side_gguf(tmp_path / "a.gguf", *SIDE_GGUFS[kind])
    assert kind in refusal(str(side))
    assert kind in refusal(str(tmp_path))
    model = write_gguf(tmp_path / "tuned-lora-imatrix.gguf")
    assert open_model(str(tmp_path)).source == str(model)


def test_a_split_model_whose_first_part_has_no_tensors_is_a_model(tmp_path):
    write_gguf(tmp_path / "m.gguf", small_first_shard=True)
    assert len(open_model(str(tmp_path)).config.layers) == 2


def test_a_peft_adapter_is_named_and_passed_over(tmp_path):
    safetensors.numpy.save_file(
        {"q_proj.lora_A.weight": SOME}, weights := tmp_path / "adapter_model.safetensors"
    )
    write_json(config := tmp_path / "adapter_config.json", {"peft_type": "LORA"})
    assert "LoRA adapter" in refusal(str(tmp_path))
    write_folder(tmp_path)
    assert open_model(str(tmp_path)).notes == ()
    assert all("LoRA adapter" in refusal(str(path)) for path in (weights, config))
    (tmp_path / "model.safetensors").unlink()
    assert "LoRA adapter" in refusal(str(tmp_path))


def test_other_bin_files_beside_a_llama2c_model_are_named_and_passed_over(tmp_path):
    model = write_llama2c(tmp_path / "m.bin")
    (tmp_path / "stats.bin").write_bytes(struct.pack("<ii", 224, 19) + b"blk.0.attn_q.weight" + bytes(99))
    (tmp_path / "training_args.bin").write_bytes(b"PK\x03\x04")
    assert open_model(str(tmp_path)).source == str(model)
    assert "importance matrix" in refusal(str(tmp_path / "stats.bin"))
    assert "training run" in refusal(str(tmp_path / "training_args.bin"))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tiktoken.model", "m.gguf"])
def test_a_file_that_is_given_as_a_tokenizer_and_is_none_is_not_called_damaged(tmp_path, name):
    model = write_gguf(write_folder(tmp_path) / "m.gguf")
    (tmp_path / "tiktoken.model").write_text("IQ== 0\nIg== 1\n")
    assert f"{name} is not a tokenizer" in refusal(str(model), tmp_path / name)


def without(path, tokenizer):
    tokenizer.unlink()
    return path


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_gguf(path / "m.gguf", keys={"tokenizer.ggml.pre": "unheard-of"}),
        lambda path: write_gguf(path / "m.gguf", keys={"tokenizer.ggml.model": "no_vocab"}),
        lambda path: without(write_folder(path), path / "tokenizer.json"),
        lambda path: without(write_llama2c(path / "m.bin"), path / "tokenizer.bin"),
    ],
)
def test_only_text_needs_a_tokenizer_and_only_a_prompt_is_told_of_the_option(tmp_path, write):
    model = open_model(reference := str(write(tmp_path)))
    assert model.tokenizer.piece(model.tokenizer.encode("")[-1], None)  # all that a profile asks
    for read in (lambda: model.tokenizer.encode("Hi"), lambda: open_model(reference, reads_text=True)):
        with pytest.raises(NeedsTokenizer, match="tokenizer") as caught:
            read()
        assert "--" not in str(caught.value)
    with pytest.raises(NeedsTokenizer, match="--tokenizer"):
        Conversation(model, "")
