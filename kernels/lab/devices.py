"""What the harness needs of the place where a kernel runs, and the processor as one such place."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import threadpoolctl

from ...core.cores import usable_cores
from ...core.errors import UserError
from ...core.lab.recipe import Plan
from ...core.lab.sources import Source
from ...core.lab.studies import Size
from ...core.measure.environment import cpu_info
from . import scripts

Call = Callable[[], Any]
"""Runs a kernel once. It gives None, or else a library's own array that holds the result."""


class Runner(Protocol):
    """A kernel that is ready for one size."""

    def bind(self, out: Any, inputs: Sequence[Any]) -> Call: ...

    def facts(self) -> dict[str, Any]:
        """Fields of a `Row`."""
        ...


class Device(Protocol):
    hardware: str
    values: dict[str, float]  # that a `lab:` comment may name
    most_repetitions: int

    def words(self, count: int, value: int) -> Any:
        """A new array of 32-bit words."""
        ...

    def fill(self, words: Any, value: int) -> None: ...

    def put(self, target: Any, array: np.ndarray) -> None: ...

    def runner(self, source: Source, plan: Plan, size: Size, cap: int | None = None) -> Runner: ...

    def compile(self, source: Source, plan: Plan, cap: int | None) -> None:
        """Get ahead with `runner`'s work, on any thread."""
        ...

    def time_us(self, call: Call) -> float: ...

    def limits(self, nbytes: int) -> tuple[float, float]:
        """GB/s for that many bytes, and TFLOPS."""
        ...

    def spoiled(self) -> bool:
        """Whether an error has left it useless to this process."""
        ...


def to_host(array: Any) -> np.ndarray:
    """From NumPy, CuPy or PyTorch."""
    if hasattr(array, "cpu"):
        return array.cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


class PythonRunner:
    def __init__(self, source: Source, size: Size) -> None:
        self._module, self._size = scripts.load(source), size
        if not any(callable(getattr(self._module, name, None)) for name in ("kernel", "prepare")):
            raise UserError(f"{source.filename} has no function called `kernel`.")

    def bind(self, out: Any, inputs: Sequence[Any]) -> Call:
        if not hasattr(self._module, "kernel"):
            return scripts.bound(self._module.prepare, (out, *inputs), self._size)()
        kernel = scripts.bound(self._module.kernel, (out, *inputs), self._size)

        def call() -> None:
            kernel()

        return call

    def facts(self) -> dict[str, Any]:
        return {}


class Processor:
    """Its caches are not flushed, so its limit is that of a plain read of as many bytes."""

    most_repetitions = 200

    def __init__(self) -> None:
        self.hardware, self.values = cpu_info(), dict[str, float]()
        os.environ.setdefault("NUMBA_NUM_THREADS", str(usable_cores()))
        threadpoolctl.threadpool_limits(usable_cores(), "blas")

    def words(self, count: int, value: int) -> np.ndarray:
        whole = np.full(count + 16, value, np.uint32)
        return whole[-whole.ctypes.data % 64 // 4 :][:count]

    def fill(self, words: np.ndarray, value: int) -> None:
        words.fill(value)

    def put(self, target: np.ndarray, array: np.ndarray) -> None:
        target[...] = array

    def runner(self, source: Source, plan: Plan, size: Size, cap: int | None = None) -> Runner:
        return PythonRunner(source, size)

    def compile(self, source: Source, plan: Plan, cap: int | None) -> None:
        """Python is compiled as it is run."""

    def time_us(self, call: Call) -> float:
        start_ns = time.perf_counter_ns()
        call()
        return (time.perf_counter_ns() - start_ns) / 1e3

    def limits(self, nbytes: int) -> tuple[float, float]:
        return _read_gb_s(max(1024, min(nbytes, 1 << 30) // usable_cores() // 1024 * 1024)), _tflops()

    def spoiled(self) -> bool:
        return False


@functools.cache
def _read_gb_s(bytes_a_thread: int) -> float:
    from ..cpu.roofs import read_gb_s

    return read_gb_s(bytes_a_thread, usable_cores())


@functools.cache
def _tflops() -> float:
    from ..cpu.roofs import f32_gflop_s

    return f32_gflop_s(usable_cores()) / 1e3
