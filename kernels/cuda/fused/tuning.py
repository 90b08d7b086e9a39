"""Launch shapes for the fused kernels, worked out from the GPU and the model."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ....core.model.quant import BLOCK_ENCODINGS
from .layout import Layout, Part
from .packing import chunk_columns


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
    q8_cache: bool = False
    long_context: int = 2048  # positions from which decoding's attention moves to the tensor cores
    long_prefetch: int = 64  # positions that a block of it asks into L2 before its wait


@dataclass(frozen=True)
class StepTuning:
    """For the matmuls of a multi-token step."""

    step_registers: int = 200  # a thread, for sums and for the loads in flight
    step_tiles: int = 8  # of 16 rows, at most, that a block takes
    step_ahead: int = 8  # turns, at most, whose loads are in flight
    step_prefetch: int = 128 << 10  # bytes of a block's own float rows, asked into L2 before its wait
    step_l2_percent: int = 12  # of L2, filled with quantised feed-forward weights while attention runs


class MatmulShape(NamedTuple):
    """As step_matmul.cu takes it."""

    tiles: int
    ahead: int
    sharers: int
    resident: int


_ALL_REGISTERS, _HALF_THE_REGISTERS = 216, 80  # less what addresses and dequantising take
_MOST_TOKENS_BELOW_8_BITS = 32  # a block. The inputs of more would leave registers for only one tile.


def matmul_shape(part: Part, tokens: int, hardware: Hardware, tuning: StepTuning, f32: bool) -> MatmulShape:
    """Every block reads all of the inputs, so blocks should be few, but enough for each multiprocessor."""
    width, kind = chunk_columns(part.encoding), BLOCK_ENCODINGS.get(part.encoding)
    sharers = -(-tokens // _MOST_TOKENS_BELOW_8_BITS) if width == 32 else 1
    tokens //= sharers
    input_bytes, turns = tokens * (4 if f32 else 2), -(-part.op.columns // (width * Tuning.threads // 8))
    chunk_registers = 4 if kind is None else 5 + kind.bits % 4

    def registers(tiles: int, ahead: int) -> int:
        inputs = (1 if width == 32 else ahead) * width * input_bytes // 32
        return tiles * tokens // 2 + ahead * 2 * tiles * chunk_registers + inputs

    # Dequantising takes time. With two blocks on a multiprocessor, one loads while the other multiplies.
    paired = kind is not None and registers(3, 1) <= _HALF_THE_REGISTERS

    def most_bytes_a_multiprocessor(tiles: int) -> int:
        waves = -(-part.rows * sharers // (16 * tiles * hardware.multiprocessors * (1 + paired)))
        return waves * (16 * tiles * part.row_bytes + input_bytes * part.op.columns)

    budget = tuning.step_registers if registers(1, 1) <= tuning.step_registers else _ALL_REGISTERS
    if paired:
        budget = min(budget, _HALF_THE_REGISTERS)
    fitting = (tiles for tiles in range(1, tuning.step_tiles + 1) if registers(tiles, 1) <= budget)
    tiles = min(fitting, key=most_bytes_a_multiprocessor, default=1)
    aheads = range(1, min(turns, tuning.step_ahead) + 1)
    ahead = max((ahead for ahead in aheads if registers(tiles, ahead) <= budget), default=1)
    return MatmulShape(tiles, ahead, sharers, 2 if registers(tiles, ahead) <= _HALF_THE_REGISTERS else 1)


def row_tuning(hardware: Hardware, **changes: Any) -> Tuning:
    """For the kernels that take several tokens. Their grids are not compiled in."""
    hopper = hardware.architecture >= 90
    return Tuning(1, 1, bulk=hopper, dependent_launch=hopper, **changes)


def _shared_layer_bytes(parts: list[Part], grid: int) -> int:
    """At least the shared memory that a block needs to hold its rows of `parts`, beside a stage's own."""
    scratch = 5 * max(part.op.columns for part in parts) + (40 << 10)
    return scratch + sum((part.rows // grid + 2) * part.row_bytes for part in parts)


def has_small_layers(hardware: Hardware, layout: Layout) -> bool:
    return layout.layer_bytes < hardware.l2_bytes // 3


def alternatives(hardware: Hardware, rules: Tuning) -> list[Tuning]:
    """What might suit large layers better on another GPU: more or fewer blocks, and loads in flight."""
    if rules.persistent:  # Its blocks must all be resident.
        return [replace(rules, weight_registers=64), replace(rules, prefetch_bytes=0, evict=False)]
    count = hardware.multiprocessors
    return [
        replace(rules, grid=count, attend_grid=count, resident=1, weight_registers=96),
        replace(rules, prefetch_bytes=0, evict=False),
        replace(rules, prefetch_bytes=64 << 10),
    ]


def tuning_for(hardware: Hardware, layout: Layout, persistent: bool) -> Tuning:
    count, hopper = hardware.multiprocessors, hardware.architecture >= 90
    small_layers = has_small_layers(hardware, layout)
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
