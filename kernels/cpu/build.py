"""Compiles the CPU kernels, keeps their machine code on disk, and loads it."""

import contextlib
import functools
import hashlib
import importlib.metadata
import itertools
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core import paths
from ...core.backend import Compiler
from ...core.errors import UserError
from ...core.progress import Progress, quiet

if TYPE_CHECKING:
    from .isa import Isa
    from .machine import Library

_BUILDS_KEPT = 4  # a home folder may serve several machines or installations
_DIGEST_BYTES = hashlib.sha256().digest_size

_lock = threading.RLock()
_code: dict[str, bytes] = {}
_libraries: dict[str, "Library"] = {}


@functools.cache
def fingerprint() -> str:
    """A name for everything that the machine code depends on."""
    from .machine import host

    sources = [*sorted(Path(__file__).parent.glob("*.py")), paths.PACKAGE / "core" / "encodings.py"]
    versions = [importlib.metadata.version(name) for name in ("numba", "llvmlite")]
    setting = repr((versions, sys.version_info[:2], host().triple, host().cpu, sorted(host().features)))
    return hashlib.sha256(b"".join([setting.encode(), *map(Path.read_bytes, sources)])).hexdigest()[:16]


def _folder() -> Path:
    return paths.cache() / "cpu-kernels" / fingerprint()


def _stored(name: str) -> bytes | None:
    """The machine code called `name`, if it is on disk and whole."""
    try:
        data = (_folder() / name).read_bytes()
    except OSError:
        return None
    digest, code = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


def _store(name: str, code: bytes) -> None:
    """Keep `code` for the next process, if the cache can be written, and drop the oldest builds."""
    with contextlib.suppress(OSError, UserError):
        _folder().mkdir(parents=True, exist_ok=True)
        paths.write_whole(_folder() / name, hashlib.sha256(code).digest() + code)
        others = sorted(set(_folder().parent.iterdir()) - {_folder()}, key=lambda path: -path.stat().st_mtime)
        for old in others[_BUILDS_KEPT - 1 :]:
            shutil.rmtree(old, ignore_errors=True)


def _machine_code(name: str, make: Callable[[], bytes], progress: Progress) -> bytes:
    code = _stored(name)
    if code is None:
        if name not in _code:
            progress("Compiling CPU kernels", None)
        code = _code.get(name) or make()
        _store(name, code)
    _code[name] = code
    return code


def _library(
    name: str, make: Callable[[], bytes], progress: Progress, below: "Library | None" = None, key: str = ""
) -> "Library":
    from .machine import Library

    code = _machine_code(name, make, progress)
    if name + key not in _libraries:
        _libraries[name + key] = Library(code, below)
    return _libraries[name + key]


def _numba_code(module: str) -> bytes:
    """The machine code of a module's `ENTRIES`."""
    from . import jit, machine

    entries = importlib.import_module(module, __package__).ENTRIES
    return machine.object_code(jit.sources(entries), [entry.__name__ for entry in entries], machine.host())


def traced_kernels(isa: "Isa") -> dict[str, Callable[..., Any]]:
    """Every kernel to trace, by name."""
    from . import layout, matmul, system, vectors

    kernels: dict[str, Callable[..., Any]] = {kernel.__name__: kernel for kernel in system.KERNELS}
    kernels |= {kernel.__name__: functools.partial(kernel, isa) for kernel in vectors.KERNELS}
    for kernel, encoding in itertools.product((matmul.multiply, matmul.unpack_row), layout.ENCODINGS):
        kernels[f"{kernel.__name__}_{encoding}"] = functools.partial(kernel, isa, encoding)
    return kernels


def _traced_code(isa: "Isa") -> bytes:
    from . import machine, trace

    kernels = traced_kernels(isa)
    return machine.object_code([trace.trace(kernels)], kernels, machine.host())


def scalar_library(progress: Progress = quiet) -> "Library":
    """The teaching rungs' matmul."""
    with _lock:
        return _library("scalar", lambda: _numba_code(".scalar"), progress)


def _on_traced_kernels(module: str, progress: Progress) -> "Library":
    """A module's `ENTRIES`, on the kernels of the chosen instruction set."""
    from . import isa, machine, system, vectors

    chosen = isa.chosen()
    with _lock:
        machine.provide(system.symbols())
        kernels = _library(chosen.name, lambda: _traced_code(chosen), progress)
        names = [kernel.__name__ for kernel in (*system.KERNELS, *vectors.KERNELS)]
        machine.provide({machine.PREFIX + name: kernels.address(name) for name in names})
        return _library(module, lambda: _numba_code(f".{module}"), progress, kernels, chosen.name)


def tuned_library(progress: Progress = quiet) -> "Library":
    """The token loop."""
    return _on_traced_kernels("forward", progress)


def sleeping_library(progress: Progress = quiet) -> "Library":
    """The threads of `threads-condvar`."""
    return _on_traced_kernels("sleeping", progress)


def _is_warm() -> bool:
    from .isa import chosen

    return all(name in _code or _stored(name) for name in ("scalar", chosen().name, "forward", "sleeping"))


def _warm() -> None:
    scalar_library()
    tuned_library()
    sleeping_library()


COMPILER = Compiler(_is_warm, _warm)
