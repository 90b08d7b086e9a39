"""Lists the machine code that Numba makes of a CPU kernel."""

import re
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.extending import is_jitted

from ...core.backend.instructions import assembly_functions, language_of, unmangled
from ...core.lab.listing import CodeListing
from ...core.lab.sources import Source
from ...core.lab.studies import Size
from . import scripts
from .cases import StudyCase
from .devices import PythonRunner

_NOT_NUMBA = (
    "This kernel compiles nothing with numba.njit. Its work is done by Python or by a library, so it has no "
    "assembly of its own."
)
# What Numba puts around a function: the ways in from Python and from C, and its memory management.
_PLUMBING = re.compile(r"_?(_ZN7cpython|cfunc\.|__gufunc__|NRT_|nrt_|\.dtor)")


def _plain_name(symbol: str) -> str:
    name = unmangled(symbol)
    return "the body of a prange loop" if "parfor_gufunc" in name else name


def _signatures(source: Source, case: StudyCase, size: Size) -> list[tuple[Any, Any]]:
    """Each Numba function that the harness reaches from Python, with the types that it is given."""
    module, out = scripts.load(source), np.empty_like(case.expected)
    kernel: Any = getattr(module, "kernel", None)
    if is_jitted(kernel):
        arguments: Any = scripts.bound(kernel, (out, *case.inputs), size)
        return [(kernel, tuple(map(numba.typeof, (*arguments.args, *arguments.keywords.values()))))]
    jitted = [one for one in vars(module).values() if is_jitted(one)]
    if jitted:  # Only a call shows what plain Python passes to them.
        PythonRunner(source, size).bind(out, [array.copy() for array in case.inputs])()
    return [(function, signature) for function in jitted for signature in function.signatures]


def assembly_of(source: Source, case: StudyCase, size: Size) -> CodeListing:
    language, assembly = language_of(llvmlite.binding.get_process_triple()), dict[str, list[str]]()
    for function, signature in _signatures(source, case, size):
        # Compiled anew, because Numba cannot list what it has loaded from its cache.
        fresh: Any = numba.jit(locals=function.locals, **function.targetoptions)(function.py_func)
        fresh.compile(signature)
        for symbol, lines in assembly_functions(fresh.inspect_asm(signature), language).items():
            if not _PLUMBING.match(symbol):
                name = _plain_name(symbol)
                alike = sum(known.partition(" #")[0] == name for known in assembly)
                assembly[f"{name} #{alike + 1}" if alike else name] = list(map(_without_mangling, lines))
    scripts.record_compiled()
    return CodeListing(language=language, assembly=assembly, no_assembly="" if assembly else _NOT_NUMBA)


def _without_mangling(line: str) -> str:
    """Mangled names are hundreds of characters long, and differ from one compile to the next."""
    line = re.sub(r"(\.const\.pickle[a-z]+)\.[\w.]+", r"\1", line)
    return re.sub(r"[\w.]*_ZN[\w.]+", lambda found: _plain_name(found[0]).replace(" ", "_"), line)
