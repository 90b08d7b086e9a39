"""The GPU as a place to run kernels: launches from a launch spec, and times by its own clock on a cold L2."""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

import cupy as cp
import numpy as np

from ...core.backend.options import BackendOptions
from ...core.lab.launch_spec import Launch, LaunchPlan
from ...core.lab.sources import Source
from ...core.lab.studies import Size
from ...core.system.errors import UserError
from ...core.system.progress import quiet
from ..cuda.runtime import driver
from ..cuda.runtime.launch import Kernel, Program, call, pinned
from ..cuda.runtime.roofs import measure_roofs
from .build import build
from .cubin import Cubin
from .devices import Call, PythonRunner, Runner

_FLUSHED_L2S = 3


class _UserKernel(Kernel):
    """A kernel with a grid and a block of up to three dimensions."""

    def __init__(self, module: Any, cubin: Cubin, launch: Launch) -> None:
        self.name, self.grid = cubin.function(launch.function), launch.grid
        self.threads = math.prod(launch.block)
        if self.threads > 1024:
            raise UserError(f"A block has at most 1,024 threads, not {self.threads:,}.")
        function = module.get_function(self.name)
        super().__init__(self.name, function, cp.cuda.Stream.null, self.threads, launch.shared, None)
        self.parameter_bytes, self.used = cubin.parameter_bytes(self.name), self.resources(None, None)
        self._launch.block[:] = (*launch.block, 1, 1)[:3]
        self._launch.grid[:] = (*launch.grid, 1, 1, 1)[:3]

    def require_fit(self, arguments: Sequence[Any], size: Size) -> None:
        """It may leave off the last arguments, but the driver would take anything else on trust."""
        widths = [8 if isinstance(one, cp.ndarray) else 4 for one in arguments]
        if self.parameter_bytes != widths[: len(self.parameter_bytes)]:
            arrays = widths[: widths.index(4)]
            numbers = ", ".join(f"{type(value).__name__} {name}" for name, value in size.items())
            raise UserError(
                f"The parameters of {self.name} do not fit the study. It is given {len(arrays)} pointers "
                f"(the output, then the inputs), then {numbers}."
            )


class CudaRunner:
    def __init__(self, cubin: Cubin, plan: LaunchPlan, size: Size) -> None:
        self._module, self._size = cp.cuda.Module(), size
        self._module.load(cubin.data)
        self._kernels = [_UserKernel(self._module, cubin, launch) for launch in plan.launches]
        self._scratch = [cp.empty(plan.scratch, np.float32)] if plan.scratch else []

    def bind(self, out: Any, inputs: Sequence[Any]) -> Call:
        arguments = out, *inputs, *self._size.values(), *self._scratch
        for kernel in self._kernels:
            kernel.require_fit(arguments, self._size)

        def launch() -> None:
            for kernel in self._kernels:
                kernel(kernel.grid[0] if kernel.grid else -(-out.size // kernel.threads), *arguments)

        return launch

    def facts(self) -> dict[str, Any]:
        """The resources of the last kernel that it launches."""
        names = ("registers", "shared_bytes", "spilled_bytes", "occupancy")
        return {name: getattr(self._kernels[-1].used, name) for name in names}


class _Clock:
    """The stream waits at a gate until all is queued, so that no time of Python's is counted."""

    def __init__(self, l2_bytes: int, multiprocessors: int) -> None:
        stream = cp.cuda.Stream.null
        self._gate = Program("gate.cu").kernel("gate", stream, 1)
        self._read = Program("read.cu").kernel("read_all", stream, 256)
        self._opened, self._times = pinned((1,), np.int32), cp.empty(2, np.int64)
        self._flushed, self._blocks = cp.zeros(_FLUSHED_L2S * l2_bytes, np.uint8), 8 * multiprocessors
        self._start, self._end = cp.cuda.Event(), cp.cuda.Event()

    def time_us(self, run: Call) -> float:
        self._opened[0] = 0
        self._gate(1, ctypes.c_uint64(self._opened.ctypes.data), 0, self._times)
        # L2 is flushed by reading, since dirty lines would be written back in the kernel's time.
        self._read(self._blocks, self._flushed, ctypes.c_uint64(self._flushed.size // 16), 1, self._times)
        self._start.record()
        try:
            run()
            self._end.record()
        finally:
            self._opened[0] = 1
        self._end.synchronize()
        return 1e3 * cp.cuda.get_elapsed_time(self._start, self._end)


class GpuDevice:
    most_repetitions = 25

    def __init__(self, device: int) -> None:
        cp.cuda.runtime.setDevice(device)
        cp.cuda.runtime.free(0)  # which makes the context
        found, self._device, self._attributes = driver.gpu(device), device, cp.cuda.Device().attributes
        assert found
        self.hardware, self._architecture = found.name, int(cp.cuda.Device().compute_capability)
        self.values: dict[str, float] = {
            "multiprocessors": found.multiprocessors,
            "shared_limit": self._attributes["MaxSharedMemoryPerBlockOptin"],
        }
        self._clock = _Clock(self._attributes["L2CacheSize"], found.multiprocessors)

    def words(self, count: int, value: int) -> Any:
        self.fill(made := cp.empty(count, np.uint32), value)
        return made

    def fill(self, words: Any, value: int) -> None:
        call("cuMemsetD32_v2", words.data.ptr, value, words.size)

    def put(self, target: Any, array: np.ndarray) -> None:
        if array.size:
            target.set(array)

    def compile(self, source: Source, plan: LaunchPlan, cap: int | None) -> None:
        build(source, self._architecture, plan.defines, cap)

    def runner(self, source: Source, plan: LaunchPlan, size: Size, cap: int | None = None) -> Runner:
        if source.kind == "py":
            return PythonRunner(source, size)
        cubin = build(source, self._architecture, plan.defines, cap).cubin
        if cubin.architecture // 10 != self._architecture // 10 or cubin.architecture > self._architecture:
            raise UserError(f"It is for sm_{cubin.architecture}, and this GPU is sm_{self._architecture}.")
        return CudaRunner(cubin, plan, size)

    def time_us(self, call: Call) -> float:
        return self._clock.time_us(call)

    @functools.cached_property
    def _limits(self) -> tuple[float, float]:
        rates = {roof.kind: roof.rate for roof in measure_roofs(BackendOptions(device=self._device), quiet)}
        return rates["memory"], rates["arithmetic"] / 1e3

    def limits(self, nbytes: int) -> tuple[float, float]:
        return self._limits

    def spoiled(self) -> bool:
        try:
            cp.cuda.runtime.deviceSynchronize()
        except cp.cuda.runtime.CUDARuntimeError:
            return True
        return False
