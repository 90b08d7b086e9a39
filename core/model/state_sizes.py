"""The size of a sequence's state: what each layer keeps between tokens, and how much of it a token reads."""

import math
from collections import Counter

from .config import Attention, Config, DeltaNet, Mixer, ShortConv, is_overwritten

SNAPSHOTS = 4
"""Copies that are kept of the state that tokens overwrite, so that a sequence can go back."""


def state_shapes(mixer: Mixer, length: int) -> tuple[tuple[int, ...], ...]:
    """The arrays of one layer's state after `length` positions, as `backend/state.py` describes them."""
    match mixer:
        case Attention():
            shape = mixer.kv_heads, mixer.positions_seen(length), mixer.head_size
            return () if mixer.shares_kv else (shape, shape)
        case DeltaNet():
            return (mixer.taps - 1, mixer.channels), (mixer.value_heads, mixer.key_size, mixer.value_size)
        case ShortConv():
            return ((mixer.taps - 1, mixer.channels),)


def _layer_bytes(mixer: Mixer, length: int, f32_cache: bool) -> int:
    """Recurrent state is always f32, because its rounding errors would add up from token to token."""
    item_bytes = 2 if isinstance(mixer, Attention) and not f32_cache else 4
    return item_bytes * sum(map(math.prod, state_shapes(mixer, length)))


def state_bytes(config: Config, context: int, f32_cache: bool) -> int:
    """The memory that a sequence of `context` positions takes, with its snapshots."""
    return sum(
        layers * _layer_bytes(mixer, context, f32_cache) * (1 + SNAPSHOTS * is_overwritten(mixer, context))
        for mixer, layers in config.mixers.items()
    )


def positions_read(mixer: Attention, start: int, count: int) -> int:
    """The positions that `count` tokens attend to in all, the first of them fed at position `start`."""

    def up_to(length: int) -> int:
        growing = mixer.positions_seen(length)
        return growing * (growing + 1) // 2 + (length - growing) * growing

    return up_to(start + count) - up_to(start)


def state_bytes_read(mixers: Counter[Mixer], start: int, count: int, f32_cache: bool) -> Counter[str]:
    """By stage, the state that `count` tokens read in layers with these `mixers`."""
    read = Counter[str]()
    for mixer, layers in mixers.items():
        if isinstance(mixer, Attention):
            position_bytes = 2 * mixer.kv_dim * (4 if f32_cache else 2)
            read["attention"] += layers * positions_read(mixer, start, count) * position_bytes
        else:
            stage = "delta_net" if isinstance(mixer, DeltaNet) else "conv"
            read[stage] += layers * count * _layer_bytes(mixer, 0, f32_cache)
    return read
