"""Llama 1 to 3, and all that share their layers, such as SmolLM2 and TinyLlama."""

from collections.abc import Collection, Mapping

from ..config import Config, llama_config
from ..fields import Fields, brief
from ..rope import Rope
from .family import Family, Unsupported

MAX_LAYERS = 1024

HF_TENSORS = {
    "embedding": "model.embed_tokens.weight",
    "final_norm": "model.norm.weight",
    "lm_head": "lm_head.weight",
    "attention_norm": "model.layers.{}.input_layernorm.weight",
    "ffn_norm": "model.layers.{}.post_attention_layernorm.weight",
    "out_bias": "model.layers.{}.self_attn.o_proj.bias",
    **{f"w{part}": f"model.layers.{{}}.self_attn.{part}_proj.weight" for part in "qkvo"},
    **{f"{part}_bias": f"model.layers.{{}}.self_attn.{part}_proj.bias" for part in "qkv"},
    **{f"{part}_norm": f"model.layers.{{}}.self_attn.{part}_norm.weight" for part in "qk"},
    **{part: f"model.layers.{{}}.mlp.{part}_proj.weight" for part in ("gate", "up", "down")},
}
GGUF_TENSORS = {
    "embedding": "token_embd.weight",
    "final_norm": "output_norm.weight",
    "lm_head": "output.weight",
    "attention_norm": "blk.{}.attn_norm.weight",
    "wo": "blk.{}.attn_output.weight",
    "out_bias": "blk.{}.attn_output.bias",
    "ffn_norm": "blk.{}.ffn_norm.weight",
    **{f"w{part}": f"blk.{{}}.attn_{part}.weight" for part in "qkv"},
    **{f"{part}_bias": f"blk.{{}}.attn_{part}.bias" for part in "qkv"},
    **{f"{part}_norm": f"blk.{{}}.attn_{part}_norm.weight" for part in "qk"},
    **{part: f"blk.{{}}.ffn_{part}.weight" for part in ("gate", "up", "down")},
}


class Llama(Family):
    name, model_type, gguf_architecture = "Llama", "llama", "llama"
    hf_tensors, gguf_tensors = HF_TENSORS, GGUF_TENSORS
    gguf_half_split = False  # The converter reorders Llama's queries and keys into adjacent pairs.
    hf_defaults: Mapping[str, object] = {
        "hidden_size": 4096,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "vocab_size": 32000,
        "intermediate_size": 11008,
    }

    def from_hf(self, config: Fields, tensors: Collection[str]) -> Config:
        if config.get("mlp_bias", bool, False):
            raise Unsupported("has biases in its MLP")
        return self.with_hf_biases(hf_llama(config), config, tensors)

    def with_hf_biases(self, model: Config, config: Fields, tensors: Collection[str]) -> Config:
        """As in transformers, a bias that the config does not call for is not used."""
        wanted = config.get("attention_bias", bool, False)
        qkv, out = (wanted and self.hf_tensors[role].format(0) in tensors for role in ("q_bias", "out_bias"))
        return model.with_attention(qkv_bias=qkv, out_bias=out)

    def from_gguf(self, header: Fields, vocab: int, tensors: Collection[str]) -> Config:
        if header.get(_key(header, "expert_count"), int, 0) > 1:
            raise Unsupported("is a mixture of experts")
        model = gguf_sizes(header, vocab)
        qkv, out, norm = (
            self.gguf_tensors[role].format(0) in tensors for role in ("q_bias", "out_bias", "q_norm")
        )
        rope = _gguf_rope(header, model.layers[0].mixer.head_size)
        return model.with_attention(rope=rope, qkv_bias=qkv, out_bias=out, qk_norm=norm)


def hf_sizes(config: Fields) -> Config:
    """By the names that most architectures use, so that a model that cannot run can still be listed."""
    dim, heads = config.count("hidden_size"), config.count("num_attention_heads")
    return llama_config(
        dim=dim,
        ffn_dim=config.count("intermediate_size"),
        layers=config.count("num_hidden_layers", most=MAX_LAYERS),
        heads=heads,
        kv_heads=config.count("num_key_value_heads", heads),
        head_size=config.count("head_dim", max(1, dim // heads)),
        vocab=config.count("vocab_size"),
        context=config.count("max_position_embeddings", 2048),
        norm_eps=config.positive("rms_norm_eps", 1e-6),
    )


def hf_llama(config: Fields) -> Config:
    """Llama's layers with no biases, which other families start from."""
    if (activation := config.get("hidden_act", str, "silu")) not in ("silu", "swish"):
        raise Unsupported(f"uses the activation {brief(activation)}")
    model = hf_sizes(config)
    return model.with_attention(rope=_hf_rope(config, model.context))


def _hf_rope(config: Fields, context: int) -> Rope:
    rope = config.section("rope_scaling" if config.values.get("rope_scaling") else "rope_parameters")
    if rope.positive("partial_rotary_factor", config.positive("partial_rotary_factor", 1.0)) != 1:
        raise Unsupported("turns only part of each head by RoPE")
    theta = rope.positive("rope_theta", config.positive("rope_theta", 1e4))
    match kind := rope.get("rope_type", str, rope.get("type", str, "default")):
        case "default" | "dynamic":  # The second changes nothing within the trained context.
            return Rope(theta)
        case "linear":
            return Rope(theta, rope.positive("factor"))
        case "llama3":
            low, high = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
            blend = rope.count("original_max_position_embeddings", context), low, high
            return Rope(theta, rope.positive("factor"), blend)
    raise Unsupported(f"uses the RoPE scaling {brief(kind)}")


def _key(header: Fields, name: str) -> str:
    return f"{header.get('general.architecture', str)}.{name}"


def gguf_sizes(header: Fields, vocab: int) -> Config:
    """As `hf_sizes`, from a GGUF header."""

    def count(name: str, default: int | None = None) -> int:
        return header.count(_key(header, name), default)

    dim, heads = count("embedding_length"), count("attention.head_count")
    return llama_config(
        dim=dim,
        ffn_dim=count("feed_forward_length"),
        layers=header.count(_key(header, "block_count"), most=MAX_LAYERS),
        heads=heads,
        kv_heads=count("attention.head_count_kv", heads),
        head_size=count("attention.key_length", max(1, dim // heads)),
        vocab=vocab,
        context=count("context_length"),
        norm_eps=header.positive(_key(header, "attention.layer_norm_rms_epsilon"), 1e-5),
    )


def _gguf_rope(header: Fields, head_size: int) -> Rope:
    """Llama 3's scaling comes as a tensor, which is among the weights."""
    if header.count(_key(header, "rope.dimension_count"), head_size) != head_size:
        raise Unsupported("turns only part of each head by RoPE")
    if (scaling := header.get(_key(header, "rope.scaling.type"), str, "linear")) not in ("none", "linear"):
        raise Unsupported(f"uses the RoPE scaling {brief(scaling)}")
    keys = (_key(header, name) for name in ("rope.scaling.factor", "rope.scale_linear"))  # new, then old
    factors = (header.positive(key) for key in keys if scaling == "linear" and header.get(key, float, 0.0))
    return Rope(header.positive(_key(header, "rope.freq_base"), 1e4), next(factors, 1.0))
