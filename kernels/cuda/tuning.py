"""Launch shapes for the tuned kernels, worked out from the GPU and the model."""

from dataclasses import dataclass, replace

from ...core.encodings import BLOCK_ENCODINGS
from .layout import Layout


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
    evict: bool = True  # weights leave L2 first, so that the KV cache stays
    prefetch_bytes: int = 0  # of a block's own rows, asked into L2 before its wait
    prefetch_layer: bool = False  # each stage asks for the next layer's matrix
    stash: bool = False  # a layer's weights wait in shared memory (sm_90, persistent)
    bulk: bool = False  # prefetch with one instruction (sm_90)
    dependent_launch: bool = False  # (sm_90)
    eager: bool = False  # let the next kernel start at once, rather than after this one's wait
    persistent: bool = False
    stamps: bool = True


def _stash_bytes(layout: Layout, grid: int) -> int:
    """At least the shared memory that a block needs to hold its rows of a layer, beside a stage's own."""
    parts = layout.layers[0]
    scratch = 5 * max(part.columns for part in parts) + (40 << 10)
    return scratch + sum((part.rows // grid + 2) * part.row_bytes for part in parts)


def tuning_for(hardware: Hardware, layout: Layout, persistent: bool) -> Tuning:
    count, hopper = hardware.multiprocessors, hardware.architecture >= 90
    small_layers = layout.layer_bytes < hardware.l2_bytes // 3
    fits_l2 = layout.read_bytes < 0.75 * hardware.l2_bytes
    quantised = layout.layers[0][-1].encoding in BLOCK_ENCODINGS
    base = Tuning(
        count, count, bulk=hopper, dependent_launch=hopper and not persistent, persistent=persistent
    )
    if persistent and hopper and _stash_bytes(layout, count) <= hardware.shared_bytes:
        return replace(base, stash=True, evict=False, weight_registers=60)
    if persistent and small_layers:
        return replace(base, evict=False, prefetch_layer=True)
    if persistent:
        return replace(base, weight_registers=128, prefetch_bytes=32 << 10)
    if small_layers:
        return replace(
            base, weight_registers=48, evict=hopper and not fits_l2, prefetch_layer=not hopper, eager=hopper
        )
    wide = replace(base, grid=2 * count, attend_grid=2 * count, resident=2, eager=hopper)
    return replace(wide, prefetch_bytes=16 << 10, weight_registers=48 if quantised else 64)
