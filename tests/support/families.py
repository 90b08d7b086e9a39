"""A small model of every family, in awkward sizes. Each config has the keys of the released ones."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support import in_transformers
from support.checkpoints import write_json
from support.vocabularies import BPE_TOKENS, bpe_json

CONTEXT = 64
STORY = np.random.default_rng(1).integers(20, BPE_TOKENS, 40).tolist()
"""Longer than every window here, and than the context before any RoPE here was stretched."""

SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"

_SIZES = {
    "hidden_size": 60,
    "intermediate_size": 52,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": BPE_TOKENS,
    "max_position_embeddings": CONTEXT,
    "rms_norm_eps": 1e-4,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
_TIED = {"tie_word_embeddings": True}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
_GRANITE = {
    **_TIED,
    "attention_multiplier": 0.2,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "logits_scaling": 6.0,
    "rope_theta": 1500.0,
}
_QWEN35 = {
    "num_hidden_layers": 3,
    "layer_types": [LINEAR, FULL, LINEAR],
    "full_attention_interval": 2,
    "head_dim": 24,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 12,
    "linear_value_head_dim": 10,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [1, 1, 1],
        "mrope_interleaved": True,
    },
}
_GEMMA3 = {
    **_TIED,
    "num_hidden_layers": 6,
    "intermediate_size": 20,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 12,
    "query_pre_attn_scalar": 12,
    "sliding_window": 7,
    "rope_theta": 900.0,
    "rope_local_base_freq": 50.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
_GEMMA4 = {
    **_TIED,
    "num_attention_heads": 4,
    "layer_types": [SLIDING, FULL],
    "head_dim": 12,
    "global_head_dim": 24,
    "sliding_window": 7,
    "final_logit_softcapping": 3.0,
    "num_kv_shared_layers": 0,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 50.0},
        FULL: {"rope_type": "proportional", "rope_theta": 900.0, "partial_rotary_factor": 0.25},
    },
}
_K_IS_V = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
_LFM2 = {
    **_TIED,
    "num_hidden_layers": 3,
    "layer_types": ["conv", FULL, "conv"],
    "conv_L_cache": 3,
    "norm_eps": 1e-4,
    "rope_theta": 700.0,
}
_PHI3 = {"original_max_position_embeddings": CONTEXT, "rope_theta": 300.0}


def _config(model_type, *parts, **more):
    return functools.reduce(dict.__or__, (*parts, more), _SIZES | {"model_type": model_type})


CONFIGS = {
    "qwen3-moe": _config(
        "qwen3_moe",
        head_dim=14,
        num_experts=7,
        num_experts_per_tok=3,
        moe_intermediate_size=21,
        norm_topk_prob=True,
    ),
    "granite": _config("granite", _GRANITE),
    "granite-moe": _config(
        "granitemoe", _GRANITE, intermediate_size=21, num_local_experts=7, num_experts_per_tok=3
    ),
    "qwen3.5": _config("qwen3_5_text", _QWEN35, _TIED),
    "qwen3.5-moe": _config(
        "qwen3_5_moe_text",
        _QWEN35,
        num_experts=5,
        num_experts_per_tok=2,
        moe_intermediate_size=13,
        shared_expert_intermediate_size=19,
    ),
    "gemma3": _config("gemma3_text", _GEMMA3),
    "gemma4": _config("gemma4_unified_text", _GEMMA4, _K_IS_V),
    "gemma4-e": _config(
        "gemma4_text",
        _GEMMA4,
        num_hidden_layers=5,
        intermediate_size=22,
        layer_types=[SLIDING, SLIDING, FULL, SLIDING, FULL],
        num_kv_shared_layers=2,
        use_double_wide_mlp=True,
        hidden_size_per_layer_input=10,
        vocab_size_per_layer_input=BPE_TOKENS,
    ),
    "gemma4-moe": _config(
        "gemma4_text",
        _GEMMA4,
        _K_IS_V,
        hidden_size_per_layer_input=0,
        enable_moe_block=True,
        num_experts=7,
        top_k_experts=3,
        moe_intermediate_size=13,
    ),
    "gpt-oss": _config(
        "gpt_oss",
        hidden_size=64,
        intermediate_size=32,
        head_dim=14,
        num_local_experts=5,
        num_experts_per_tok=2,
        sliding_window=7,
        rope_theta=30.0,
        rope_scaling=_YARN | {"truncate": False, "beta_fast": 2.0, "beta_slow": 0.5},
    ),
    "lfm2": _config(
        "lfm2",
        _LFM2,
        block_ff_dim=70,
        block_auto_adjust_ff_dim=True,
        block_ffn_dim_multiplier=1.0,
        block_multiple_of=10,
    ),
    "lfm2-moe": _config(
        "lfm2_moe", _LFM2, num_dense_layers=1, num_experts=7, num_experts_per_tok=3, moe_intermediate_size=13
    ),
    "ministral3": _config(
        "ministral3",
        head_dim=14,
        rope_parameters=_YARN
        | {"rope_theta": 30.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3},
    ),
    "phi3": _config("phi3", _PHI3, sliding_window=7),
    "phi4-mini": _config(
        "phi3",
        _PHI3,
        _TIED,
        hidden_size=48,
        original_max_position_embeddings=16,
        partial_rotary_factor=0.75,
        rope_scaling={"type": "longrope", "short_factor": [1.0, 1.2, 1.5], "long_factor": [1.5, 3.0, 7.0]},
    ),
    "llama-yarn": _config("llama", rope_theta=30.0, rope_scaling=_YARN | {"attention_factor": 1.3}),
    "qwen3-yarn": _config("qwen3", head_dim=14, rope_theta=30.0, rope_scaling=_YARN),
}

# A GGUF has no keys for what these have.
FOLDER_ONLY = {
    "mistral": _config("mistral", sliding_window=7),
    "ministral": _config("ministral", head_dim=10, sliding_window=7, layer_types=[FULL, SLIDING]),
    "qwen2-window": _config("qwen2", use_sliding_window=True, sliding_window=7, max_window_layers=1),
    "qwen3-moe-mixed": CONFIGS["qwen3-moe"]
    | {"norm_topk_prob": False, "mlp_only_layers": [0], "use_sliding_window": True, "sliding_window": 7},
    "gemma3-scaled": CONFIGS["gemma3"]
    | {"query_pre_attn_scalar": 30, "sliding_window_pattern": 3, "final_logit_softcapping": 3.0},
    "lfm2-moe-scaled": CONFIGS["lfm2-moe"]
    | {"norm_topk_prob": False, "routed_scaling_factor": 1.7, "use_expert_bias": False},
}

_EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def _with_eyes(model_type, text, **vision):
    tied = {"tie_word_embeddings": text["tie_word_embeddings"]}
    return {"model_type": model_type, "text_config": text, "vision_config": _EYES | vision, **tied}


_QWEN_EYES = {
    "depth": 1,
    "num_heads": 2,
    "out_hidden_size": 60,
    "patch_size": 2,
    "num_position_embeddings": 4,
}
MULTIMODAL = {
    "qwen3.5-vision": _with_eyes("qwen3_5", CONFIGS["qwen3.5"], **_QWEN_EYES),
    "qwen3.5-moe-vision": _with_eyes("qwen3_5_moe", CONFIGS["qwen3.5-moe"], **_QWEN_EYES),
    "gemma3-vision": _with_eyes("gemma3", CONFIGS["gemma3"], image_size=32, patch_size=2),
    "gemma4-vision": _with_eyes(
        "gemma4", CONFIGS["gemma4-e"], num_key_value_heads=2, head_dim=8, position_embedding_size=4
    ),
    "lfm2-vision": _with_eyes("lfm2_vl", CONFIGS["lfm2"], patch_size=2) | {"projector_hidden_size": 8},
    "ministral3-vision": _with_eyes(
        "mistral3", CONFIGS["ministral3"], head_dim=8, image_size=8, patch_size=2
    ),
}
EVERY_CONFIG = CONFIGS | FOLDER_ONLY | MULTIMODAL


@dataclass(frozen=True)
class Saved:
    """A random model of one of the configs. Tests share it, so they must not change it."""

    config: dict
    folder: Path  # as transformers saves it: its own config.json, and the released models' tensors
    state: dict  # the tensors as transformers holds them, which it can also save
    logits: np.ndarray  # of `STORY`


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


@functools.cache
def saved(name):
    config, folder = EVERY_CONFIG[name], Path(_scratch().name) / name
    state, logits = in_transformers.save_random_model(config, folder, STORY)
    write_json(folder / "tokenizer.json", bpe_json())
    return Saved(config, folder, state, logits)
