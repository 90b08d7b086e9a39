"""What a newer family's header asks for, and no kernel computes or could trust, is refused by name."""

import numpy as np
import pytest

from llamascope.core.hub.opening import open_model
from llamascope.core.system.errors import UserError
from support.checkpoints import write_folder
from support.families import FULL, SLIDING, saved
from support.family_ggufs import as_converted, write_converted

SHORT = {"type": "longrope", "short_factor": [1.0], "long_factor": [1.0, 2.0, 3.0]}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("qwen3-moe", {"num_experts_per_tok": 8}, "cannot use 8 of 7 experts"),
        ("qwen3-moe", {"num_experts": 2**31 - 1}, "experts in a layer, and there must be from 1 to 4,096"),
        ("qwen3-moe", {"num_experts": 6}, r"gate\.weight has the shape \(7, 60\)"),
        ("qwen3.5", {"linear_num_key_heads": 4}, "6 value heads cannot share 4 key heads"),
        ("qwen3.5", {"linear_conv_kernel_dim": 1}, "1 taps in a convolution"),
        ("qwen3.5", {"layer_types": [FULL]}, "layer_types must be a list of 3"),
        ("qwen3.5", {"rope_parameters": {"partial_rotary_factor": 0.3}}, "cannot turn 7 of a head's 24"),
        ("qwen3.5", {"rope_parameters": {"partial_rotary_factor": 2}}, "cannot turn 48 of a head's 24"),
        ("qwen3.5", {"output_gate_type": "sigmoid"}, "delta net gate 'sigmoid'"),
        ("gemma3", {"sliding_window": 0}, "sliding_window must be a whole number from 1"),
        ("gemma3", {"attn_logit_softcapping": 50}, "caps its attention scores"),
        ("gemma3", {"use_bidirectional_attention": True}, "attends to later tokens"),
        ("gemma3", {"hidden_activation": "gelu"}, "activation 'gelu'"),
        ("gemma4", {"attention_k_eq_v": False, "num_key_value_heads": 2}, r"k_proj\.weight has the shape"),
        ("gemma4", {"per_layer_config": {"1": {"sliding_window": 3}}}, "'sliding_window' layer by layer"),
        ("gemma4-e", {"num_kv_shared_layers": 3}, "layer 2 shares a KV cache, and no earlier layer"),
        ("gemma4-e", {"num_kv_shared_layers": 99}, "layer 0 shares a KV cache"),
        ("gemma4-e", {"layer_types": [SLIDING] * 5}, "layer 4 shares a KV cache"),
        ("gpt-oss", {"rope_theta": 1}, "YaRN needs a RoPE base above 1"),
        ("lfm2", {"conv_bias": True}, "biases in its convolutions"),
        ("phi4-mini", {"rope_scaling": SHORT}, "RoPE has 1 factors for 3 pairs"),
        ("phi3", {"rope_theta": 1e-29, "rope_scaling": {"type": "linear", "factor": 1e-29}}, "overflow"),
    ],
)
def test_in_a_config(tmp_path, name, changes, message):
    folder = write_folder(tmp_path, saved(name).config | changes, saved(name).state)
    with pytest.raises(UserError, match=message):
        open_model(str(folder))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("qwen3-moe", {"expert_used_count": 8}, "cannot use 8 of 7 experts"),
        ("qwen3-moe", {"expert_used_count": 0}, r"qwen3moe\.expert_used_count must be a whole number from 1"),
        ("qwen3-moe", {"expert_group_count": 2}, "groups of experts"),
        ("qwen3-moe", {"attention.causal": False}, "attends to later tokens"),
        ("granite", {"hidden_activation": "gelu_pytorch_tanh"}, "activation 'gelu_pytorch_tanh'"),
        ("granite", {"rope.scaling.finetuned": False}, "layers without RoPE"),
        ("qwen3.5", {"attention.recurrent_layers": [True]}, "recurrent_layers must be a list of 3"),
        ("qwen3.5", {"nextn_predict_layers": 3}, "nextn_predict_layers must be a whole number from 0 to 2"),
        ("qwen3.5", {"ssm.inner_size": 5}, "0 values in a delta net's head"),
        ("gemma4", {"attention.head_count_kv": [2, 0]}, "4 heads cannot share 0 key heads"),
        ("gemma4", {"attention.sliding_window": -1}, "sliding_window must be a whole number"),
        ("gemma4-e", {"attention.shared_kv_layers": 3}, "layer 2 shares a KV cache"),
        ("gemma4-e", {"embedding_length_per_layer_input": 0}, r"has a part, 'blk\.0\.inp_gate"),
        ("lfm2-moe", {"expert_gating_func": 3}, "function number 3"),
        ("llama-yarn", {"rope.scaling.yarn_ext_factor": 0.5}, "extrapolation factor"),
    ],
)
def test_in_a_gguf_header(tmp_path, name, changes, message):
    architecture, keys, tensors = as_converted(saved(name).config, saved(name).state)
    with pytest.raises(UserError, match=message):
        open_model(str(write_converted(tmp_path / "m.gguf", architecture, keys | changes, tensors)))


@pytest.mark.parametrize(
    ("name", "tensor", "values", "message"),
    [
        ("granite-moe", "blk.0.ffn_up_shexp.weight", [1], r"has a part, 'blk\.0\.ffn_up_shexp"),
        ("gemma4", "rope_freqs.weight", None, r"without the tensor rope_freqs"),
        ("gemma4", "rope_freqs.weight", [1, 1], "RoPE has 2 factors for 12 pairs"),
        ("gemma4", "blk.0.attn_v.weight", None, r"lacks the tensor blk\.0\.attn_v"),
        ("phi4-mini", "rope_factors_short.weight", None, "lacks the tensor rope_factors_short"),
        ("phi4-mini", "rope_factors_long.weight", [1, 0, 1], "not a number above 0"),
    ],
)
def test_among_the_tensors_of_a_gguf(tmp_path, name, tensor, values, message):
    architecture, keys, tensors = as_converted(saved(name).config, saved(name).state)
    tensors.pop(tensor, None)
    tensors |= {} if values is None else {tensor: np.float32(values)}
    with pytest.raises(UserError, match=message):
        open_model(str(write_converted(tmp_path / "m.gguf", architecture, keys, tensors)))
