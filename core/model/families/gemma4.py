"""Gemma 4: Gemma 3's layers with wider heads for full attention, and a learned scale on each layer.

E2B and E4B add per-layer embeddings, and their last layers share earlier KV caches. The MoE has experts
beside each MLP.
"""

from collections.abc import Mapping
from dataclasses import replace

from ..config import GEGLU, Attention, Config, Experts, LayerSpec, Mlp
from ..fields import Fields, brief
from .family import Family, Tensors, Unsupported, all_but_every, attentions, with_all, with_each
from .gemma3 import (
    GGUF_SANDWICH,
    HF_SANDWICH,
    Gemma3,
    gguf_gemma,
    gguf_local_rope,
    hf_gemma,
    with_local_layers,
)
from .gguf_keys import ROPE_DIVISORS, gguf_experts, gguf_sliding_layers
from .hf_config import hf_rope, layers_of_type
from .llama import BLOCK, GGUF_NAMES, LAYER
from .qwen3moe import hf_experts
from .sources import Folded, Naming, Source


def _router_norm(source: Source) -> Source:
    """The router norms its input with no gains, and then multiplies it by these and by 1 / sqrt(dim)."""
    return Folded(source, lambda scales: scales * scales.size**-0.5)


def _values(values: Source, keys: Source) -> Source:
    """In the larger models, full attention takes its values from the keys' projection (K = V)."""

    def source(spec: LayerSpec) -> Source:
        return values if isinstance(spec.mixer, Attention) and spec.mixer.window else keys

    return source


_HF: Naming = {
    **HF_SANDWICH,
    **hf_experts(LAYER + "experts."),
    "multiplier": LAYER + "layer_scalar",
    "router": LAYER + "router.proj.weight",
    "router_norm": _router_norm(LAYER + "router.scale"),
    "expert_scales": LAYER + "router.per_expert_scale",
    "experts_norm": LAYER + "pre_feedforward_layernorm_2.weight",
    "dense_post_norm": LAYER + "post_feedforward_layernorm_1.weight",
    "experts_post_norm": LAYER + "post_feedforward_layernorm_2.weight",
    "layer_embedding": "model.embed_tokens_per_layer.weight",
    "layer_projection": "model.per_layer_model_projection.weight",
    "layer_input_norm": "model.per_layer_projection_norm.weight",
    "layer_gate": LAYER + "per_layer_input_gate.weight",
    "layer_out": LAYER + "per_layer_projection.weight",
    "layer_post_norm": LAYER + "post_per_layer_input_norm.weight",
}
_GGUF: Naming = {
    **GGUF_SANDWICH,
    "wv": _values(GGUF_SANDWICH["wv"], (GGUF_SANDWICH["wv"], GGUF_NAMES["wk"])),
    "multiplier": BLOCK + "layer_output_scale.weight",
    "router_norm": _router_norm(BLOCK + "ffn_gate_inp.scale"),
    "expert_scales": (BLOCK + "ffn_down_exps.scale", BLOCK + "ffn_gate_inp.per_expert_scale"),  # or Ollama's
    "experts_norm": BLOCK + "pre_ffw_norm_2.weight",
    "dense_post_norm": BLOCK + "post_ffw_norm_1.weight",
    "experts_post_norm": BLOCK + "post_ffw_norm_2.weight",
    "layer_embedding": "per_layer_token_embd.weight",
    "layer_projection": "per_layer_model_proj.weight",
    "layer_input_norm": "per_layer_proj_norm.weight",
    "layer_gate": BLOCK + "inp_gate.weight",
    "layer_out": BLOCK + "proj.weight",
    "layer_post_norm": BLOCK + "post_norm.weight",
}


