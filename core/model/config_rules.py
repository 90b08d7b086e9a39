"""What must hold of a `Config` that came from a file. Kernels trust every size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..system.errors import UserError
from .config import Attention, Config, DeltaNet, Experts, Mixer, Mlp

MAX_EXPERTS, MAX_HEADS, MAX_HEAD_SIZE, MAX_TAPS = 4096, 4096, 4096, 16

Rules = Iterator[tuple[bool, str]]
"""Whether each holds, and what is wrong if not. A rule may rely on those before it."""


def check_config(name: str, config: Config) -> None:
    for holds, cause in _rules(config):
        if not holds:
            raise UserError(f"{name} cannot be run: {cause}. Choose another model.")


def _within(count: int, least: int, most: int, what: str) -> tuple[bool, str]:
    return least <= count <= most, f"it has {count:,} {what}, and there must be from {least} to {most:,}"


def _rules(config: Config) -> Rules:
    yield config.context >= 2, "its context has no room for two tokens"
    yield config.vocab >= 2, "its vocabulary has only one token"
    for mixer in config.mixers:
        yield from _mixer_rules(mixer)
    for ffn in dict.fromkeys(layer.ffn for layer in config.layers):
        yield from _ffn_rules(ffn)
    earlier = set[Mixer]()
    for number, layer in enumerate(config.layers):
        if isinstance(mixer := layer.mixer, Attention) and mixer.shares_kv:
            has_source = replace(mixer, shares_kv=False) in earlier
            yield has_source, f"layer {number} shares a KV cache, and no earlier layer of its kind has one"
        earlier.add(mixer)


def _mixer_rules(mixer: Mixer) -> Rules:
    if isinstance(mixer, Attention):
        heads, kv_heads = mixer.heads, mixer.kv_heads
        yield _within(heads, 1, MAX_HEADS, "heads")
        yield kv_heads > 0 and heads % kv_heads == 0, f"{heads} heads cannot share {kv_heads} key heads"
        yield mixer.head_size % 2 == 0, f"its heads have an odd size, {mixer.head_size}"
        yield _within(mixer.head_size, 2, MAX_HEAD_SIZE, "values in a head")
        yield from _rope_rules(mixer)
        return
    yield _within(mixer.taps, 2, MAX_TAPS, "taps in a convolution")
    if isinstance(mixer, DeltaNet):
        values, keys = mixer.value_heads, mixer.key_heads
        yield _within(values, 1, MAX_HEADS, "heads in a delta net")
        yield values % keys == 0, f"a delta net's {values} value heads cannot share {keys} key heads"
        for size in (mixer.key_size, mixer.value_size):
            yield _within(size, 1, MAX_HEAD_SIZE, "values in a delta net's head")


def _rope_rules(mixer: Attention) -> Rules:
    rope, size = mixer.rope, mixer.head_size
    dims = rope.dims or size
    yield dims % 2 == 0 and dims <= size, f"RoPE cannot turn {dims:,} of a head's {size} values in pairs"
    yield not rope.yarn or rope.theta > 1, f"YaRN needs a RoPE base above 1, not {rope.theta:g}"
    for divisors in (rope.divisors, rope.long_divisors[1] if rope.long_divisors else ()):
        yield len(divisors) in (0, dims // 2), f"RoPE has {len(divisors):,} factors for {dims // 2} pairs"
    with np.errstate(all="ignore"):
        fastest = np.max([rope.frequencies(size, context) for context in (0, 2**31)])
    yield bool(fastest < 1e20) and rope.magnitude < 1e20, "its RoPE settings overflow"


def _ffn_rules(ffn: Mlp | Experts) -> Rules:
    yield ffn.ffn_dim > 0, "its feed-forward block has no width"
    if isinstance(ffn, Experts):
        yield _within(ffn.count, 1, MAX_EXPERTS, "experts in a layer")
        yield ffn.used <= ffn.count, f"a token cannot use {ffn.used:,} of {ffn.count} experts"
        for mlp in filter(None, (ffn.shared, ffn.dense)):
            yield from _ffn_rules(mlp)
