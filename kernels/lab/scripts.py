"""Runs the Python of a study or a kernel, which arrives as text."""

import contextlib
import functools
import importlib.util
import inspect
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core import paths
from ...core.errors import UserError, explain
from ...core.lab.sources import Source


def _module_name(source: Source) -> str:
    return f"llamascope_lab_{source.digest}"


def _on_disk(source: Source) -> Path:
    """Numba caches only what has a file, and for as long as the file is not touched."""
    path = paths.cache() / "lab" / f"{_module_name(source)}.py"
    with contextlib.suppress(OSError, UserError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            paths.write_text(path, source.text)
        return path
    paths.write_text(path := Path(tempfile.mkdtemp(), path.name), source.text)
    return path


@functools.cache
def load(source: Source) -> ModuleType:
    if source.folder and not source.built_in:
        sys.path.append(source.folder)
    spec = importlib.util.spec_from_file_location(_module_name(source), _on_disk(source))
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def _parameters(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # a built-in
        return []


def bound(
    function: Callable[..., Any], arguments: Sequence[Any], offered: Mapping[str, Any]
) -> Callable[[], Any]:
    """`function` with `arguments`, and with those of `offered` that it goes on to name."""
    named = {name: offered[name] for name in _parameters(function)[len(arguments) :] if name in offered}
    return functools.partial(function, *arguments, **named)


def blame(source: Source, error: BaseException) -> str:
    """What went wrong, at the last line of `source` that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if _module_name(source) in frame.filename]
    words = explain(error) if isinstance(error, Exception) else f"It called exit({error})."
    if isinstance(error, SyntaxError):
        lines, words = [error.lineno], error.msg
    words = " ".join(words.split())[:600]
    return f"{source.filename}:{lines[-1]}: {words}" if lines else words
