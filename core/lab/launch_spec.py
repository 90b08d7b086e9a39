"""The `lab:` comments of a kernel, which say how to compile and launch it."""

import ast
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..system.errors import UserError

Values = Mapping[str, float]

_DIRECTIVE = re.compile(r"\s*(?://|#)\s*lab:(.*)")
_PARTS = re.compile(r"\s*(\w+)(?:\s+([A-Za-z_]\w*))?\s*=\s*(\S.*?)\s*")
_NAMING = ("define", "tune")
_WORDS = ("kernel", "format", "device", "needs")
_OF_A_LAUNCH = ("grid", "block", "shared")
_OF_ONE_NUMBER = ("define", "shared", "require", "scratch", "bytes")
_FORMULAS = (*_NAMING, *_OF_A_LAUNCH, "require", "scratch", "bytes", "load", "store")
_FUNCTIONS = {
    "min": min,
    "max": max,
    "ceil": math.ceil,
    "pow2": lambda value: 1 << max(0, math.ceil(value) - 1).bit_length(),
    "clamp": lambda value, low, high: max(low, min(value, high)),
}
_ARITHMETIC = (
    *(ast.Expression, ast.Tuple, ast.Name, ast.Load, ast.Call, ast.IfExp, ast.Compare, ast.cmpop),
    *(ast.BoolOp, ast.boolop, ast.UnaryOp, ast.unaryop, ast.BinOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
)


class LaunchSpecError(UserError):
    def __init__(self, line: int, words: str) -> None:
        super().__init__(f"line {line}: {words}")
        self.line, self.words = line, words


class DoesNotApply(UserError):
    """The kernel cannot run at this size or on this machine, as when a `require` is false."""


@dataclass(frozen=True)
class Directive:
    line: int
    word: str
    name: str  # of what it defines or tunes
    text: str

    def numbers(self, values: Values) -> tuple[int, ...]:
        """Only arithmetic is evaluated: a kernel's comments can never run code."""
        try:
            tree = ast.parse(self.text, mode="eval")
            for node in ast.walk(tree):
                is_number = isinstance(node, ast.Constant) and isinstance(node.value, int | float)
                if not is_number and not isinstance(node, _ARITHMETIC):
                    raise SyntaxError("only arithmetic is allowed")
            result = eval(compile(tree, "lab:", "eval"), {"__builtins__": {}, **_FUNCTIONS, **values})
            numbers: Any = result if isinstance(result, tuple) and result else (result,)
            if any(number != int(number) for number in numbers):
                raise ValueError(f"it is {result:.6g}" if len(numbers) == 1 else "a part is not whole")
            return tuple(map(int, numbers))
        except NameError as error:
            raise LaunchSpecError(self.line, f"{error}. The names here are {', '.join(values)}.") from None
        except (SyntaxError, ArithmeticError, TypeError, ValueError) as error:
            why = error.msg if isinstance(error, SyntaxError) else error
            raise LaunchSpecError(self.line, f"'{self.text}' gives no whole number: {why}.") from None


@dataclass
class Launch:
    function: str = ""  # empty for the only one that there is
    grid: tuple[int, ...] = ()  # empty for a thread an output
    block: tuple[int, ...] = (256,)
    shared: int = 0  # bytes of dynamic shared memory


@dataclass
class LaunchPlan:
    """A launch spec, worked out for one size."""

    defines: dict[str, int] = field(default_factory=dict)
    launches: list[Launch] = field(default_factory=lambda: [Launch()])
    scratch: int = 0  # floats
    nbytes: int = 0  # that the kernel moves; 0 takes the study's figure
    patterns: dict[str, tuple[int, ...]] = field(default_factory=dict)  # by `load` and `store`


def _directives(text: str) -> Iterator[Directive]:
    for number, line in enumerate(text.split("\n"), 1):
        if not (found := _DIRECTIVE.match(line)):
            continue
        parts = _PARTS.fullmatch(found[1])
        if not parts or parts[1] not in (*_WORDS, *_FORMULAS) or bool(parts[2]) != (parts[1] in _NAMING):
            words = ", ".join(word + " NAME" * (word in _NAMING) for word in (*_FORMULAS, *_WORDS))
            raise LaunchSpecError(number, f"Write `lab: WORD = VALUE`, where WORD is one of {words}.")
        yield Directive(number, parts[1], parts[2] or "", parts[3])


class LaunchSpec:
    def __init__(self, text: str) -> None:
        self.directives = list(_directives(text))

    def word(self, word: str) -> str:
        """What `format`, `device` or `needs` says; empty if nothing."""
        return next((one.text for one in self.directives if one.word == word), "")

    def tunables(self) -> dict[str, tuple[int, ...]]:
        return {one.name: one.numbers({}) for one in self.directives if one.word == "tune"}

    def candidates(self) -> Iterator[dict[str, int]]:
        choices = self.tunables()
        return (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))

    def plan(self, values: Values, chosen: Mapping[str, int] | None = None) -> LaunchPlan:
        """A name takes its value from `chosen`, else from its `define`, else from the first of its `tune`."""
        plan, defined = LaunchPlan(), {one.name for one in self.directives if one.word == "define"}
        for one in self.directives:
            if one.word == "kernel":
                plan.launches += [Launch()] * bool(plan.launches[-1].function)
                plan.launches[-1].function = one.text
            elif one.word in _FORMULAS and not (one.word == "tune" and one.name in defined):
                self._follow(one, one.numbers({**values, **plan.defines}), plan, chosen or {})
        return plan

    @staticmethod
    def _follow(
        one: Directive, numbers: tuple[int, ...], plan: LaunchPlan, chosen: Mapping[str, int]
    ) -> None:
        least = 1 if one.word in ("grid", "block") else 0
        if one.word in _OF_ONE_NUMBER and numbers[1:]:
            raise LaunchSpecError(
                one.line, f"{one.word} takes one number, not '{one.text}'. Leave out the comma."
            )
        if one.word not in _NAMING and (numbers[3:] or min(numbers) < least):
            raise LaunchSpecError(
                one.line, f"{one.word} takes one to three numbers from {least}, not {numbers}."
            )
        match one.word:
            case "define" | "tune":
                plan.defines[one.name] = chosen.get(one.name, numbers[0])
            case "require" if not numbers[0]:
                raise DoesNotApply(f"It needs {one.text}.")
            case "scratch":
                plan.scratch = numbers[0]
            case "bytes":
                plan.nbytes = numbers[0]
            case "load" | "store":
                plan.patterns[one.word] = numbers
            case "grid" | "block" | "shared":
                setattr(plan.launches[-1], one.word, numbers[0] if one.word == "shared" else numbers)

    def comments(self) -> str:
        return "".join(
            f"// lab: {f'{one.word} {one.name}'.strip()} = {one.text}\n" for one in self.directives
        )

    def frozen(self, plan: LaunchPlan) -> str:
        """The comments for PTX or a cubin that was compiled under `plan`: its names can no longer change."""
        lines, tunable = list[str](), self.tunables()
        for one in self.directives:
            if one.name and (line := f"define {one.name} = {plan.defines[one.name]}") not in lines:
                lines.append(line)
            if one.word == "define" and one.name not in tunable:
                lines.append(f"require = {one.name} == ({one.text})")
            elif one.word not in (*_NAMING, "load", "store"):
                lines.append(f"{one.word} = {one.text}")
        return "".join(f"// lab: {line}\n" for line in lines)


def efficiency(width: int, stride: int = 0, lanes: int = 32) -> float:
    """The share of the 32-byte sectors that a warp touches which it uses.

    Each of `lanes` lanes asks for `width` bytes, `stride` bytes on from the lane before.
    """
    used = {lane * stride + byte for lane in range(lanes) for byte in range(width)}
    return len(used) / (32 * len({address // 32 for address in used}))
