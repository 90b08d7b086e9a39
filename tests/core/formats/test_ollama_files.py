"""Ollama's converter has its own names for some keys and tensors, and keeps the encoders in the same file."""

import struct

import gguf
import numpy as np
import pytest

from llamascope.core.hub.opening import open_model
from support.backends import assert_close, reference_logits
from support.checkpoints import write_plain_gguf
from support.families import STORY, saved
from support.family_ggufs import MXFP4, as_converted, fuse, in_neighbouring_nibbles, write_converted

ENCODERS = dict.fromkeys(["v.blk.0.attn_q.weight", "mm.0.weight", "a.conv1d.0.weight"], np.ones(4, "f4"))


def converted(name):
    return as_converted(saved(name).config, saved(name).state)


def renamed(named, changes):
    for old, new in changes.items():
        named = {name.replace(old, new): value for name, value in named.items()}
    return named


def assert_gives_the_logits_of(name, path):
    assert_close(saved(name).logits, reference_logits(open_model(str(path)).weights, STORY), exact=True)


@pytest.mark.parametrize(
    ("name", "keys_renamed", "tensors_renamed", "other_keys"),
    [
        (
            "qwen3.5-moe",
            {},
            {"ssm_dt.bias": "ssm_dt"},
            {
                "attention.head_count_kv": [0, 2, 0],
                "attention.recurrent_layers": None,
                "full_attention_interval": None,
                "feed_forward_length": 0,
                "ssm.v_head_reordered": True,
            },
        ),
        ("gemma3", {"freq_base_swa": "local.freq_base", "rope.freq_base": "rope.global.freq_base"}, {}, {}),
        ("gemma4-moe", {}, {"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"}, {}),
        ("lfm2", {}, {"token_embd_norm": "output_norm"}, {"feed_forward_length": 70}),
        (
            "ministral3",
            {"yarn_log_multiplier": "mscale_all_dim", "attention.temperature_scale": "rope.scaling_beta"},
            {},
            {"rope.scaling.mscale": 1.0},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_its_names_give_the_same_logits(tmp_path, name, keys_renamed, tensors_renamed, other_keys):
    architecture, keys, tensors = converted(name)
    keys, tensors = renamed(keys, keys_renamed) | other_keys, renamed(tensors, tensors_renamed) | ENCODERS
    assert_gives_the_logits_of(name, write_converted(tmp_path / "m.gguf", architecture, keys, tensors))


def test_its_first_gpt_oss_with_fused_tensors_and_a_type_of_its_own(tmp_path):
    _, keys, tensors = converted("gpt-oss")
    for layer in range(2):
        for kind in ("weight", "bias"):
            fuse(tensors, f"blk.{layer}.attn_{{}}.{kind}", "qkv", "qkv")
            gate, up = (tensors.pop(f"blk.{layer}.ffn_{part}_exps.{kind}") for part in ("gate", "up"))
            alternating = np.stack([gate, up], axis=2).reshape(5, 64, *gate.shape[2:])
            tensors[f"blk.{layer}.ffn_gate_up_exps.{kind}"] = alternating
    names = {"attn_output": "attn_out", "sinks.weight": "sinks", "post_attention_norm": "ffn_norm"}
    tensors, kinds = renamed(tensors, names), {name: MXFP4 for name in tensors if "exps.weight" in name}
    for name in kinds:
        blocks = gguf.quantize(tensors[name].copy(), MXFP4)
        codes, exponents = in_neighbouring_nibbles(blocks.reshape(-1, 17))
        tensors[name] = np.column_stack([exponents, codes]).reshape(blocks.shape)
    del keys["rope.scaling.type"], keys["rope.scaling.yarn_truncate"]
    values = {f"gptoss.{key}": value for key, value in keys.items()}
    path = write_plain_gguf(tmp_path / "m.gguf", "gptoss", values, tensors, kinds)
    experts_and_type = struct.pack("<QI", 5, MXFP4)  # the end of a tensor's shape, and what follows it
    data = path.read_bytes()
    assert data.count(experts_and_type) == len(kinds)
    path.write_bytes(data.replace(experts_and_type, struct.pack("<QI", 5, 4)))
    assert_gives_the_logits_of("gpt-oss", path)


def gemma3_of(path, layers, changes):
    """The config of a file with as many layers as one of the released sizes."""
    architecture, keys, tensors = converted("gemma3")
    first = {name: array for name, array in tensors.items() if name.startswith("blk.0.")}
    for layer in range(layers):
        tensors |= renamed(first, {"blk.0.": f"blk.{layer}."})
    keys |= {"block_count": layers, "rope.scaling.type": None, "rope.scaling.factor": None}
    return open_model(str(write_converted(path / "m.gguf", architecture, keys | changes, tensors))).config


def test_gemma3_1b_has_no_cap_on_its_logits_whatever_the_header_says(tmp_path):
    config = gemma3_of(tmp_path, 26, {"final_logit_softcapping": 30.0, "rope.local.freq_base": 1e4})
    assert (config.logit_cap, config.layers[5].mixer.rope.factor) == (None, 1)


def test_gemma3_27b_gets_the_rope_scaling_and_the_query_scale_that_its_header_lacks(tmp_path):
    local, full = (layer.mixer for layer in gemma3_of(tmp_path, 62, {"context_length": 131072}).layers[4:6])
    assert (local.rope.factor, full.rope.factor) == (1, 8)
    assert local.scale == full.scale == pytest.approx((60 / 2) ** -0.5)
