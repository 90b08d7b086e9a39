"""Reads a cubin's ELF sections: where each kernel's code lies, what it uses, and what it takes."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ...core.lab.listing import Usage
from ...core.system.errors import UserError

_CUDA = 190  # e_machine
_FRAME_SIZE, _PARAMETER, _REGISTERS = 0x11, 0x17, 0x2F  # attributes in .nv.info
_SIZED = 4  # the one format of attribute that has a length
_ENTRY = 0x10  # in a symbol's st_other
_RESERVED_SHARED = 1024  # from sm_90 on, the system's share is counted in a kernel's section


class _Section(NamedTuple):
    offset: int
    size: int


class Cubin:
    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            if data[:5] != b"\x7fELF\x02" or struct.unpack_from("<H", data, 18)[0] != _CUDA:
                raise ValueError
            self._read()
        except (struct.error, ValueError, KeyError, IndexError):
            raise UserError("This is not a whole cubin. Make one with `nvcc -cubin`.") from None

    def _read(self) -> None:
        segments, table, flags, _, entry, entries, _, count, names = struct.unpack_from(
            "<QQI6H", self.data, 32
        )
        if segments + entry * entries > len(self.data):
            raise ValueError
        self.architecture: int = flags >> (8 if self.data[8] >= 8 else 0) & 255  # by the ABI's version
        headers = [struct.unpack_from("<I20xQQ", self.data, table + 64 * index) for index in range(count)]
        self._sections = {self._text(headers[names][1] + name): _Section(*place) for name, *place in headers}
        strings = self._sections[".strtab"].offset
        symbols = struct.iter_unpack("<IxB18x", self._bytes(".symtab"))
        entries = {n: self._text(strings + at) for n, (at, other) in enumerate(symbols) if other & _ENTRY}
        facts = {
            (kind, struct.unpack("<I", value[:4])[0]): struct.unpack("<I", value[4:])[0]
            for kind, value in self._attributes(".nv.info")
            if kind in (_REGISTERS, _FRAME_SIZE)
        }
        self.usage = [
            Usage(name, facts[_REGISTERS, symbol], self._shared(name), facts.get((_FRAME_SIZE, symbol), 0))
            for symbol, name in entries.items()
        ]

    def _text(self, start: int) -> str:
        return self.data[start : self.data.index(0, start)].decode()

    def _bytes(self, name: str) -> bytes:
        offset, size = self._sections.get(name, (0, 0))
        return self.data[offset : offset + size]

    def _attributes(self, section: str) -> Iterator[tuple[int, bytes]]:
        data, at = self._bytes(section), 0
        while at < len(data):
            form, kind, length = struct.unpack_from("<BBH", data, at)
            start, at = at + 4, at + 4 + length * (form == _SIZED)
            yield kind, data[start:at]

    def _shared(self, function: str) -> int:
        _, size = self._sections.get(f".nv.shared.{function}", (0, 0))
        return max(0, size - _RESERVED_SHARED * (self.architecture >= 90))

    def code_offset(self, function: str) -> int:
        return self._sections[f".text.{function}"].offset

    def parameter_bytes(self, function: str) -> list[int]:
        found = (value for kind, value in self._attributes(f".nv.info.{function}") if kind == _PARAMETER)
        return [packed >> 18 for _, packed in sorted(struct.unpack("<4xH2xI", value) for value in found)]

    def function(self, wanted: str) -> str:
        """The kernel called `wanted`, even if C++ has mangled that; with no name, the only one."""
        names = [one.function for one in self.usage]
        found = [name for name in names if name == wanted] or [
            name for name in names if not wanted or name.startswith(f"_Z{len(wanted)}{wanted}")
        ]
        if len(found) == 1:
            return found[0]
        if not names:
            raise UserError("It has no __global__ function.")
        raise UserError(f"It has {', '.join(names)}. Name the one to run: `// lab: kernel = {names[0]}`.")
