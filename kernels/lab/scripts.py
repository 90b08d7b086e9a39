"""Runs the Python of a study or a kernel, which arrives as text."""

import contextlib
import functools
import hashlib
import inspect
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core.lab.sources import Source
from ...core.system import paths
from ...core.system.disk_cache import DiskCache
from ...core.system.errors import UserError, explain

_NUMBA_DIGESTS = DiskCache("lab-digests", most_entries=1024)  # Numba does not check the files that it loads.
_loaded: list[Path] = []


def _module_name(source: Source) -> str:
    return f"llamascope_lab_{source.digest}"


def _on_disk(source: Source) -> Path:
    """Numba caches only what has a file, and for as long as the file is not touched."""
    path, text = paths.cache() / "lab" / f"{_module_name(source)}.py", source.text.encode("utf-8", "replace")
    with contextlib.suppress(OSError, UserError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_bytes() != text:
            paths.write_whole(path, text)
        for compiled in _numba_files(path):
            if _NUMBA_DIGESTS.get(str(compiled)) != _digest(compiled):
                compiled.unlink()
        _loaded.append(path)
        return path
    paths.write_whole(path := Path(tempfile.mkdtemp(), path.name), text)
    return path


def _numba_files(script: Path) -> list[Path]:
    return list(script.parent.glob(f"__pycache__/{script.stem}.*.nb[ci]"))


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def record_compiled() -> None:
    """Keep the hashes of what Numba has cached so far. A later load removes any file that does not match."""
    for compiled in (file for script in _loaded for file in _numba_files(script)):
        with contextlib.suppress(OSError):
            if _NUMBA_DIGESTS.get(str(compiled)) != (digest := _digest(compiled)):
                _NUMBA_DIGESTS.put(str(compiled), digest)


@functools.cache
def load(source: Source) -> ModuleType:
    if source.folder and not source.built_in:
        sys.path.append(source.folder)
    module = sys.modules[_module_name(source)] = ModuleType(_module_name(source))
    module.__file__ = str(_on_disk(source))
    # From the text, which is decoded already: an import would trust a cached .pyc, and a `coding:` comment.
    exec(compile(source.text, module.__file__, "exec"), vars(module))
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
