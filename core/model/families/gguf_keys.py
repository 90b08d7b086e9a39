"""The keys that the families' GGUF headers have in common. Where Ollama has its own name, that is second."""

from dataclasses import replace

from ..config import Attention, Config, Experts, LayerSpec, Mlp
from ..fields import Fields, brief
from ..rope import Rope, Yarn
from .family import MAX_LAYERS, Tensors, Unsupported, all_but_every, attentions, with_each
from .hf_config import require_one_of, yarn_magnitude

# RoPE's divisors are tensors, so a `Config` gets them only when the weights are read.
ROPE_DIVISORS = "rope_freqs.weight"
SHORT_DIVISORS, LONG_DIVISORS = "rope_factors_short.weight", "rope_factors_long.weight"


def gguf_layer_count(header: Fields) -> int:
    """Without the last blocks, if those are for multi-token prediction (MTP)."""
    blocks = header.count("block_count", most=MAX_LAYERS)
    return blocks - header.whole("nextn_predict_layers", 0, most=blocks - 1)


def gguf_sizes(header: Fields, vocab: int) -> Config:
    """By the keys that most architectures use, so that a model that cannot run can still be listed."""
    dim, heads = header.count("embedding_length"), header.count("attention.head_count")
    head_size, layers = header.count("attention.key_length", max(1, dim // heads)), gguf_layer_count(header)
    specs = (
        LayerSpec(Attention(heads, kv_heads, head_size), Mlp(ffn_dim))
        for kv_heads, ffn_dim in zip(
            header.each_layer("attention.head_count_kv", layers, heads),
            header.each_layer("feed_forward_length", layers, 0),
            strict=True,
        )
    )
    eps = header.positive("attention.layer_norm_rms_epsilon", 1e-5)
    return Config(dim, tuple(specs), vocab, header.count("context_length"), eps)


def gguf_llama(
    header: Fields, vocab: int, tensors: Tensors, partial_rope: bool = False, activation: str = "silu"
) -> Config:
    """Llama's layers, with whichever biases and QK-norm the first has. Other families start from it."""
    if not header.get("attention.causal", bool, True):
        raise Unsupported("attends to later tokens too")
    if not all(header.list_of("attention.rope_pattern", bool, [])):
        raise Unsupported("has layers without RoPE")
    require_one_of(header, "hidden_activation", "activation", activation)
    model = gguf_sizes(header, vocab)
    rope = gguf_rope(header, attentions(model)[0].head_size, tensors)
    if rope.dims and not partial_rope:
        raise Unsupported("turns only part of each head by RoPE")
    return model.with_attention(
        rope=rope,
        scale=header.optional("attention.scale"),
        qkv_bias="blk.0.attn_q.bias" in tensors or "blk.0.attn_qkv.bias" in tensors,
        out_bias="blk.0.attn_output.bias" in tensors,
        qk_norm="blk.0.attn_q_norm.weight" in tensors,
    )


def gguf_experts(header: Fields, tensors: Tensors) -> Experts:
    """Not every converter states their width, so it is that of the first of them."""
    if header.whole("expert_group_count", 0) > 1:
        raise Unsupported("routes to groups of experts")
    if (gating := header.whole("expert_gating_func", 1)) not in (1, 2):
        raise Unsupported(f"scores its experts by the function number {gating}")
    widths = (shape[-1] for name, shape in tensors.items() if name.endswith(".ffn_down_exps.weight"))
    return Experts(
        header.count("expert_count"),
        header.count("expert_used_count"),
        header.count("expert_feed_forward_length", next(widths, None)),
        sigmoid=gating == 2,
        renormalise=header.get(header.first("expert_weights_norm", "norm_top_k_prob"), bool, True),
        scale=header.optional("expert_weights_scale") or 1.0,
    )


def gguf_window(header: Fields) -> int | None:
    return header.whole("attention.sliding_window", 0) or None


def gguf_sliding_layers(header: Fields, model: Config, period: int) -> list[bool]:
    """The pattern is a flag for each layer, or the period at which a layer has full attention."""
    key = "attention.sliding_window_pattern"
    if isinstance(header.values.get(key), list):
        return list(map(bool, header.each_layer(key, len(model.layers))))
    return all_but_every(header.count(key, period), model)


def gguf_rope(header: Fields, head_size: int, tensors: Tensors) -> Rope:
    dims = header.whole("rope.dimension_count", 0) or head_size
    rope = Rope(
        header.positive(header.first("rope.freq_base", "rope.global.freq_base"), 1e4),
        magnitude=header.optional("rope.scaling.attn_factor") or 1.0,
        dims=None if dims == head_size else dims,
    )
    factor = header.optional("rope.scaling.factor") or header.optional("rope.scale_linear") or 1.0
    match kind := header.get("rope.scaling.type", str, ""):
        case "none" | "default":
            return rope
        case "longrope" if LONG_DIVISORS in tensors:
            return rope
        case "linear" | "":
            return replace(rope, factor=factor)
        case "yarn":
            return _yarn(
                replace(rope, factor=factor), header.under("rope.scaling."), original_context(header)
            )
    raise Unsupported(f"uses the RoPE scaling {brief(kind)}")


def original_context(header: Fields) -> int:
    """The context before RoPE was stretched."""
    return header.whole("rope.scaling.original_context_length", 0) or header.count("context_length")


def _yarn(rope: Rope, scaling: Fields, original: int) -> Rope:
    def number(*keys: str) -> float | None:
        return scaling.optional(scaling.first(*keys))

    if number("yarn_ext_factor", "extrapolation_factor") not in (None, 1):
        raise Unsupported("uses YaRN with an extrapolation factor")
    fast, slow = number("yarn_beta_fast", "beta_fast") or 32.0, number("yarn_beta_slow", "beta_slow") or 1.0
    divided_by = number("yarn_log_multiplier", "mscale_all_dim")
    magnitude = yarn_magnitude(rope.factor, number("mscale") or 1.0, divided_by)
    # Two settings of config.json end up in this key. transformers ignores the one that is under 1.
    if (stated := number("yarn_attn_factor")) and stated >= 1:
        magnitude = stated
    yarn = Yarn(original, fast, slow, scaling.get("yarn_truncate", bool, True))
    return replace(rope, yarn=yarn, magnitude=rope.magnitude * magnitude)


def with_divisors(model: Config, header: Fields, divisors: dict[str, tuple[float, ...]]) -> Config:
    """`divisors` has the values of RoPE's tensors. Gemma's windows have their own RoPE, which has none."""

    def divided(mixer: Attention) -> Attention:
        if LONG_DIVISORS in divisors:
            long = original_context(header), divisors[LONG_DIVISORS]
            rope = replace(mixer.rope, divisors=divisors[SHORT_DIVISORS], long_divisors=long)
        else:
            rope = replace(mixer.rope, divisors=() if mixer.window else divisors.get(ROPE_DIVISORS, ()))
        return replace(mixer, rope=rope)

    mixers = (layer.mixer for layer in model.layers)
    return with_each(model, mixer=(divided(one) if isinstance(one, Attention) else one for one in mixers))
