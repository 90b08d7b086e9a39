"""Names the code that a backend runs, so that the window can show it. Nothing here is a copy of that code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..model.weights import Weights
from ..system.progress import Progress


@dataclass(frozen=True)
class Idea:
    """What a backend adds to the one before it, in plain words."""

    title: str = ""
    why: str = ""  # one sentence, fit for a step of the tour
    text: str = ""  # what it does, and why that helps
    caveat: str = ""  # when it does not


@dataclass(frozen=True)
class Symbol:
    """A function, class, struct or macro, such as `Transformer.forward` or `Gemv.run`."""

    place: str  # a file of the package, or a folder, in any of whose files it may be
    name: str
    text: str | None = None  # of a user's kernel, which is shown whole and is not in the package


@dataclass(frozen=True)
class CodePart:
    """The symbols behind some stages. A part with no stages holds the others together."""

    title: str
    stages: Sequence[str]
    symbols: Sequence[Symbol]
    compiled: str = ""  # where its machine code is, for `BackendCode.disassemble`; a library's has none
    lab: tuple[str, str] | None = None  # the nearest study and kernel


@dataclass(frozen=True)
class MachineCode:
    language: str  # "x86", "arm" or "sass"
    target: str  # what it was compiled for, in words
    functions: dict[str, list[str]]  # the labels and instructions of each


Disassemble = Callable[[str, Weights, int, Progress], MachineCode]
"""Takes a part's `compiled`, the weights at their precision, and the GPU's number."""


@dataclass(frozen=True)
class BackendCode:
    """The parts in the order in which they are shown, which starts with the backend's own idea."""

    parts: Sequence[CodePart] = ()
    disassemble: Disassemble | None = None

    def part_for(self, stage: str) -> CodePart | None:
        return next((part for part in self.parts if stage in part.stages), None)

    def symbols(self) -> list[Symbol]:
        return [symbol for part in self.parts for symbol in part.symbols]
