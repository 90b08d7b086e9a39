"""How Numba is used here: on records and bare pointers, with no Python objects and no exceptions.

Such code needs nothing of Numba once it is compiled, so a warm start does not even import it. Anything that
can raise would need it, such as a `range` whose step is not a constant.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic as _intrinsic

from . import vector_dsl
from .llvm import PREFIX

intrinsic: Any = _intrinsic
_njit: Any = numba.njit
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

FLOATS = types.CPointer(types.float32)

# What compiled functions take, besides int, bool, float, and records annotated with their dtype.
Float32: TypeAlias = Annotated[Any, types.float32]
Floats: TypeAlias = Annotated[Any, FLOATS]

_waiting: list[Any] = []


def compiled(function: Callable[..., Any]) -> Any:
    """A function that other compiled code calls. Define it above its callers."""
    _waiting.append(_njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function))
    return _waiting[-1]


def _parameters(function: Callable[..., Any]) -> tuple[Any, ...]:
    plain = {int: types.int64, bool: types.boolean, float: types.float64}
    kinds = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    named = (plain[kind] if kind in plain else kind.__metadata__[0] for kind in kinds)
    return tuple(numba.from_dtype(kind) if isinstance(kind, np.dtype) else kind for kind in named)


def sources(entries: Sequence[Callable[..., None]]) -> list[str]:
    """LLVM modules that have each of `entries` as a C function of the same name."""
    # Left to itself, Numba would compile a function again for every constant that it is called with.
    while _waiting:
        _waiting[0].compile(_parameters(_waiting[0].py_func))
        _waiting.pop(0).disable_compile()

    def source(entry: Callable[..., None]) -> str:
        function: Any = numba.cfunc(types.void(*_parameters(entry)), **_OPTIONS)(entry)
        return function.inspect_llvm().replace(function.native_name, entry.__name__)

    return [source(entry) for entry in entries]


def external(kernel: Callable[..., Any]) -> Any:
    """A traced kernel, as compiled code calls it."""
    kinds: dict[Any, Any] = {
        None: types.void,
        vector_dsl.Int: types.int64,
        vector_dsl.Float: types.float32,
        vector_dsl.Double: types.float64,
        vector_dsl.Bytes: types.int64,
        vector_dsl.Floats: FLOATS,
        vector_dsl.Ints: types.CPointer(types.int32),
    }
    result, parameters = vector_dsl.signature(kernel)
    arguments: list[Any] = [kinds[kind] for kind in parameters]
    return types.ExternalFunction(PREFIX + kernel.__name__, kinds[result](*arguments))


@intrinsic
def call(typing: Any, address: Any, *arguments: Any) -> Any:
    """Call the C function at `address`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        passed = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), passed)

    bundle: Any = types.StarArgTuple.from_types(arguments)
    return types.void(types.int64, bundle), emit


def _indexer(kind: Any, size: int) -> Any:
    @intrinsic
    def index(typing: Any, base: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            as_bytes = builder.inttoptr if isinstance(base, types.Integer) else builder.bitcast
            first = as_bytes(values[0], vector_dsl.I8.as_pointer())
            found = builder.gep(first, [builder.mul(values[1], vector_dsl.I64(size))])
            return builder.bitcast(found, context.get_value_type(kind))

        return kind(base, types.int64), emit

    return index


def pointer_into(element: Any) -> Any:
    """A function of (address or pointer, index) that points to that element of an array."""
    return _indexer(types.CPointer(numba.from_dtype(np.dtype(element))), np.dtype(element).itemsize)


def record_in(record: np.dtype[Any]) -> Any:
    """A function of (address, index) that gives that record of an array, in place."""
    return _indexer(numba.from_dtype(record), record.itemsize)


floats, doubles = map(pointer_into, (np.float32, np.float64))
shorts, ints, longs = map(pointer_into, (np.int16, np.int32, np.int64))
