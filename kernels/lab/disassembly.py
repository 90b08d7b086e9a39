"""Lists a kernel's PTX and SASS, each line tied to the line of the source that it came from."""

import ast
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...core.lab.launch_spec import DoesNotApply, LaunchPlan, LaunchSpecError, Values
from ...core.lab.listing import CodeListing, Fault, Instruction
from ...core.lab.sources import Source, encoded
from ...core.system.errors import UserError
from .build import MAIN, NO_TOOLS, DidNotCompile, ToolsMissing, build
from .cubin import Cubin

_TIMEOUT_S = 120
_SASS = re.compile(
    r"^\s*\.section\s+\.text\.(?P<function>[^,]+),"
    r'|^\s*//## File "(?P<file>[^"]*)", line (?P<line>\d+)'
    r"|^(?P<label>\.L_\w+):"
    r"|^\s*/\*(?P<address>[0-9a-f]{4,})\*/\s+(?P<text>[^;\n]*?)\s*;"
    r"\s*/\* 0x(?P<low>[0-9a-f]{16}) \*/\s*/\* 0x(?P<high>[0-9a-f]{16}) \*/",
    re.M,
)
_TARGET = re.compile(r"`\((\.L_\w+)\)")


def _nvdisasm(cubin: Cubin) -> str:
    try:
        from cuda.pathfinder import find_nvidia_binary_utility as find
    except ImportError:
        find = shutil.which
    if (program := find("nvdisasm") or shutil.which("nvdisasm")) is None:
        raise ToolsMissing(f"SASS needs nvdisasm, which is not installed. {NO_TOOLS}")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(cubin.data)
        command = [program, "--print-code", "--print-instruction-encoding", "--print-line-info-inline", path]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=False
        )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(f"nvdisasm rejects this machine code: {' '.join(said.split())}")
    return done.stdout.decode(errors="replace")


def disassemble(cubin: Cubin, main: str = MAIN) -> Iterator[Instruction]:
    """Lines are those of the file that has `main` in its name.

    An inlined function's lines come innermost first, and the first that is in that file counts.
    """
    function, line, placed, label = "", None, False, ""
    listed = _nvdisasm(cubin)
    targets = set(_TARGET.findall(listed))
    for found in _SASS.finditer(listed):
        if found["function"]:
            function, line, label = found["function"], None, ""
        elif found["label"]:
            label = found["label"] if found["label"] in targets else label
        elif found["file"] is not None:
            if not placed and main in found["file"]:
                line, placed = int(found["line"]), True
        else:
            address, word, placed = int(found["address"], 16), int(found["high"] + found["low"], 16), False
            offset = cubin.code_offset(function) + address
            text = _TARGET.sub(r"\1", " ".join(found["text"].split()))
            yield Instruction(function, address, offset, text, word, line, label)
            label = ""


def sass_functions(cubin: Cubin) -> dict[str, list[str]]:
    """The labels and instructions of each function."""
    return CodeListing(instructions=list(disassemble(cubin))).functions()


def _ptx_lines(ptx: str) -> Iterator[int | None]:
    main, line = re.search(rf'\.file\s+(\d+) ".*{MAIN}\.cu"', ptx), None
    for text in ptx.split("\n"):
        if main and (found := re.match(rf"\s*\.loc\s+{main[1]} (\d+)", text)):
            line = int(found[1])
        elif text.startswith("}"):
            line = None
        yield line


def _listing(source: Source, architecture: int, values: Values, chosen: dict[str, int]) -> CodeListing:
    launch_spec = source.launch_spec
    if source.kind == "py":
        ast.parse(source.text)
        return CodeListing()
    try:
        plan = launch_spec.plan(values, chosen)
    except DoesNotApply:
        if source.kind == "cu":
            raise
        plan = LaunchPlan(launches=[])  # Code that is already compiled can be listed whatever the size.
    built = build(source, architecture, plan.defines)
    for launch in plan.launches:
        built.cubin.function(launch.function)
    listing = CodeListing(
        built.cubin.architecture,
        built.warnings,
        built.ptx,
        list(_ptx_lines(built.ptx)) if source.kind == "cu" else [],
        encoded(built.cubin.data),
        launch_spec.frozen(plan) if source.kind == "cu" else launch_spec.comments(),
        built.cubin.usage,
    )
    try:
        found = disassemble(built.cubin)
        instructions = [one if source.kind == "cu" else one._replace(line=None) for one in found]
    except UserError as error:
        return replace(listing, no_sass=str(error), tools_missing=isinstance(error, ToolsMissing))
    return replace(listing, instructions=instructions)


def listing_of(source: Source, architecture: int, values: Values, chosen: dict[str, int]) -> CodeListing:
    """What is wrong with `source` is in the listing's faults."""
    try:
        return _listing(source, architecture, values, chosen)
    except DidNotCompile as error:
        return CodeListing(architecture, error.faults)
    except LaunchSpecError as error:
        return CodeListing(architecture, [Fault(error.line, error.words)])
    except SyntaxError as error:
        return CodeListing(architecture, [Fault(error.lineno, error.msg)])
    except (UserError, ValueError) as error:
        return CodeListing(
            architecture, [Fault(None, str(error))], tools_missing=isinstance(error, ToolsMissing)
        )
