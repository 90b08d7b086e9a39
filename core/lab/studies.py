"""What a study's file says of itself. It is read here, and run only in the child process."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..system import paths
from ..system.errors import UserError
from .sources import Source, read_source

BUILT_IN = ("matvec", "layernorm", "sgemm", "conv", "spmv")
FOLDER = paths.PACKAGE / "kernels" / "lab" / "studies"

# Finds 4,096 and 11,008. Commas may also stand between dimensions, which is how 256,256 and 64,128 are taken.
_THOUSANDS = re.compile(
    r"(?:^|=)\s*(?:(?!(?:8|16|32|64),(?:128|256|512))\d{1,2},\d{3}|\d{3},0\d\d)\s*(?:$|,)|,0\d"
)

Size = dict[str, int | float]  # A kernel takes an int as an int, so decoding must not widen it.


@dataclass(frozen=True)
class Study:
    reference: str  # a built-in name, or a path
    source: Source
    summary: str
    sweeps: Mapping[str, Sequence[Size]]
    cpu_sweep: str
    variants: Sequence[Source]
    cpu_variants: Sequence[Source]
    peers: Sequence[str]  # the first of these to run at a size is what speed-ups are against
    crossover: str  # a prefix of variants' names; the size from which they are the fastest is marked

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def every_variant(self) -> list[Source]:
        return list(dict.fromkeys((*self.variants, *self.cpu_variants)))

    def variant(self, name: str) -> Source:
        known = {source.name: source for source in self.every_variant}
        if name not in known:
            raise UserError(f"{self.name} has no variant '{name}'. It has {', '.join(known) or 'none'}.")
        return known[name]

    def sizes(self, sweep: str, on_gpu: bool = True) -> list[Size]:
        """An empty `sweep` is the default for that device."""
        sweep = sweep or (next(iter(self.sweeps)) if on_gpu else self.cpu_sweep)
        if sweep not in self.sweeps:
            raise UserError(f"{self.name} has no sweep '{sweep}'. It has {', '.join(self.sweeps)}.")
        return list(self.sweeps[sweep])

    def size(self, text: str) -> Size:
        """Parse `4096x4096` or `rows=4096,columns=4096`. What is left out is as in the first size."""
        size = dict(self.sizes("")[0])
        named = "=" in text
        if _THOUSANDS.search(text) or (not named and "," in text and re.search("[xX×]", text)):
            raise UserError(
                f"The comma in the size '{text}' could be part of a number or stand between two. Write "
                "numbers as 4096 or 0.05, with x between them."
            )
        parts = re.split("," if named else "[xX×,]", text)
        try:
            pairs = (part.split("=") for part in parts) if named else zip(size, parts, strict=False)
            for name, written in pairs:
                value = type(size[name.strip()])(written)
                least = min(one[name.strip()] for sizes in self.sweeps.values() for one in sizes)
                if len(parts) > len(size) or not 0 <= value < 2**31 or (value == 0 < least):
                    raise ValueError
                size[name.strip()] = value
        except (KeyError, ValueError):
            example = ",".join(f"{name}={value}" for name, value in self.sizes("")[0].items())
            raise UserError(
                f"'{text}' is not a size of {self.name}. Write {example}, or the numbers with x between."
            ) from None
        return size


def _constants(tree: ast.Module, path: Path) -> dict[str, Any]:
    wanted = "DIMENSIONS", "SWEEPS", "CPU_SWEEP", "VARIANTS", "CPU_VARIANTS", "PEERS", "CROSSOVER"
    found = {}
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                try:
                    found |= {name: ast.literal_eval(value)} if name in wanted and value else {}
                except ValueError:
                    raise UserError(
                        f"{path}, line {node.lineno}: {name} is read without running the file. "
                        "Write its values out."
                    ) from None
    functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    needed = ("DIMENSIONS", "SWEEPS", "inputs", "reference", "flops")
    if missing := [name for name in needed if name not in found and name not in functions]:
        raise UserError(f"{path} is not a study: it lacks {', '.join(missing)}. See docs/lab.md.")
    return found


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _sweeps(constants: Mapping[str, Any], path: Path) -> dict[str, list[Size]]:
    names = _listed(constants["DIMENSIONS"])
    try:
        sweeps = {
            str(sweep): [dict(zip(map(str, names), _listed(size), strict=True)) for size in sizes]
            for sweep, sizes in constants["SWEEPS"].items()
        }
        values = (value for sizes in sweeps.values() for size in sizes for value in size.values())
        if sweeps and all(sweeps.values()) and all(map(math.isfinite, values)):
            return sweeps
    except (AttributeError, TypeError, ValueError):
        pass
    raise UserError(
        f"{path}: SWEEPS must map each name to a list of sizes, with a number for each of {names}."
    )


def open_study(reference: str) -> Study:
    built_in = reference in BUILT_IN
    path = FOLDER / reference / "study.py" if built_in else Path(reference).expanduser()
    if path.suffix.lower() != ".py":
        raise UserError(f"There is no study '{reference}'. Choose {', '.join(BUILT_IN)}, or a .py file.")
    read = read_source(path)
    try:
        tree = ast.parse(read.text)
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from None
    constants = _constants(tree, path)
    sweeps = _sweeps(constants, path)

    def variants(name: str) -> list[Source]:
        return [read_source(path.parent / str(file), built_in) for file in _listed(constants.get(name, []))]

    return Study(
        reference if built_in else str(path.absolute()),
        Source(reference if built_in else path.stem, "py", read.text, "", read.folder, built_in),
        " ".join((ast.get_docstring(tree) or "").partition("\n\n")[0].split()),
        sweeps,
        str(constants.get("CPU_SWEEP", next(iter(sweeps)))),
        variants("VARIANTS"),
        variants("CPU_VARIANTS"),
        _listed(constants.get("PEERS", [])),
        constants.get("CROSSOVER", ""),
    )
