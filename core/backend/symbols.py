"""Finds a symbol's definition by its name, in the Python and CUDA files that are installed."""

import ast
import functools
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..system import paths
from .code import Symbol

_KINDS = {".py": "py", ".cu": "cu", ".cuh": "cu", ".ptx": "ptx"}
_CUDA_DIRECTIVE = r"^[ \t]*#(?:.*\\\n)*.*"
_NOT_CUDA_CODE = re.compile(rf'//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|{_CUDA_DIRECTIVE}', re.M)
_CLOSERS = {"(": ")", "{": "}"}

Extent = tuple[int, int]
"""A first line and a last, counted from 0."""


class MissingSymbol(LookupError):
    pass


@dataclass(frozen=True)
class Excerpt:
    path: str  # within the package
    kind: str  # "py", "cu" or "ptx"
    text: str


def _python_extents(text: str, names: list[str]) -> Iterator[Extent]:
    scope = ast.parse(text).body
    for depth, name in enumerate(names, 1):
        named = [one for one in scope if isinstance(one, ast.FunctionDef | ast.ClassDef) and one.name == name]
        scope = [inner for one in named for inner in one.body]
        for one in named * (depth == len(names)):
            first = min(part.lineno for part in (one, *one.decorator_list))
            yield first - 1, (one.end_lineno or first) - 1


def _closing(code: str, start: int) -> int:
    """Where the bracket that opens at `start` is closed."""
    depth, opener = 0, code[start]
    for found in re.compile(f"[{opener}{_CLOSERS[opener]}]").finditer(code, start):
        depth += 1 if found[0] == opener else -1
        if depth == 0:
            return found.start()
    return len(code)


def _cuda_definitions(code: str, name: str, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Where each struct or function of one scope has its name, and its opening and closing braces."""
    word = re.escape(name)
    pattern = rf"\b(?:struct|union|class)\s+(?:alignas\(.*\)\s*)?{word}\s*(?={{)|\b{word}\s*(?=\()"
    for found in re.compile(pattern).finditer(code, start, end):
        before, after = code[start : found.start()], found.end()
        if before.count("{") != before.count("}"):
            continue
        if code[after] == "(":
            after = _closing(code, after) + 1
        if body := re.compile(r"\s*(const\s*)?\{").match(code, after):
            yield found.start(), body.end() - 1, _closing(code, body.end() - 1)


def _cuda_extents(text: str, names: list[str]) -> Iterator[Extent]:
    """Overloads give several."""
    for macro in re.finditer(_CUDA_DIRECTIVE, text, re.M):
        if macro[0].replace("(", " ").split()[:2] == ["#define", *names]:
            yield text.count("\n", 0, macro.start()), text.count("\n", 0, macro.end())
    code = _NOT_CUDA_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)
    found = [(0, -1, len(code))]
    for name in names:
        found = [one for _, start, end in found for one in _cuda_definitions(code, name, start + 1, end)]
    for start, _, end in found:
        yield code.count("\n", 0, start), code.count("\n", 0, end)


def _definition(path: Path, name: str) -> str:
    """With the comments above it. Empty if the file has none."""
    text, names = path.read_text("utf-8"), name.split(".")
    if names[-1] not in text:
        return ""
    is_python = path.suffix == ".py"
    lines, pieces = text.split("\n"), []
    for first, last in (_python_extents if is_python else _cuda_extents)(text, names):
        while first and lines[first - 1].lstrip().startswith("#" if is_python else ("//", "template")):
            first -= 1
        pieces.append(textwrap.dedent("\n".join(lines[first : last + 1])))
    return "\n\n".join(pieces)


@functools.cache
def _installed(place: Path, name: str) -> Excerpt:
    files = sorted(place.rglob("*")) if place.is_dir() else [place] * place.exists()
    found = {path: text for path in files if path.suffix in _KINDS and (text := _definition(path, name))}
    if len(found) != 1:
        raise MissingSymbol(f"{name} is defined in {len(found)} files of {place}, and should be in one.")
    ((path, text),) = found.items()
    return Excerpt(path.relative_to(paths.PACKAGE).as_posix(), _KINDS[path.suffix], text)


def excerpt(symbol: Symbol) -> Excerpt:
    if symbol.text is not None:
        return Excerpt(symbol.place, _KINDS.get(Path(symbol.place).suffix, "cu"), symbol.text.rstrip())
    return _installed(paths.PACKAGE / symbol.place, symbol.name)
