"""Lists a backend's machine code, from the sources, the compiler and the options that it runs with.

A part's `compiled` is a source, a colon, and the names of some functions. The source is a `.cu` file, a
module of `kernels/cpu` that has `ENTRIES`, or `traced` for the generated vector kernels. `{encoding}` stands
for each type of weight in the model, and `{gemv}` for each of its matmul kernels.
"""

import functools
import importlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from ...core.backend import instructions
from ...core.backend.code import MachineCode
from ...core.model.weights import Weights
from ...core.system.disk_cache import DiskCache
from ...core.system.progress import Progress
from ..cpu.codegen import build
from ..cuda.fused.header import decoding_source
from ..cuda.fused.layout import Layout
from ..cuda.fused.tuning import Hardware, tuning_for
from ..cuda.runtime import driver
from ..lab.build import NO_TOOLS, ToolsMissing
from ..lab.cubin import Cubin
from ..lab.disassembly import disassemble as read_sass

Functions = dict[str, list[str]]

_CACHE = DiskCache("assembly", most_entries=16)
_STAND_IN, _STAND_IN_NAME = Hardware(90, 132, 50 << 20, 227 << 10), "an H100"
_NUMBA_NAME = re.compile(r"_?_ZN10llamascope\w+")


def cpu_module(source: str) -> Any:
    """The optimised LLVM module from which `build` emits that source's object code."""
    from ..cpu.codegen import isa, llvm, vector_dsl

    if source == "traced":
        kernels = build.traced_kernels(isa.chosen())
        return llvm.optimised([vector_dsl.trace(kernels)], kernels, llvm.host())

    from ..cpu.codegen import jit

    build.sleeping_library()  # This loads the traced kernels, which Numba must be able to link to.
    entries = importlib.import_module(f"..cpu.{source}", __package__).ENTRIES
    return llvm.optimised(jit.sources(entries), [entry.__name__ for entry in entries], llvm.host())


def _with_callees(functions: Functions, names: list[str]) -> Functions:
    """Those of `names`, and the Python functions that they call and LLVM has not inlined.

    Numba wraps an entry in a C function that only calls it. The entry has the same name, and takes its place.
    """
    wanted = [name if name in functions else f"_{name}" for name in names]  # as macOS spells them
    for name in wanted:
        called = dict.fromkeys(_NUMBA_NAME.findall("\n".join(functions[name])))
        wanted += [one for one in called if one in functions and one not in wanted]
    plain = functools.partial(_NUMBA_NAME.sub, lambda found: instructions.unmangled(found[0]))
    titles = [*names, *map(plain, wanted[len(names) :])]
    return {title: list(map(plain, functions[name])) for title, name in zip(titles, wanted, strict=True)}


def _assembly(source: str, names: list[str], progress: Progress) -> MachineCode:
    from ..cpu.codegen import isa, llvm

    host, chosen = llvm.host(), isa.chosen().name
    language = instructions.language_of(host.triple)

    def emit() -> bytes:
        progress("Compiling CPU kernels", None)
        text = host.machine().emit_assembly(cpu_module(source))
        return json.dumps(instructions.assembly_functions(text, language)).encode()

    functions = json.loads(_CACHE.get_or_make((build.fingerprint(), chosen, source), emit))
    return MachineCode(language, f"this processor ({host.cpu})", _with_callees(functions, names))


def _target(device: int) -> tuple[Hardware, str]:
    if driver.unavailable_reason() or not (gpu := driver.gpu(device)):
        return _STAND_IN, f"{_STAND_IN_NAME} (sm_{_STAND_IN.architecture}), as no GPU can be used here"

    import cupy

    from ..cuda.fused.backend import this_hardware

    with cupy.cuda.Device(device):
        hardware = this_hardware()
    return hardware, f"this {gpu.name} (sm_{hardware.architecture})"


def _sass(source: str, names: list[str], weights: Weights, device: int, progress: Progress) -> MachineCode:
    progress("Compiling the CUDA kernels for this model", None)
    (hardware, target), shape = _target(device), ""
    if source in ("graph.cu", "persistent.cu"):
        tuning = tuning_for(hardware, Layout(weights.tuned_like or weights), source == "persistent.cu")
        source, shape = decoding_source(Layout(weights), tuning)
    try:
        from ..cuda.runtime.compiler import compile_cubin, nvrtc

        nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise ToolsMissing(f"SASS needs NVIDIA's compiler, which could not be loaded. {NO_TOOLS}") from error
    functions: Functions = {name: [] for name in names}
    for one in read_sass(Cubin(compile_cubin(source, hardware.architecture, shape))):
        if one.function in functions:
            functions[one.function] += [f"{one.label}:"] * bool(one.label) + [one.text]
    return MachineCode("sass", target, functions)


def _encodings(weights: Weights) -> list[str]:
    """The one with the most weights comes first."""
    counts: Counter[str] = Counter()
    for tensor in weights.multiplied():
        counts[tensor.encoding] += tensor.rows * tensor.columns
    return [encoding for encoding, _ in counts.most_common()]


def _gemv_kernels(weights: Weights) -> list[str]:
    return list(dict.fromkeys(part.kernel for part in Layout(weights).multiplied()))


_PLACEHOLDERS: dict[str, Callable[[Weights], list[str]]] = {"{encoding}": _encodings, "{gemv}": _gemv_kernels}


def _names(patterns: str, weights: Weights) -> Iterator[str]:
    for pattern in patterns.split():
        if placeholder := next((one for one in _PLACEHOLDERS if one in pattern), None):
            yield from (pattern.replace(placeholder, value) for value in _PLACEHOLDERS[placeholder](weights))
        else:
            yield pattern


def disassemble(compiled: str, weights: Weights, device: int, progress: Progress) -> MachineCode:
    source, _, patterns = compiled.partition(":")
    names = list(_names(patterns, weights))
    if source.endswith(".cu"):
        return _sass(source, names, weights, device, progress)
    return _assembly(source, names, progress)
