"""From CUDA, PTX or a cubin to machine code, with each complaint at its line. This needs no GPU."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...core.lab.listing import Fault
from ...core.lab.sources import Source
from ...core.system import pip
from ...core.system.errors import UserError
from .cubin import Cubin

MAIN = "llamascope-kernel"  # what the compiler knows the source as, whatever the user calls it
_HEADER = Path(__file__).with_name("lab.cuh")
# Launch bounds would overrule a cap on registers.
_UNBOUNDED = "#undef __launch_bounds__\n#define __launch_bounds__(...)\n#line 1\n"
_COMPLAINT = re.compile(
    r"(?:(?P<file>.+?)(?:\((?P<line>\d+)\):|, line (?P<ptx>\d+);)|ptxas\b.*?)\s*"
    r"(?P<grade>(?:catastrophic )?error|warning|fatal)(?: #[\w-]+)?\s*: (?P<words>.*)"
)
NO_TOOLS = f"Run {pip.install_extra('nvrtc')}; with a GPU, put cuda12 or cuda13 for nvrtc."


class ToolsMissing(UserError):
    """NVIDIA's compiler or disassembler is not installed."""


class DidNotCompile(UserError):
    def __init__(self, source: Source, faults: list[Fault]) -> None:
        super().__init__(next(fault for fault in faults if fault.fatal).within(source.filename))
        self.faults = faults


@dataclass(frozen=True)
class Built:
    cubin: Cubin
    ptx: str = ""
    warnings: tuple[Fault, ...] = ()


def _faults(log: str, kind: str) -> Iterator[Fault]:
    for found in filter(None, map(_COMPLAINT.match, log.splitlines())):
        line, words = found["ptx" if kind == "ptx" else "line"], found["words"]
        if found["line"] and MAIN not in found["file"]:
            line, words = None, f"{Path(found['file']).name}:{line}: {words}"
        if "aborted due to errors" not in words:
            yield Fault(int(line) if line else None, words, found["grade"] != "warning")


def _refusal(source: Source, log: str) -> DidNotCompile:
    faults = list(_faults(log, source.kind))
    unexplained = [] if any(fault.fatal for fault in faults) else [Fault(None, " ".join(log.split()))]
    return DidNotCompile(source, faults + unexplained)


@functools.cache
def _toolkit_headers() -> str | None:
    from cuda.pathfinder import find_nvidia_header_directory

    return find_nvidia_header_directory("cudart")


def _from_cuda(source: Source, architecture: int, defines: Mapping[str, int], cap: int | None) -> Built:
    from ..cuda.runtime.compiler import CompileError, translate

    options = [f"-arch=sm_{architecture}", "-std=c++17", "-default-device", "-lineinfo"]
    options += [f"-I{folder}" for folder in (source.folder, _toolkit_headers()) if folder]
    options += [f"-maxrregcount={cap}"] * bool(cap)
    # Not -D, which would also reach the compiler's own headers.
    names = "".join(f"#define {name} {value}\n" for name, value in defines.items())
    text = names + (_UNBOUNDED if cap else "#line 1\n") + source.text
    headers = {_HEADER.name: _HEADER.read_text("utf-8"), **dict(source.headers)}
    try:
        done = translate(f"{MAIN}.cu", text, headers, options)
    except CompileError as error:
        raise _refusal(source, error.log) from None
    return Built(Cubin(done.cubin), done.ptx, tuple(_faults(done.log, source.kind)))


def _from_ptx(source: Source, architecture: int) -> Built:
    from cuda.bindings import nvjitlink  # pyright: ignore[reportAttributeAccessIssue]

    options, text = [f"-arch=sm_{architecture}", "-lineinfo"], source.text.encode("ascii", "replace")
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), f"{MAIN}.ptx")
        nvjitlink.complete(linker)
        nvjitlink.get_linked_cubin(linker, cubin := bytearray(nvjitlink.get_linked_cubin_size(linker)))
    except nvjitlink.nvJitLinkError as error:
        nvjitlink.get_error_log(linker, log := bytearray(nvjitlink.get_error_log_size(linker)))
        raise _refusal(source, log.decode(errors="replace").strip("\0") or str(error)) from None
    finally:
        nvjitlink.destroy(linker)
    return Built(Cubin(bytes(cubin)), source.text)


def build(source: Source, architecture: int, defines: Mapping[str, int], cap: int | None = None) -> Built:
    """`cap` is the most registers that a thread may have."""
    return _build(source, architecture, tuple(defines.items()), cap)


@functools.lru_cache(maxsize=256)
def _build(source: Source, architecture: int, defines: tuple[tuple[str, int], ...], cap: int | None) -> Built:
    if source.kind == "cubin":
        return Built(Cubin(source.machine_code))
    try:
        if source.kind == "ptx":
            return _from_ptx(source, architecture)
        return _from_cuda(source, architecture, dict(defines), cap)
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ToolsMissing(f"NVIDIA's compiler could not be loaded ({cause}). {NO_TOOLS}") from error
