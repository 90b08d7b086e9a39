"""What a kernel compiled to: a CPU kernel's assembly, or a GPU kernel's PTX, SASS and control codes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..system.errors import UserError
from .sources import Source

ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)
VERIFIED = (75, 80, 86, 89, 90)  # whose control codes the tests check against nvdisasm's own reading

# Where the fields lie in an instruction's 128 bits.
_STALL, _YIELD, _WRITE, _READ, _WAIT, _REUSE = 105, 109, 110, 113, 116, 122
_NO_BARRIER = 7


def unverified(architecture: int) -> str | None:
    if architecture in VERIFIED:
        return None
    return (
        f"The encoding of sm_{architecture} has not been verified, so its control codes are neither shown "
        "nor patched. Its SASS, PTX and cubin are as on any other."
    )


class Control(NamedTuple):
    stall: int  # cycles before the warp may issue again
    yields: bool  # the scheduler should prefer another warp
    write_barrier: int | None  # set until the result is there
    read_barrier: int | None  # set until the operands have been read
    waits: int  # a bit for each barrier that must be clear first
    reuse: int  # a bit for each operand slot that is kept for the next instruction

    @classmethod
    def from_word(cls, word: int) -> "Control":
        write, read = (None if (n := word >> at & 7) == _NO_BARRIER else n for at in (_WRITE, _READ))
        return cls(
            word >> _STALL & 15, not word >> _YIELD & 1, write, read, word >> _WAIT & 63, word >> _REUSE & 15
        )

    def written_into(self, word: int) -> int:
        """Only the stall, yield and reuse bits are changed."""
        mask = 15 << _STALL | 1 << _YIELD | 15 << _REUSE
        return word & ~mask | self.stall << _STALL | (not self.yields) << _YIELD | self.reuse << _REUSE

    def columns(self) -> tuple[str, ...]:
        """One cell for each of `CONTROL_COLUMNS`."""
        return (
            str(self.stall),
            "Y" * self.yields,
            *("" if barrier is None else str(barrier) for barrier in (self.write_barrier, self.read_barrier)),
            "".join(str(barrier) for barrier in range(6) if self.waits >> barrier & 1),
            "".join(slot for bit, slot in enumerate("abcd") if self.reuse >> bit & 1),
        )


CONTROL_COLUMNS = ("Stall", "Yield", "Write", "Read", "Wait", "Reuse")


class Instruction(NamedTuple):
    function: str
    address: int
    offset: int  # in the cubin
    text: str
    word: int
    line: int | None  # of the source
    label: str = ""  # by which branches name it, such as .L_x_3

    @property
    def opcode(self) -> str:
        return next(word for word in self.text.split() if not word.startswith("@"))

    @property
    def labelled(self) -> str:
        return f"{self.label}: {self.text}" if self.label else self.text

    @property
    def control(self) -> Control:
        return Control.from_word(self.word)


class Fault(NamedTuple):
    line: int | None
    words: str
    fatal: bool = True  # or only a warning

    def within(self, filename: str) -> str:
        """As a compiler writes it."""
        return f"{filename}:{self.line}: {self.words}" if self.line else f"{filename}: {self.words}"


class Usage(NamedTuple):
    function: str
    registers: int
    shared_bytes: int  # static
    spilled_bytes: int  # of local memory, for each thread


@dataclass(frozen=True)
class CodeListing:
    architecture: int = 0
    faults: Sequence[Fault] = ()
    ptx: str = ""
    ptx_lines: Sequence[int | None] = ()  # for each line of the PTX, that of the source
    cubin: str = ""  # in base 64
    launch: str = ""  # the `lab:` comments that go with the PTX and the cubin
    usage: Sequence[Usage] = ()
    instructions: Sequence[Instruction] = ()
    no_sass: str = ""  # why there are no instructions
    tools_missing: bool = False  # NVIDIA's compiler or disassembler is not installed
    language: str = "sass"  # or, for a CPU kernel, "x86" or "arm"
    assembly: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a CPU kernel's, by function
    no_assembly: str = ""  # why a Python kernel has none

    def functions(self) -> dict[str, list[str]]:
        """The labels and instructions of each function, for either kind of kernel."""
        found = {name: list(lines) for name, lines in self.assembly.items()}
        for one in self.instructions:
            found.setdefault(one.function, []).extend([*[f"{one.label}:"] * bool(one.label), one.text])
        return found

    def failure(self, filename: str) -> str:
        """Its errors, as a compiler writes them; empty if it compiled."""
        return "\n".join(fault.within(filename) for fault in self.faults if fault.fatal)

    def as_source(self, origin: Source, kind: str) -> Source:
        """Its PTX or its cubin, as a kernel that can be run by itself."""
        if kind == "ptx":
            return Source(origin.name, kind, self.ptx if origin.kind == kind else self.launch + self.ptx)
        return Source(origin.name, kind, self.launch, self.cubin)

    def mix(self) -> dict[str, int]:
        """A static count of instructions by kind: a loop's body counts once."""
        counts = Counter(one.opcode for one in self.instructions if one.opcode != "NOP")

        def total(*families: str, having: str = "") -> int:
            return sum(n for name, n in counts.items() if name.split(".")[0] in families and having in name)

        return {
            "instructions": counts.total(),
            "FFMA": total("FFMA"),
            "global loads": total("LDG", "LDGSTS"),
            "of them 128-bit": total("LDG", "LDGSTS", having=".128"),
            "global stores": total("STG"),
            "shared": total("LDS", "STS"),
            "local": total("LDL", "STL"),
        }


def patched(cubin: bytes, architecture: int, instruction: Instruction, control: Control) -> bytes:
    if reason := unverified(architecture):
        raise UserError(reason)
    if not (0 <= control.stall <= 15 and 0 <= control.reuse <= 15):
        raise UserError("A stall count and the reuse flags each have four bits: 0 to 15.")
    start, end = instruction.offset, instruction.offset + 16
    word = control.written_into(int.from_bytes(cubin[start:end], "little"))
    return cubin[:start] + word.to_bytes(16, "little") + cubin[end:]
