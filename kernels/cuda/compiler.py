"""Compiles our CUDA sources with NVRTC, and keeps the results on disk."""

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import cupy

from ...core import paths
from ...core.errors import UserError

nvrtc: Any = cupy.cuda.nvrtc

FOLDER = Path(__file__).parent
_KEPT = 200  # cubins: one for each source, model shape and precision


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
    texts, names = ([each.encode() for each in column] for column in (headers.values(), headers))
    program = nvrtc.createProgram(text, source, texts, names)
    try:
        nvrtc.compileProgram(program, options)
        cubin = nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"{source} did not compile:\n{nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)
    with contextlib.suppress(OSError, UserError):  # without a cache it is only compiled again
        kept.parent.mkdir(parents=True, exist_ok=True)
        paths.write_whole(kept, cubin)
        for old in sorted(kept.parent.glob("*.cubin"), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
            old.unlink()
    return cubin
