"""Everything that depends on the instruction set. The kernels are written once, against `Isa`."""

import functools
import operator
import os
from collections.abc import Sequence
from typing import Literal

from ....core.system.errors import UserError
from .llvm import Target, host
from .vector_dsl import F16, F32, I8, I16, I32, VOID, Value, call, constant, maximum, vector, where

OVERRIDE = "LLAMASCOPE_ISA"

Core = Literal["intel", "zen3", "other-amd"]
"""The kinds of x86 core that want their weights read in different ways."""


def _total(values: Sequence[Value]) -> Value:
    return functools.reduce(operator.add, values)


class Isa:
    """The portable path: plain LLVM vectors, which compile for any processor."""

    name = "portable"
    needs: tuple[str, ...] = ()
    lanes = 4  # f32 values in a register
    registers = 16
    codes_ahead = floats_ahead = 4096  # how many bytes in front of such weights to prefetch
    pages_abreast = 1  # with more, weights are prefetched as that many streams instead
    streams = 1  # with more, a long quantised strip is read as that many parts in turn
    bytes_by_quads = False  # true where 8-bit products need too many registers to go a row at a time
    presets_sums = False  # true where `add_dot` exists, and there are registers for a whole strip's sums
    multiplies_pairs = False  # true where `dot_pair` exists

    def runs_on(self, target: Target) -> bool:
        return target.features.issuperset(self.needs)

    def dot(self, codes: Sequence[Value], inputs: Sequence[Value], bits: int) -> tuple[Value, int]:
        """In each 32-bit lane, the sum of (code - shift) × input over its four bytes, and over the sequences.

        Codes are unsigned, of `bits` bits; inputs are within ±127. Gives the sums, and the shift that
        suited these instructions.
        """
        sums = []
        for code, x in zip(codes, inputs, strict=True):
            code, x = code.view(I16), x.view(I16)
            for products in ((code & 0xFF) * (x << 8).shifted_down(8), (code >> 8) * x.shifted_down(8)):
                pairs = products.view(I32)
                sums += [(pairs << 16).shifted_down(16), pairs.shifted_down(16)]
        return _total(sums), 0

    def add_dot(self, total: Value, codes: Value, inputs: Value) -> Value:
        """`total` plus, in each 32-bit lane, the sum of unsigned code × input over its four bytes."""
        raise NotImplementedError

    def dot_pair(self, codes: Sequence[Value], inputs: Sequence[Value], bits: int) -> tuple[list[Value], int]:
        """What `dot` gives for each of two `inputs`. Each has a lane for each of `codes`."""
        raise NotImplementedError

    def look_up(self, table: Sequence[int], indices: Value) -> Value:
        """The bytes of a 16-byte `table` at each byte of `indices`."""
        entries, result = constant(list(table), I8), indices
        for lane in range(indices.lanes):
            result = result.with_lane(lane, entries[indices[lane]])
        return result

    def from_half(self, halves: Value) -> Value:
        """f32 from the bits of f16. Without an instruction for it, LLVM would call a library."""
        bits = halves.to(I32, signed=False)
        magnitude = bits & 0x7FFF
        normal = (magnitude << 13) + ((127 - 15) << 23)
        subnormal = (magnitude.to(F32) * 2.0**-24).view(I32)
        unsigned = where(magnitude < 0x400, subnormal, where(magnitude < 0x7C00, normal, normal | 0x7F800000))
        return (unsigned | (bits >> 15 << 31)).view(F32)

    def to_half(self, numbers: Value) -> Value:
        """The bits of the f16 nearest to each of `numbers`, which must be within its range."""
        bits = numbers.view(I32)
        magnitude = bits & 0x7FFFFFFF
        normal = (magnitude - ((127 - 15) << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
        subnormal = (magnitude.view(F32) + 0.5).view(I32) & 0x7FF  # from 0.5 up, f32 steps by 2 ** -24
        return (where(magnitude.view(F32) < 2.0**-14, subnormal, normal) | (bits >> 31 << 15)).to(I16)

    def relax(self) -> None:
        """Tell the core that this thread is only waiting."""


class _WithHalves(Isa):
    def from_half(self, halves: Value) -> Value:
        return halves.view(F16).to(F32)

    def to_half(self, numbers: Value) -> Value:
        return numbers.to(F16).view(I16)


class Avx2(_WithHalves):
    name, needs, lanes = "avx2", ("avx2", "fma", "f16c"), 8
    # From 4 KB ahead, Zen 3 reads q8_0 a sixth slower and f32 7% slower.
    codes_ahead, floats_ahead, streams = 1024, 256, 4
    bytes_by_quads = True
    _amd_codes_ahead = 768
    _pairs, _quads, _shuffle = "avx2.pmadd.ub.sw", "avx2.pmadd.wd", "avx2.pshuf.b"

    def __init__(self, core: Core) -> None:
        """Intel's cores are fastest with four streams of weights, Zen 3 with two, and Zen 4 with one."""
        if core == "zen3":
            self.streams, self.pages_abreast = 2, 1
        elif core == "other-amd":
            self.streams, self.pages_abreast, self.codes_ahead = 1, 1, self._amd_codes_ahead

    def dot(self, codes: Sequence[Value], inputs: Sequence[Value], bits: int) -> tuple[Value, int]:
        # The multiplication adds pairs of unsigned × signed bytes in 16 bits, where a code over 128 could
        # overflow. So 8-bit codes are made signed, and their signs are moved to the inputs.
        shift = 128 if bits == 8 else 0
        operands = [(code.view(I8), x.view(I8)) for code, x in zip(codes, inputs, strict=True)]
        if shift:
            levels = [(code ^ -128, x) for code, x in operands]
            operands = [(maximum(level, 0 - level), self._with_sign(x, level)) for level, x in levels]
        pairs = [call(f"llvm.x86.{self._pairs}", vector(I16, 2 * self.lanes), *both) for both in operands]
        safe = 32767 // (2 * 127 * (shift or 2**bits - 1))  # how many can be added before widening
        ones = constant(1, I16, 2 * self.lanes)
        runs = [_total(pairs[first : first + safe]) for first in range(0, len(pairs), safe)]
        return _total(
            [call(f"llvm.x86.{self._quads}", vector(I32, self.lanes), run, ones) for run in runs]
        ), shift

    def _with_sign(self, x: Value, sign: Value) -> Value:
        return call("llvm.x86.avx2.psign.b", x.code.type, x, sign)

    def look_up(self, table: Sequence[int], indices: Value) -> Value:
        if indices.lanes < 4 * self.lanes:
            return super().look_up(table, indices)
        entries = constant(list(table) * (indices.lanes // 16), I8)
        return call(f"llvm.x86.{self._shuffle}", indices.code.type, entries, indices)

    def relax(self) -> None:
        call("llvm.x86.sse2.pause", VOID)


class Avx512(Avx2):
    name, needs, lanes, registers = "avx512", (*Avx2.needs, "avx512f", "avx512bw", "avx512vl"), 16, 32
    codes_ahead, floats_ahead, bytes_by_quads = Isa.codes_ahead, Isa.floats_ahead, False
    pages_abreast, streams, _amd_codes_ahead = 4, 1, 1536
    _pairs, _quads, _shuffle = "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512", "avx512.pshuf.b.512"

    def _with_sign(self, x: Value, sign: Value) -> Value:
        return where(sign < 0, 0 - x, x)


class _Vnni(Isa):
    """One instruction multiplies four pairs of bytes and adds them to a 32-bit sum."""

    bytes_by_quads = False

    def dot(self, codes: Sequence[Value], inputs: Sequence[Value], bits: int) -> tuple[Value, int]:
        total = constant(0, I32, self.lanes)
        for code, x in zip(codes, inputs, strict=True):
            total = self.add_dot(total, code, x)
        return total, 0

    def add_dot(self, total: Value, codes: Value, inputs: Value) -> Value:
        return call(f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}", total.code.type, total, codes, inputs)


class AvxVnni(_Vnni, Avx2):
    name, needs = "avx-vnni", (*Avx2.needs, "avxvnni")
    pages_abreast, streams = 4, 1


class Avx512Vnni(_Vnni, Avx512):
    name, needs = "avx512-vnni", (*Avx512.needs, "avx512vnni")
    presets_sums = True


class NeonDot(_WithHalves):
    name, needs, registers = "neon-dot", ("neon", "dotprod"), 32

    def dot(self, codes: Sequence[Value], inputs: Sequence[Value], bits: int) -> tuple[Value, int]:
        shift = 128 if bits == 8 else 0  # the instruction takes signed bytes on both sides
        total = constant(0, I32, self.lanes)
        for code, x in zip(codes, inputs, strict=True):
            total = self.add_signed_dot(total, code.view(I8) ^ -shift, x)
        return total, shift

    def add_signed_dot(self, total: Value, a: Value, b: Value) -> Value:
        return call("llvm.aarch64.neon.sdot.v4i32.v16i8", total.code.type, total, a.view(I8), b.view(I8))

    def look_up(self, table: Sequence[int], indices: Value) -> Value:
        if indices.lanes < 16:
            return super().look_up(table, indices)
        return call("llvm.aarch64.neon.tbl1.v16i8", indices.code.type, constant(list(table), I8), indices)

    def relax(self) -> None:
        call("llvm.aarch64.hint", VOID, constant(1, I32))  # yield


class NeonI8mm(NeonDot):
    """One instruction multiplies two inputs by two rows, over eight columns."""

    name, needs = "neon-i8mm", (*NeonDot.needs, "i8mm")
    multiplies_pairs = True

    def dot_pair(self, codes: Sequence[Value], inputs: Sequence[Value], bits: int) -> tuple[list[Value], int]:
        shift, (x, y) = 128 if bits == 8 else 0, inputs
        low = high = constant(0, I32, self.lanes)  # x × rows 0 and 1, then y × those; the same for 2 and 3
        for quad in range(0, len(codes), 2):
            first, second = ((code.view(I8) ^ -shift).view(I32) for code in codes[quad : quad + 2])
            both = x.mixed_with(y, [quad, quad + 1, len(codes) + quad, len(codes) + quad + 1])
            low = self.add_matrix_product(low, both, first.mixed_with(second, [0, 4, 1, 5]))
            high = self.add_matrix_product(high, both, first.mixed_with(second, [2, 6, 3, 7]))
        return [low.mixed_with(high, [0, 1, 4, 5]), low.mixed_with(high, [2, 3, 6, 7])], shift

    def add_matrix_product(self, total: Value, a: Value, b: Value) -> Value:
        """`total` (2, 2) + `a` × `b` transposed, where each of those is (2, 8) signed bytes."""
        return call("llvm.aarch64.neon.smmla.v4i32.v16i8", total.code.type, total, a.view(I8), b.view(I8))


_IS_AMD = "sse4a" in host().features  # which no other maker has
_CORE: Core = "zen3" if host().cpu == "znver3" else "other-amd" if _IS_AMD else "intel"
_X86 = [path(_CORE) for path in (Avx512Vnni, Avx512, AvxVnni, Avx2)]

PATHS = (*_X86, NeonI8mm(), NeonDot(), Isa())
"""Fastest first."""


def usable() -> list[Isa]:
    """The paths that this processor can run, fastest first."""
    return [isa for isa in PATHS if isa.runs_on(host())]


def chosen() -> Isa:
    """The fastest usable path, unless the environment names another."""
    by_name = {isa.name: isa for isa in usable()}
    name = os.environ.get(OVERRIDE) or next(iter(by_name))
    if name not in by_name:
        raise UserError(f"{OVERRIDE} is '{name}', which this processor cannot run. Use {', '.join(by_name)}.")
    return by_name[name]


def describe() -> str:
    """The path in use, and the processor's features behind it."""
    isa = chosen()
    return f"{isa.name} ({', '.join(isa.needs) or 'no particular features'}) on {host().cpu}"
