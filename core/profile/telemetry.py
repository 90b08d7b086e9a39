"""How busy the CPU, each of a backend's threads and the GPU are, sampled on a thread of their own."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import psutil

from ..system.cores import usable_cores
from ..system.environment import Gpu
from ..system.nvml import GpuSensors
from .cpu_load import CpuLoad, CpuLoadMeter

PERIOD_S = 0.2
_PLOTTED = ("utilisation", "memory", "power", "power limit")


@dataclass(frozen=True)
class Reading:
    """None is a gap, and `refusals` says why: by "utilisation", "memory" or "power"."""

    at_s: float  # time.monotonic()
    cpu_percent: float  # this process, of the cores that it may use; second hardware threads can pass 100
    gpu: Gpu | None = None
    gpu_percent: float | None = None  # from our own timestamps where NVML refuses "utilisation"
    gpu_memory_bytes: int | None = None
    gpu_power_w: float | None = None
    gpu_power_limit_w: float | None = None
    refusals: Mapping[str, str] = field(default_factory=dict)
    gpu_clock_share: float | None = None  # of its highest listed clock, which a GeForce never reaches
    gpu_throttling: str | None = None
    gpm_percent: Mapping[str, float] = field(default_factory=dict)
    gpm_refusal: str | None = None
    gpu_others_percent: float | None = None  # of the time, running other programs' kernels
    load: CpuLoad = field(default_factory=CpuLoad)  # since the reading before
    thread_percent: Mapping[str, float] = field(default_factory=dict)  # of one core, by the thread's lane


def thread_seconds(ids: Collection[int]) -> dict[int, float]:
    """The CPU time so far of those threads that are alive. macOS does not give it by a thread's id."""
    found: dict[int, float] = {}
    if sys.platform == "linux":  # Its clock for each thread is exact, and far cheaper than psutil's files.
        for id_ in ids:
            with contextlib.suppress(OSError):
                found[id_] = time.clock_gettime(~id_ << 3 | 6)  # as pthread_getcpuclockid makes it
    elif ids:
        with contextlib.suppress(psutil.Error, OSError):
            threads = psutil.Process().threads()
            found = {one.id: one.user_time + one.system_time for one in threads if one.id in ids}
    return found


class ThreadSampler:
    def __init__(self) -> None:
        self._last: tuple[float, dict[int, float]] = time.monotonic(), {}

    def read(self, ids: Mapping[str, int]) -> dict[str, float]:
        """Each thread's percentage of a core since the last call. A thread that is new is left out."""
        (then, before), self._last = self._last, (time.monotonic(), thread_seconds(ids.values()))
        now, after = self._last
        return {
            name: min(100, 100 * (after[id_] - before[id_]) / max(now - then, 1e-6))
            for name, id_ in ids.items()
            if id_ in before and id_ in after
        }


class TelemetrySampler:
    def __init__(
        self, gpu: Gpu | None, gpu_busy_ns: Callable[[], int], sensors: GpuSensors | None = None
    ) -> None:
        """`gpu_busy_ns` is the running total of our own work on the GPU."""
        self._gpu, self._gpu_busy_ns = gpu, gpu_busy_ns
        self._sensors = sensors or (GpuSensors(gpu.pci_bus_id) if gpu else None)
        if self._sensors:
            self._sensors.gpm_percent()
        self._process = psutil.Process()
        self._process.cpu_percent()
        self._last = time.monotonic(), gpu_busy_ns()

    def read(self) -> Reading:
        (then, busy_then), self._last = self._last, (time.monotonic(), self._gpu_busy_ns())
        now, busy_now = self._last
        cpu = self._process.cpu_percent() / usable_cores()
        if (sensors := self._sensors) is None:
            return Reading(now, cpu)
        busy = sensors.utilisation_percent()
        if busy is None:  # A chunk is counted when it is delivered, so one period can hold a little too much.
            busy = min(100, (busy_now - busy_then) / 1e7 / max(now - then, 1e-6))
        figures = busy, sensors.memory_bytes(), sensors.power_w(), sensors.power_limit_w()
        refusals = {name: why for name, why in sensors.refusals.items() if name in _PLOTTED}
        clock_mhz, top_mhz = sensors.clock_mhz(), sensors.top_clock_mhz()
        clock = clock_mhz / top_mhz if clock_mhz and top_mhz else None, sensors.throttling()
        gpm = sensors.gpm_percent() or {}, sensors.refusals.get("gpm")
        return Reading(now, cpu, self._gpu, *figures, refusals, *clock, *gpm, sensors.others_percent())


class Telemetry:
    """Calls `emit` with a reading every `PERIOD_S`, from its own thread, until it is closed."""

    def __init__(
        self,
        find_gpu: Callable[[], Gpu | None],
        gpu_busy_ns: Callable[[], int],
        emit: Callable[[Reading], None],
        find_threads: Callable[[], Mapping[str, int]] = dict,
    ) -> None:
        """`find_threads` gives the system's id for each thread of the backend in use."""
        self._closed = threading.Event()

        def watch() -> None:
            gpu, sampler, meter, threads = None, None, CpuLoadMeter(), ThreadSampler()
            while True:
                in_use = find_gpu()
                if sampler is None or in_use != gpu:
                    gpu, sampler = in_use, TelemetrySampler(in_use, gpu_busy_ns)
                if self._closed.wait(PERIOD_S):
                    return
                emit(replace(sampler.read(), load=meter.lap(), thread_percent=threads.read(find_threads())))

        self._thread = threading.Thread(target=watch, name="telemetry", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(0.5)
