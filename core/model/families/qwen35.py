"""Dense Qwen3.5, and its successors with the same layers: three gated delta nets to each gated attention."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..config import Config, DeltaNet
from ..fields import Fields
from .family import Family, Tensors, Unsupported, all_but_every, attentions, with_each
from .gguf_keys import gguf_llama
from .hf_config import hf_llama, layers_of_type, require_one_of
from .llama import BLOCK, GGUF_NAMES, GGUF_TENSORS, HF_TENSORS, LAYER
from .sources import Folded, Naming, by_mixer, either, fused, one_plus

_NET = LAYER + "linear_attn."
_HF_QUERIES = fused(HF_TENSORS["wq"], "wq", "wz", turns="by head")
HF_HYBRID = {
    **HF_TENSORS,
    **one_plus(HF_TENSORS, "attention_norm", "ffn_norm", "final_norm", "q_norm", "k_norm"),
    "wq": _HF_QUERIES["wq"],
    "wz": by_mixer(_HF_QUERIES["wz"], _NET + "in_proj_z.weight"),
    "wo": by_mixer(HF_TENSORS["wo"], _NET + "out_proj.weight"),
    "w_in": _NET + "in_proj_qkv.weight",
    "wb": _NET + "in_proj_b.weight",
    "wa": _NET + "in_proj_a.weight",
    "conv": _NET + "conv1d.weight",
    "decay_rate": Folded(_NET + "A_log", lambda logs: -np.exp(logs)),
    "decay_bias": _NET + "dt_bias",
    "head_norm": _NET + "norm.weight",
}

_GGUF_QUERIES = fused(GGUF_NAMES["wq"], "wq", "wz", turns="by head")
_GGUF_NET = either(
    {"w_in": BLOCK + "attn_qkv.weight", "wz": BLOCK + "attn_gate.weight"},
    {"wb": BLOCK + "ssm_beta.weight", "wa": BLOCK + "ssm_alpha.weight"},
    fused(BLOCK + "attn_qkv_gate.weight", "w_in", "wz"),
    fused(BLOCK + "ssm_beta_alpha.weight", "wb", "wa"),
)
GGUF_HYBRID = {
    **GGUF_TENSORS,
    **_GGUF_NET,
    "ffn_norm": BLOCK + "post_attention_norm.weight",
    "wq": _GGUF_QUERIES["wq"],
    "wz": by_mixer(_GGUF_QUERIES["wz"], _GGUF_NET["wz"]),
    "wo": by_mixer(GGUF_NAMES["wo"], BLOCK + "ssm_out.weight"),
    "conv": BLOCK + "ssm_conv1d.weight",
    "decay_rate": BLOCK + "ssm_a",
    "decay_bias": (BLOCK + "ssm_dt.bias", BLOCK + "ssm_dt"),  # The second is Ollama's.
    "head_norm": BLOCK + "ssm_norm.weight",
}


class Qwen35(Family):
    """Its RoPE has sections for the height and width of a picture. For text, that is plain RoPE."""

    name, model_types, hf_wrappers = "Qwen3.5", ("qwen3_5_text",), ("qwen3_5",)
    gguf_architectures, gguf_half_split = ("qwen35",), True
    hf_tensors: Naming = HF_HYBRID
    gguf_tensors: Naming = GGUF_HYBRID
    hf_defaults: Mapping[str, object] = {
        "vocab_size": 248320,
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_hidden_layers": 32,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 32768,
        "partial_rotary_factor": 0.25,
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        if config.get("attention_bias", bool, False):
            raise Unsupported("has biases in its gated attention")
        require_one_of(config, "output_gate_type", "delta net gate", "silu", "swish")
        model = hf_llama(config, partial_rope=True)
        net = DeltaNet(
            config.count("linear_num_key_heads", 16),
            config.count("linear_num_value_heads", 32),
            config.count("linear_key_head_dim", 128),
            config.count("linear_value_head_dim", 128),
            config.count("linear_conv_kernel_dim", 4),
        )
        by_interval = all_but_every(config.count("full_attention_interval", 4), model)
        return _hybrid(model, net, layers_of_type(config, "linear_attention", by_interval))

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        model = gguf_llama(header, vocab, tensors, partial_rope=True)
        value_heads = header.count("ssm.time_step_rank")
        net = DeltaNet(
            header.count("ssm.group_count"),
            value_heads,
            header.count("ssm.state_size"),
            header.count("ssm.inner_size") // value_heads,
            header.count("ssm.conv_kernel"),
            tiled=header.get("ssm.v_head_reordered", bool, True),
        )
        return _hybrid(model.with_attention(qkv_bias=False), net, _recurrent_layers(header, model))


def _recurrent_layers(header: Fields, model: Config) -> list[bool]:
    if (key := "attention.recurrent_layers") in header:
        return list(map(bool, header.each_layer(key, len(model.layers))))
    if any(headless := [mixer.kv_heads == 0 for mixer in attentions(model)]):  # Ollama's way
        return headless
    return all_but_every(header.count("full_attention_interval", 4), model)


def _hybrid(model: Config, net: DeltaNet, recurrent: list[bool]) -> Config:
    pairs = zip(attentions(model), recurrent, strict=True)
    mixers = (net if is_net else replace(mixer, qk_norm=True, gated=True) for mixer, is_net in pairs)
    return with_each(model, mixer=mixers)
