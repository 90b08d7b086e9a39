"""The settings that the families' config.json files have in common."""

import math
from dataclasses import replace

from ..config import Config, llama_config
from ..fields import Fields, brief
from ..rope import Rope, Yarn
from .family import MAX_LAYERS, Unsupported


def hf_sizes(config: Fields) -> Config:
    """By the names that most architectures use, so that a model that cannot run can still be listed."""
    dim, heads = config.count("hidden_size"), config.count("num_attention_heads")
    return llama_config(
        dim=dim,
        ffn_dim=config.count("intermediate_size"),
        layers=config.count("num_hidden_layers", most=MAX_LAYERS),
        heads=heads,
        kv_heads=config.count("num_key_value_heads", heads),
        head_size=hf_head_size(config),
        vocab=config.count("vocab_size"),
        context=config.count("max_position_embeddings", 2048),
        norm_eps=config.positive("rms_norm_eps", 1e-6),
    )


def hf_head_size(config: Fields) -> int:
    return config.count(
        "head_dim", max(1, config.count("hidden_size") // config.count("num_attention_heads"))
    )


def hf_llama(config: Fields, partial_rope: bool = False) -> Config:
    """Llama's layers with no biases, which other families start from."""
    require_one_of(config, "hidden_act", "activation", "silu", "swish")
    require_plain_decoder(config)
    model, rope = hf_sizes(config), hf_rope(config, rope_section(config))
    if rope.dims and not partial_rope:
        raise Unsupported("turns only part of each head by RoPE")
    return model.with_attention(rope=rope)


def require_one_of(config: Fields, key: str, what: str, *known: str) -> None:
    if (value := config.get(key, str, known[0])) not in known:
        raise Unsupported(f"uses the {what} {brief(value)}")


def require_plain_decoder(config: Fields) -> None:
    """Embedding models have the layers of a family, with no causal mask."""
    both_ways = config.values.get("use_bidirectional_attention") in (True, "all")
    if both_ways or not config.get("is_causal", bool, True):
        raise Unsupported("attends to later tokens too")
    if config.get("mlp_bias", bool, False):
        raise Unsupported("has biases in its MLP")


def layers_of_type(config: Fields, kind: str, default: list[bool]) -> list[bool]:
    """For each layer, whether `layer_types` makes it `kind` rather than full attention."""
    if "layer_types" not in config:
        return default
    types = config.list_of("layer_types", str)
    if len(types) != len(default):
        raise config.wrong("layer_types", f"a list of {len(default):,}, one for each layer")
    if other := set(types) - {kind, "full_attention"}:
        raise Unsupported(f"has layers of the type {brief(min(other))}")
    return [one == kind for one in types]


def hf_window(config: Fields) -> int | None:
    return config.count("sliding_window") if "sliding_window" in config else None


def rope_section(config: Fields) -> Fields:
    return config.section("rope_scaling" if config.values.get("rope_scaling") else "rope_parameters")


def hf_rope(config: Fields, section: Fields) -> Rope:
    """`section` has RoPE's settings. Older configs keep some of them outside it."""
    head_size, context = hf_head_size(config), config.count("max_position_embeddings", 2048)
    share = section.positive("partial_rotary_factor", config.positive("partial_rotary_factor", 1.0))
    theta = section.positive("rope_theta", config.positive("rope_theta", 1e4))
    rope = Rope(theta, dims=None if share == 1 else max(1, int(head_size * share)))
    key = "original_max_position_embeddings"
    original = config.count(key, section.count(key, context))
    match kind := section.get("rope_type", str, section.get("type", str, "default")):
        case "default" | "dynamic":  # The second changes nothing within the trained context.
            return rope
        case "linear":
            return replace(rope, factor=section.positive("factor"))
        case "proportional":
            return Rope(theta, section.positive("factor", 1.0), turning_pairs=int(share * head_size // 2))
        case "llama3":
            blend = original, section.positive("low_freq_factor"), section.positive("high_freq_factor")
            return replace(rope, factor=section.positive("factor"), blend=blend)
        case "longrope" | "su" | "yarn" if kind != "yarn" or "long_factor" in section:  # Phi-3's three names
            return _long_rope(rope, section, original, section.positive("factor", context / original))
        case "yarn":
            return _yarn(rope, section, original, section.positive("factor", context / original))
    raise Unsupported(f"uses the RoPE scaling {brief(kind)}")


def yarn_magnitude(factor: float, mscale: float | None = None, mscale_all_dim: float | None = None) -> float:
    """YaRN lengthens queries and keys with the log of its factor. Some models divide that out again."""
    growth = 0.1 * math.log(max(factor, 1))
    return (1 + mscale * growth) / (1 + mscale_all_dim * growth) if mscale and mscale_all_dim else 1 + growth


def _yarn(rope: Rope, section: Fields, original: int, factor: float) -> Rope:
    fast, slow = section.optional("beta_fast") or 32.0, section.optional("beta_slow") or 1.0
    magnitude = yarn_magnitude(factor, section.optional("mscale"), section.optional("mscale_all_dim"))
    yarn = Yarn(original, fast, slow, section.get("truncate", bool, True))
    return replace(rope, factor=factor, yarn=yarn, magnitude=section.positive("attention_factor", magnitude))


def _long_rope(rope: Rope, section: Fields, original: int, factor: float) -> Rope:
    magnitude = math.sqrt(1 + math.log(max(factor, 1), max(original, 2)))
    return replace(
        rope,
        magnitude=section.positive("attention_factor", magnitude),
        divisors=section.positives("short_factor"),
        long_divisors=(original, section.positives("long_factor")),
    )
