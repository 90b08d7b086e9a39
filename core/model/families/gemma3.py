"""Gemma 3: five sliding windows to each full attention, with a RoPE for each kind; GeGLU; sandwich norms."""

from collections.abc import Mapping
from dataclasses import replace

from ..config import GEGLU, Config
from ..fields import Fields
from ..rope import Rope
from .family import Family, Tensors, Unsupported, all_but_every, attentions, with_all, with_each
from .gguf_keys import gguf_llama, gguf_sliding_layers, gguf_window
from .hf_config import hf_rope, hf_sizes, layers_of_type, require_one_of, require_plain_decoder
from .llama import BLOCK, GGUF_TENSORS, HF_TENSORS, LAYER, with_hf_biases
from .sources import Naming, one_plus

HF_SANDWICH = HF_TENSORS | {
    "attention_post_norm": LAYER + "post_attention_layernorm.weight",
    "ffn_norm": LAYER + "pre_feedforward_layernorm.weight",
    "ffn_post_norm": LAYER + "post_feedforward_layernorm.weight",
}
GGUF_SANDWICH = GGUF_TENSORS | {
    "attention_post_norm": BLOCK + "post_attention_norm.weight",
    "ffn_post_norm": BLOCK + "post_ffw_norm.weight",
}

_GELU = "gelu_pytorch_tanh"

# A GGUF leaves some things unsaid, which llama.cpp and Ollama tell from the number of layers.
_LAYERS_1B, _LAYERS_4B, _LAYERS_12B, _LAYERS_27B = 26, 34, 48, 62


class Gemma3(Family):
    name, model_types, hf_wrappers = "Gemma 3", ("gemma3_text",), ("gemma3",)
    gguf_architectures, gguf_half_split = ("gemma3",), True
    hf_tensors: Naming = HF_SANDWICH | one_plus(HF_SANDWICH, *(one for one in HF_SANDWICH if "norm" in one))
    gguf_tensors: Naming = GGUF_SANDWICH
    hf_defaults: Mapping[str, object] = {
        "vocab_size": 262208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 131072,
        "tie_word_embeddings": True,
        "sliding_window": 4096,
        "rope_theta": 1e6,
    }

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        model, ropes = with_hf_biases(hf_gemma(config), config, tensors), config.section("rope_parameters")
        full = ropes.section("full_attention").overlaid(config.section("rope_scaling").values)
        local_theta = {"rope_theta": config.positive("rope_local_base_freq", 1e4)}
        local = hf_rope(config, ropes.section("sliding_attention").with_defaults(local_theta))
        scale = config.positive("query_pre_attn_scalar", 256.0) ** -0.5
        model = model.with_attention(rope=hf_rope(config, full), scale=scale)
        by_period = all_but_every(config.count("sliding_window_pattern", 6), model)
        slides = layers_of_type(config, "sliding_attention", by_period)
        return with_local_layers(model, slides, config.count("sliding_window", model.context), local)

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        model = gguf_gemma(header := _corrected(header), vocab, tensors)
        if len(model.layers) == _LAYERS_27B:
            model = model.with_attention(scale=(model.dim / header.count("attention.head_count")) ** -0.5)
        if not (window := gguf_window(header)):
            return model
        return with_local_layers(
            model, gguf_sliding_layers(header, model, 6), window, gguf_local_rope(header)
        )


def _corrected(header: Fields) -> Fields:
    """Ollama's files of 4B and up lack their RoPE scaling, and its 1B has a cap that the model has not."""
    layers = header.count("block_count")
    if layers == _LAYERS_1B and "rope.local.freq_base" in header:
        return header.overlaid({"final_logit_softcapping": None})
    if layers in (_LAYERS_4B, _LAYERS_12B, _LAYERS_27B) and header.count("context_length") >= 131072:
        return header.with_defaults({"rope.scaling.factor": 8.0})
    return header


def hf_gemma(config: Fields) -> Config:
    require_one_of(config, "hidden_activation", "activation", _GELU)
    require_plain_decoder(config)
    if config.optional("attn_logit_softcapping"):
        raise Unsupported("caps its attention scores")
    return _gemma(hf_sizes(config), config)


def gguf_gemma(header: Fields, vocab: int, tensors: Tensors) -> Config:
    theta = header.first("rope.freq_base", "rope.global.freq_base")
    defaults = {theta: 1e6, "attention.layer_norm_rms_epsilon": 1e-6, "attention.key_length": 256}
    return _gemma(gguf_llama(header.with_defaults(defaults), vocab, tensors, activation=_GELU), header)


def _gemma(model: Config, settings: Fields) -> Config:
    """What every Gemma has."""
    model = with_each(model, ffn=(replace(layer.ffn, glu=GEGLU) for layer in model.layers))
    return replace(
        with_all(model, post_norms=True).with_attention(qk_norm=True),
        embedding_scale=model.dim**0.5,
        logit_cap=settings.optional("final_logit_softcapping"),
    )


def gguf_local_rope(header: Fields) -> Rope:
    return Rope(header.positive(header.first("rope.freq_base_swa", "rope.local.freq_base"), 1e4))


def with_local_layers(model: Config, slides: list[bool], window: int, rope: Rope) -> Config:
    pairs = zip(attentions(model), slides, strict=True)
    mixers = (replace(mixer, window=window, rope=rope) if local else mixer for mixer, local in pairs)
    return with_each(model, mixer=mixers)
