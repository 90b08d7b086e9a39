"""What the harness needs of the place where a kernel runs, and the processor as one such place."""

import functools
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import threadpoolctl

from ...core.lab.launch_spec import LaunchPlan
from ...core.lab.sources import Source
from ...core.lab.studies import Size
from ...core.system.environment import cpu_info
from ...core.system.errors import UserError
from . import scripts

Call = Callable[[], Any]
"""Runs a kernel once. It gives None, or else a library's own array that holds the result."""


class Runner(Protocol):
    """A kernel that is ready for one size."""

    def bind(self, out: Any, inputs: Sequence[Any]) -> Call: ...

    def facts(self) -> dict[str, Any]:
        """Gives fields of a `LabResult`."""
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

    def runner(self, source: Source, plan: LaunchPlan, size: Size, cap: int | None = None) -> Runner: ...

    def compile(self, source: Source, plan: LaunchPlan, cap: int | None) -> None:
        """Compile now what `runner` will need. Any thread may call this."""
        ...

    def time_us(self, call: Call) -> float: ...

    def limits(self, nbytes: int) -> tuple[float, float]:
        """The bandwidth limit in GB/s for a working set of `nbytes`, and the peak TFLOPS."""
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


class CpuDevice:
    """Its caches are not flushed, so its limit is that of a plain read of as many bytes."""

    most_repetitions = 200

    def __init__(self, threads: int) -> None:
        self.hardware, self.values, self._threads = cpu_info(), dict[str, float](), threads
        if "numba" not in sys.modules:  # It refuses a change once its threads are there.
            os.environ["NUMBA_NUM_THREADS"] = str(threads)
        threadpoolctl.threadpool_limits(threads, "blas")

    def words(self, count: int, value: int) -> np.ndarray:
        whole = np.full(count + 16, value, np.uint32)
        return whole[-whole.ctypes.data % 64 // 4 :][:count]

    def fill(self, words: np.ndarray, value: int) -> None:
        words.fill(value)

    def put(self, target: np.ndarray, array: np.ndarray) -> None:
        target[...] = array

    def runner(self, source: Source, plan: LaunchPlan, size: Size, cap: int | None = None) -> Runner:
        return PythonRunner(source, size)

    def compile(self, source: Source, plan: LaunchPlan, cap: int | None) -> None:
        """Python is compiled as it is run."""

    def time_us(self, call: Call) -> float:
        start_ns = time.perf_counter_ns()
        call()
        return (time.perf_counter_ns() - start_ns) / 1e3

    def limits(self, nbytes: int) -> tuple[float, float]:
        """It first waits for the threads of the last library, which spin on for a while, to go to sleep."""
        for _ in range(50):
            busy_s = time.process_time()
            time.sleep(0.01)
            if time.process_time() - busy_s < 0.002:
                break
        share = max(1024, min(nbytes, 1 << 30) // self._threads // 1024 * 1024)
        return _read_gb_s(share, self._threads), _tflops(self._threads)

    def spoiled(self) -> bool:
        return False


@functools.cache
def _read_gb_s(bytes_a_thread: int, threads: int) -> float:
    from ..cpu.roofs import read_gb_s

    return read_gb_s(bytes_a_thread, threads)


@functools.cache
def _tflops(threads: int) -> float:
    from ..cpu.roofs import f32_gflop_s

    return f32_gflop_s(threads) / 1e3
