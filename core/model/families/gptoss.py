"""gpt-oss: attention with sinks and YaRN, a window on every other layer, and biased experts in MXFP4."""

from collections.abc import Mapping
from dataclasses import replace

from ..config import Config, Experts, Glu
from ..fields import Fields
from .family import Family, Tensors, all_but_every, with_all, with_windows
from .gguf_keys import gguf_experts, gguf_llama, gguf_sliding_layers
from .hf_config import hf_llama, hf_window, layers_of_type
from .llama import BLOCK, GGUF_NAMES, GGUF_TENSORS, HF_TENSORS, LAYER, MLP, with_hf_biases
from .sources import ColumnsFirst, Naming, Source, either, fused

_LIMIT, _ALPHA = 7.0, 1.702


def _hf_experts(name: str) -> Source:
    """In MXFP4, as released, or else in floats."""
    return LAYER + f"mlp.experts.{name}_blocks", ColumnsFirst(LAYER + f"mlp.experts.{name}")


def _gate_and_up(matrices: Source, biases: Source) -> Naming:
    return {
        **fused(matrices, "experts_gate", "experts_up", turns="by row"),
        **fused(biases, "experts_gate_bias", "experts_up_bias", turns="by row"),
    }


_HF: Naming = {
    **HF_TENSORS,
    **_gate_and_up(_hf_experts("gate_up_proj"), LAYER + "mlp.experts.gate_up_proj_bias"),
    "experts_down": _hf_experts("down_proj"),
    "experts_down_bias": LAYER + "mlp.experts.down_proj_bias",
    "router": LAYER + "mlp.router.weight",
    "router_bias": LAYER + "mlp.router.bias",
    "sinks": LAYER + "self_attn.sinks",
}
_IN_LLAMA_CPP: Naming = {
    **GGUF_TENSORS,
    **{role: GGUF_NAMES[role] for role in ("experts_gate", "experts_up")},
    **{f"experts_{part}_bias": BLOCK + f"ffn_{part}_exps.bias" for part in MLP},
    "ffn_norm": BLOCK + "post_attention_norm.weight",
    "router_bias": BLOCK + "ffn_gate_inp.bias",
    "sinks": BLOCK + "attn_sinks.weight",
}
_IN_OLLAMA: Naming = {
    **_gate_and_up(BLOCK + "ffn_gate_up_exps.weight", BLOCK + "ffn_gate_up_exps.bias"),
    "wo": BLOCK + "attn_out.weight",
    "out_bias": BLOCK + "attn_out.bias",
    "ffn_norm": BLOCK + "ffn_norm.weight",
    "sinks": BLOCK + "attn_sinks",
}


class GptOss(Family):
    name, model_types = "gpt-oss", ("gpt_oss",)
    gguf_architectures, gguf_half_split = ("gpt-oss", "gptoss"), True
    hf_tensors, gguf_tensors = _HF, either(_IN_LLAMA_CPP, _IN_OLLAMA)
    hf_defaults: Mapping[str, object] = {
        "vocab_size": 201088,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_hidden_layers": 36,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "sliding_window": 128,
        "attention_bias": True,
        "rope_theta": 150000,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 32,
            "truncate": False,
            "original_max_position_embeddings": 4096,
        },
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        model = with_hf_biases(hf_llama(config), config, tensors).with_attention(sinks=True)
        experts = Experts(
            config.count(config.first("num_local_experts", "num_experts"), 128),
            config.count("num_experts_per_tok", 4),
            config.count("intermediate_size"),
            Glu(clamp=(config.positive("swiglu_limit", _LIMIT), config.positive("swiglu_alpha", _ALPHA))),
            biases=True,
        )
        slides = layers_of_type(config, "sliding_attention", all_but_every(2, model))
        return with_windows(with_all(model, ffn=experts), hf_window(config), slides)

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        header = header.with_defaults({"rope.scaling.type": "yarn", "rope.scaling.yarn_truncate": False})
        model = gguf_llama(header, vocab, tensors).with_attention(qkv_bias=True, out_bias=True, sinks=True)
        experts = replace(gguf_experts(header, tensors), glu=Glu(clamp=(_LIMIT, _ALPHA)), biases=True)
        window, slides = header.count("attention.sliding_window"), gguf_sliding_layers(header, model, 2)
        return with_windows(with_all(model, ffn=experts), window, slides)
