"""The models of `support.families` as GGUF files, with the keys and tensors of llama.cpp's converter."""

import math

import gguf
import numpy as np

from support.checkpoints import gguf_tokenizer, head_size, in_adjacent_pairs, write_plain_gguf
from support.families import FULL, LINEAR, SLIDING

MXFP4 = gguf.GGMLQuantizationType.MXFP4

_ARCHITECTURES = {
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "gemma4_unified_text": "gemma4",
    "gpt_oss": "gpt-oss",
    "lfm2_moe": "lfm2moe",
    "ministral3": "mistral3",
}

# Settings that are copied as they are.
_KEYS = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "sliding_window": "attention.sliding_window",
    "num_experts": "expert_count",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "top_k_experts": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "num_dense_layers": "leading_dense_block_count",
    "attention_multiplier": "attention.scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "final_logit_softcapping": "final_logit_softcapping",
    "num_kv_shared_layers": "attention.shared_kv_layers",
    "hidden_size_per_layer_input": "embedding_length_per_layer_input",
    "full_attention_interval": "full_attention_interval",
    "linear_conv_kernel_dim": "ssm.conv_kernel",
    "linear_key_head_dim": "ssm.state_size",
    "linear_num_key_heads": "ssm.group_count",
    "linear_num_value_heads": "ssm.time_step_rank",
    "conv_L_cache": "shortconv.l_cache",
    "rope_theta": "rope.freq_base",
    "rope_local_base_freq": "rope.freq_base_swa",
    "rope_type": "rope.scaling.type",
    "factor": "rope.scaling.factor",
    "original_max_position_embeddings": "rope.scaling.original_context_length",
    "truncate": "rope.scaling.yarn_truncate",
    "attention_factor": "rope.scaling.yarn_attn_factor",
    "beta_fast": "rope.scaling.yarn_beta_fast",
    "beta_slow": "rope.scaling.yarn_beta_slow",
    "mscale_all_dim": "rope.scaling.yarn_log_multiplier",
    "llama_4_scaling_beta": "attention.temperature_scale",
}

# A layer's tensors, by the start of their names in transformers. The first match counts.
_NAMES = {
    "input_layernorm": "attn_norm",
    "operator_norm": "attn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.out_proj": "attn_output",
    "self_attn.sinks": "attn_sinks.weight",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in ("q", "k", "v", "qkv")},
    **{f"self_attn.{part}_{norm}": f"attn_{part}_norm" for part in "qk" for norm in ("norm", "layernorm")},
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.out_proj": "ssm_out",
    "linear_attn.": "ssm_",
    "conv.": "shortconv.",
    "ffn_norm": "ffn_norm",
    "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "gate_up_proj": "ffn_up",
    **{f"{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
    **{name: f"ffn_{part}" for name, part in (("w1", "gate"), ("w3", "up"), ("w2", "down"))},
    "shared_expert_gate": "ffn_gate_inp_shexp",
    **{f"shared_expert.{part}_proj": f"ffn_{part}_shexp" for part in ("gate", "up", "down")},
    **{f"experts.{part}_proj_bias": f"ffn_{part}_exps.bias" for part in ("gate_up", "down")},
    **{f"experts.{part}_proj": f"ffn_{part}_exps.weight" for part in ("gate_up", "down")},
    "expert_bias": "exp_probs_b.bias",
    "router.per_expert_scale": "ffn_down_exps.scale",
    **dict.fromkeys(("router.proj", "router", "gate"), "ffn_gate_inp"),
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
    "post_per_layer_input_norm": "post_norm",
    "layer_scalar": "layer_output_scale.weight",
}
_OUTER_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.embedding_norm": "token_embd_norm",
    "lm_head": "output",
    "model.embed_tokens_per_layer": "per_layer_token_embd",
    "model.per_layer_model_projection": "per_layer_model_proj",
    "model.per_layer_projection_norm": "per_layer_proj_norm",
}


def _renamed(name, architecture):
    if not name.startswith("model.layers."):
        return _OUTER_NAMES[name.removesuffix(".weight")] + ".weight"
    _, _, layer, rest = name.split(".", 3)
    for module in ("mlp.", "feed_forward.", "block_sparse_moe."):
        rest = rest.removeprefix(module)
    keeps_its_name = architecture.startswith(("gemma", "qwen35", "gpt-oss"))
    names = {"post_attention_layernorm": "post_attention_norm" if keeps_its_name else "ffn_norm"} | _NAMES
    start = next(start for start in names if rest.startswith(start))
    return f"blk.{layer}.{names[start]}{rest.removeprefix(start)}"


def _change(tensors, ending, function):
    tensors.update({name: function(array) for name, array in tensors.items() if name.endswith(ending)})