class Gemma4(Family):
    name, model_types, hf_wrappers = "Gemma 4", ("gemma4_text",), ("gemma4",)
    gguf_architectures, gguf_half_split = ("gemma4",), True
    hf_tensors, gguf_tensors = _HF, _GGUF
    hf_defaults: Mapping[str, object] = {
        **Gemma3.hf_defaults,
        "vocab_size": 262144,
        "num_hidden_layers": 30,
        "sliding_window": 512,
        "hidden_size_per_layer_input": 256,
        "rope_parameters": {
            "sliding_attention": {"rope_theta": 1e4},
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
        },
    }

    def hf_naming(self, config: Fields) -> Naming:
        if config.get("attention_k_eq_v", bool, False):
            return {**_HF, "wv": _values(_HF["wv"], _HF["wk"])}
        return _HF

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        if config.get("attention_bias", bool, False):
            raise Unsupported("has biases in Gemma 4's attention")
        model = with_all(hf_gemma(config), scaled=True)
        layers, shared = len(model.layers), config.whole("num_kv_shared_layers", 0)
        slides = [*layers_of_type(config, "sliding_attention", all_but_every(6, model))[:-1], False]
        model = with_each(
            model, mixer=map(_hf_attention, attentions(model), _hf_layers(config, slides), slides)
        )
        if config.get("use_double_wide_mlp", bool, False):
            width = config.count("intermediate_size")
            ffns = (Mlp(width if n < layers - shared else 2 * width, GEGLU) for n in range(layers))
            model = with_each(model, ffn=ffns)
        if config.get("enable_moe_block", bool, False):
            width = config.count(config.first("moe_intermediate_size", "expert_intermediate_size"))
            experts = Experts(config.count("num_experts"), config.count("top_k_experts"), width)
            model = _with_experts(model, experts)
        return _gemma4(model, shared, config.whole("hidden_size_per_layer_input", 0))

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        if ROPE_DIVISORS not in tensors:
            raise Unsupported(f"is a Gemma 4 without the tensor {ROPE_DIVISORS}")
        model = gguf_gemma(header, vocab, tensors)
        model = with_all(model, scaled="blk.0.layer_output_scale.weight" in tensors)
        slides, window = gguf_sliding_layers(header, model, 6), header.count("attention.sliding_window")
        model = with_local_layers(model, slides, window, gguf_local_rope(header))
        model = with_each(model, mixer=(_gguf_attention(mixer, header) for mixer in attentions(model)))
        if header.whole("expert_count", 0):
            model = _with_experts(model, gguf_experts(header, tensors))
        shared = header.whole("attention.shared_kv_layers", 0)
        return _gemma4(model, shared, header.whole("embedding_length_per_layer_input", 0))


def _hf_layers(config: Fields, slides: list[bool]) -> list[Fields]:
    """Each layer's config. transformers 5 lists what differs; the released configs have keys for it."""
    if "per_layer_config" not in config:
        full = {"head_dim": config.count("global_head_dim", 512)}
        if config.get("attention_k_eq_v", bool, False) and "num_global_key_value_heads" in config:
            full["num_key_value_heads"] = config.count("num_global_key_value_heads")
        return [config if local else config.overlaid(full) for local in slides]
    listed = config.section("per_layer_config")
    changes = {key.lstrip("0") or "0": listed.section(key).values for key in listed.values}
    if other := {key for one in changes.values() for key in one} - {"head_dim", "num_key_value_heads"}:
        raise Unsupported(f"sets {brief(min(other))} layer by layer")
    return [config.overlaid(changes.get(str(number), {})) for number in range(len(slides))]


def _hf_attention(mixer: Attention, layer: Fields, local: bool) -> Attention:
    rope = layer.section("rope_parameters").section("sliding_attention" if local else "full_attention")
    return replace(
        mixer,
        kv_heads=layer.count("num_key_value_heads"),
        head_size=layer.count("head_dim"),
        rope=hf_rope(layer, rope),
        window=layer.count("sliding_window") if local else None,
    )


def _gguf_attention(mixer: Attention, header: Fields) -> Attention:
    if not mixer.window:
        return replace(mixer, kv_heads=header.whole("attention.global_head_count_kv", 0) or mixer.kv_heads)
    size = header.count("attention.key_length_swa", 256)
    if header.count("rope.dimension_count_swa", size) != size:
        raise Unsupported("turns only part of each head by RoPE")
    return replace(mixer, head_size=size)


def _with_experts(model: Config, experts: Experts) -> Config:
    ffns = (replace(experts, glu=GEGLU, expert_scales=True, dense=layer.ffn) for layer in model.layers)
    return with_each(model, ffn=ffns)


def _gemma4(model: Config, shared_layers: int, layer_input_size: int) -> Config:
    first_shared = len(model.layers) - shared_layers
    mixers = (
        replace(mixer, v_norm=True, scale=1.0, shares_kv=number >= first_shared)
        for number, mixer in enumerate(attentions(model))
    )
    return replace(with_each(model, mixer=mixers), layer_input_size=layer_input_size)
