"""Runs the Python of a study or a kernel, which arrives as text."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core.lab.listing import Fault
from ...core.lab.sources import Source
from ...core.system import paths
from ...core.system.disk_cache import DiskCache
from ...core.system.errors import UserError, explain

_NUMBA_DIGESTS = DiskCache("lab-digests", most_entries=1024)  # Numba does not check the files that it loads.
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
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


def is_numbas(error: BaseException) -> bool:
    """Whether Numba could not compile something. This does not import it."""
    return type(error).__module__.startswith("numba.")


def fault_of(source: Source, error: BaseException) -> Fault:
    """What went wrong, at the line that Numba blames, or else the last of `source` that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if _module_name(source) in frame.filename]
    words = explain(error) if isinstance(error, Exception) else f"It called exit({error})."
    words = _TERMINAL_CODE.sub("", words)
    if isinstance(error, SyntaxError):
        lines, words = [error.lineno], error.msg
    elif is_numbas(error):
        # Numba names the innermost place first.
        named = re.search(rf'{_module_name(source)}\.py(?:", line | \()(\d+)', words)
        place = getattr(error, "loc", None)
        if named:
            lines.append(int(named[1]))
        elif place and _module_name(source) in place.filename:
            lines.append(place.line)
        words = _numba_cause(words.partition(": ")[2])
    return Fault(lines[-1] if lines else None, " ".join(words.split())[:600])


def _numba_cause(message: str) -> str:
    """The sentence that matters, out of a report that can list dozens of overloads."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith("Failed in ")] or [message]
    specific = re.search(r"raised a specific error:\s*\w+: (?!Failed in )(.*)", message)
    if call := next((line.removeprefix(">>> ") for line in lines if line.startswith(">>> ")), None):
        return f"Numba cannot compile {call}" + (f": {specific[1]}" if specific else " for these types.")
    return f"Numba cannot compile this: {lines[0]}"


def blame(source: Source, error: BaseException) -> str:
    fault = fault_of(source, error)
    return fault.within(source.filename) if fault.line else fault.words
