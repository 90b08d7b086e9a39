"""Compiles CUDA with NVRTC, and keeps the machine code of our own sources on disk."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cupy

from ...core import paths
from ...core.errors import UserError

nvrtc: Any = cupy.cuda.nvrtc

FOLDER = Path(__file__).parent
_KEPT = 200  # cubins: one for each source, model shape and precision


class CompileError(RuntimeError):
    def __init__(self, name: str, log: str) -> None:
        super().__init__(f"{name} did not compile:\n{log}")
        self.log = log


class Translation(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # warnings


def translate(name: str, text: str, headers: Mapping[str, str], options: Sequence[str]) -> Translation:
    texts, names = ([each.encode() for each in column] for column in (headers.values(), headers))
    program = nvrtc.createProgram(text, name, texts, names)
    try:
        nvrtc.compileProgram(program, list(options))
        ptx = nvrtc.getPTX(program).decode(errors="replace")
        cubin = nvrtc.getCUBIN(program) + b"\0"  # CuPy drops the last byte, as if it ended a string
        return Translation(cubin, ptx, nvrtc.getProgramLog(program))
    except nvrtc.NVRTCError as error:
        raise CompileError(name, nvrtc.getProgramLog(program)) from error
    finally:
        nvrtc.destroyProgram(program)


def compile_cubin(source: str, architecture: int, shape: str = "") -> bytes:
    """The machine code of one `.cu` file. `shape` is the text of the `shape.h` that it may include."""
    headers = {path.name: path.read_text("utf-8") for path in sorted(FOLDER.glob("*.cuh"))} | {
        "shape.h": shape
    }
    text = (FOLDER / source).read_text("utf-8")
    options = [f"-arch=sm_{architecture}", "-std=c++17", "-default-device"]
    digest = hashlib.sha256(repr((text, headers, options, nvrtc.getVersion())).encode()).hexdigest()
    kept = paths.cache() / "cuda" / f"{digest[:32]}.cubin"
    with contextlib.suppress(OSError):
        return kept.read_bytes()
    cubin = translate(source, text, headers, options).cubin
    with contextlib.suppress(OSError, UserError):  # without a cache it is only compiled again
        kept.parent.mkdir(parents=True, exist_ok=True)
        paths.write_whole(kept, cubin)
        for old in sorted(kept.parent.glob("*.cubin"), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
            old.unlink()
    return cubin
