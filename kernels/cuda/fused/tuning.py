"""Launch shapes for the fused kernels, worked out from the GPU and the model."""

from dataclasses import dataclass, replace

from ....core.model.quant import BLOCK_ENCODINGS
from .layout import Layout, Part


@dataclass(frozen=True)
class Hardware:
    architecture: int  # 90 for sm_90
    multiprocessors: int
    l2_bytes: int
    shared_bytes: int  # the most that a block may have


@dataclass(frozen=True)
class Tuning:
    """Each field becomes a constant of the same name, in capitals, in the kernels."""

    grid: int  # blocks that share a matrix
    attend_grid: int
    threads: int = 256
    resident: int = 1  # blocks that must fit on a multiprocessor, which caps their registers
    weight_registers: int = 64  # a thread, for the loads in flight
    out_registers: int = 128  # at most, in the stage whose first loads compete with attention's
    evict: bool = True  # weights leave L2 first, so that the KV cache stays
    prefetch_bytes: int = 0  # of a block's own rows, asked into L2 before its wait
    prefetch_layer: bool = False  # each stage asks for the next layer's matrix
    shared_layer: bool = False  # a layer's weights wait in shared memory (sm_90, persistent)
    shared_lm_head: bool = False  # and the lm_head stays there
    bulk: bool = False  # prefetch with one instruction (sm_90)
    dependent_launch: bool = False  # (sm_90)
    eager: bool = False  # let the next kernel start at once, rather than after this one's wait
    persistent: bool = False
    stamps: bool = True


def _shared_layer_bytes(parts: list[Part], grid: int) -> int:
    """At least the shared memory that a block needs to hold its rows of `parts`, beside a stage's own."""
    scratch = 5 * max(part.op.columns for part in parts) + (40 << 10)
    return scratch + sum((part.rows // grid + 2) * part.row_bytes for part in parts)


def tuning_for(hardware: Hardware, layout: Layout, persistent: bool) -> Tuning:
    count, hopper = hardware.multiprocessors, hardware.architecture >= 90
    small_layers = layout.layer_bytes < hardware.l2_bytes // 3
    fits_l2 = layout.read_bytes < 0.75 * hardware.l2_bytes
    kind = BLOCK_ENCODINGS.get(layout.layer(0)[-1].encoding)
    base = Tuning(
        count, count, bulk=hopper, dependent_launch=hopper and not persistent, persistent=persistent
    )
    layer = layout.layer(0)
    if persistent and hopper and _shared_layer_bytes(layer, count) <= hardware.shared_bytes:
        whole = _shared_layer_bytes([*layer, layout.lm_head], count) <= hardware.shared_bytes
        return replace(
            base, shared_layer=True, shared_lm_head=whole, evict=False, weight_registers=128 if whole else 60
        )
    if persistent and small_layers:
        return replace(base, evict=False, prefetch_layer=True)
    if persistent:
        return replace(base, weight_registers=128, prefetch_bytes=32 << 10)
    if small_layers:
        return replace(
            base, weight_registers=48, evict=hopper and not fits_l2, prefetch_layer=not hopper, eager=hopper
        )
    wide = replace(base, grid=2 * count, attend_grid=2 * count, resident=2, eager=hopper)
    if kind is None:
        return replace(wide, prefetch_bytes=16 << 10)
    long_stages = kind.bits == 8 and layout.layer_bytes > 2 * hardware.l2_bytes
    return replace(wide, prefetch_bytes=8 << 10, weight_registers=72 if long_stages else 48, out_registers=48)