def _qwen35(config, keys, tensors):
    key_heads, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    keys["ssm.inner_size"] = values
    keys["attention.recurrent_layers"] = [kind == LINEAR for kind in config["layer_types"]]

    def tiled(array):
        """The value heads, which are the last rows, with those of each key head spread apart."""
        rest, own = array[:-values], array[-values:]
        spread = own.reshape(key_heads, heads // key_heads, -1).swapaxes(0, 1)
        return np.concatenate([rest, spread.reshape(own.shape)])

    _change(tensors, ("attn_qkv.weight", "attn_gate.weight", "conv1d.weight"), tiled)
    _change(tensors, ("beta.weight", "alpha.weight", "ssm_a", "ssm_dt.bias"), tiled)
    _change(tensors, "ssm_out.weight", lambda array: tiled(array.T).T)
    _change(tensors, "ssm_a", lambda array: -np.exp(array))
    norms = tuple(name for name in tensors if name.endswith("norm.weight") and "ssm" not in name)
    _change(tensors, norms, lambda gains: gains + 1)
    if "num_experts" not in config:
        for layer in (number for number, kind in enumerate(config["layer_types"]) if kind == LINEAR):
            fuse(tensors, f"blk.{layer}.attn_{{}}.weight", "qkv_gate", ("qkv", "gate"))
            fuse(tensors, f"blk.{layer}.ssm_{{}}.weight", "beta_alpha", ("beta", "alpha"))


def fuse(tensors, name, whole, parts):
    tensors[name.format(whole)] = np.concatenate([tensors.pop(name.format(part)) for part in parts])


def _gemma4(config, keys, tensors):
    slides, wide = [kind == SLIDING for kind in config["layer_types"]], config["global_head_dim"]
    ropes = config["rope_parameters"]
    keys |= {
        "attention.sliding_window_pattern": slides,
        "attention.key_length": wide,
        "attention.key_length_swa": config["head_dim"],
        "rope.freq_base": ropes[FULL]["rope_theta"],
        "rope.freq_base_swa": ropes[SLIDING]["rope_theta"],
    }
    if config.get("use_double_wide_mlp"):
        keys["feed_forward_length"] = [len(tensors[f"blk.{n}.ffn_up.weight"]) for n in range(len(slides))]
    if full_heads := config.get("num_global_key_value_heads"):
        keys["attention.head_count_kv"] = [config["num_key_value_heads"] if s else full_heads for s in slides]
    turning = np.arange(wide // 2) < wide * ropes[FULL]["partial_rotary_factor"] // 2
    tensors["rope_freqs.weight"] = np.where(turning, 1, 1e30).astype(np.float32)


def _lfm2(config, keys, tensors):
    heads = config["num_key_value_heads"]
    keys["attention.head_count_kv"] = [heads * (kind == FULL) for kind in config["layer_types"]]
    keys["feed_forward_length"] = len(tensors["blk.0.ffn_up.weight"])
    if "num_experts" in config:
        keys["expert_gating_func"] = 2


def _long_rope(config, keys, tensors):
    original = config["original_max_position_embeddings"]
    stretch = config["max_position_embeddings"] / original
    keys["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(stretch) / math.log(original))
    for kind in ("long", "short"):
        tensors[f"rope_factors_{kind}.weight"] = np.float32(config["rope_scaling"][f"{kind}_factor"])


def _split_experts(tensors, by_row):
    for name in [name for name in tensors if "gate_up_exps" in name]:
        both = tensors.pop(name)
        halves = (both[:, ::2], both[:, 1::2]) if by_row else np.split(both, 2, axis=1)
        tensors |= {
            name.replace("gate_up", part): one for part, one in zip(("gate", "up"), halves, strict=True)
        }


def as_converted(config, state):
    """The architecture, its keys without their prefix, and the f32 tensors."""
    architecture = _ARCHITECTURES.get(config["model_type"], config["model_type"])
    settings = config | config.get("rope_parameters", {}) | config.get("rope_scaling", {})
    keys = {key: settings[name] for name, key in _KEYS.items() if settings.get(name, "default") != "default"}
    if share := settings.get("partial_rotary_factor"):
        keys["rope.dimension_count"] = int(share * head_size(config))
    if architecture in ("llama", "granite", "granitemoe", "mistral3"):
        state = in_adjacent_pairs(config, state)
    tensors = {_renamed(name, architecture): array for name, array in state.items()}
    if config["tie_word_embeddings"]:
        del tensors["output.weight"]
    _change(tensors, ("conv1d.weight", "conv.weight"), np.squeeze)
    if architecture == "gpt-oss":
        _change(tensors, "_exps.weight", lambda array: array.swapaxes(1, 2))
    if architecture != "gemma4":
        _split_experts(tensors, by_row=architecture == "gpt-oss")
    if architecture == "gemma3":
        _change(tensors, "norm.weight", lambda gains: gains + 1)
    if "long_factor" in settings:
        _long_rope(config, keys, tensors)
    for start, adapt in {"qwen35": _qwen35, "gemma4": _gemma4, "lfm2": _lfm2}.items():
        if architecture.startswith(start):
            adapt(config, keys, tensors)
    return architecture, keys, tensors


def write_converted(path, architecture, keys, tensors, kinds=None):
    """A key of None is left out. `kinds` has the type of each tensor that is to be quantised."""
    values = {f"{architecture}.{key}": value for key, value in keys.items() if value is not None}
    values |= {f"tokenizer.ggml.{key}": value for key, value in gguf_tokenizer().items()}
    tensors = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    tensors |= {name: gguf.quantize(tensors[name], kind) for name, kind in (kinds or {}).items()}
    return write_plain_gguf(path, architecture, values, tensors, kinds or {})


def experts_in_mxfp4(tensors):
    return {name: MXFP4 for name in tensors if name.endswith("_exps.weight")}


def in_neighbouring_nibbles(blocks):
    """GGUF's MXFP4 blocks (..., 17), as OpenAI's checkpoints have them: the codes and the exponents."""
    codes = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], axis=-1)
    return codes[..., ::2] | codes[..., 1::2] << 4, blocks[..., 0].copy()


def as_released_in_mxfp4(state):
    """gpt-oss's safetensors."""
    state = dict(state)
    for name in [name for name in state if name.endswith("_proj")]:
        blocks = gguf.quantize(np.ascontiguousarray(state.pop(name).swapaxes(1, 2)), MXFP4)
        pair = in_neighbouring_nibbles(blocks.reshape(*blocks.shape[:2], -1, 17))
        state[f"{name}_blocks"], state[f"{name}_scales"] = pair
    return state
