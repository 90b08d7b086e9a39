"""Readings of one NVIDIA GPU. Each can be unavailable by itself, and then there is a reason."""

import os
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import psutil

Value = TypeVar("Value")

OTHERS_PERIOD_S = 2.0
"""NVML notes which process has the GPU about five times a second, so a shorter look would be a guess."""

_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_GPM_METRICS = {"sm_busy": 2, "sm_occupancy": 3, "tensor_busy": 5, "dram_bandwidth": 10, "fp32_busy": 12}


class GpuSensors:
    def __init__(self, pci_bus_id: str, nvml: Any = None) -> None:
        """`nvml` stands in for the `pynvml` module in tests."""
        if nvml is None:
            import pynvml as nvml
        self._nvml = nvml
        self.refusals: dict[str, str] = {}  # reading: why it is None
        self._handle, self._failure = None, ""
        self._gpm_samples: list[Any] = []  # the latest last
        self._asked_us = time.time_ns() // 1000  # for the processes' samples
        try:
            nvml.nvmlInit()
            self._handle = nvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
        except nvml.NVMLError as error:
            self._failure = f"NVML did not start: {error}"

    def _read(self, reading: str, query: Callable[..., Value], *arguments: int) -> Value | None:
        if self._handle is None:
            self.refusals[reading] = self._failure
            return None
        try:
            value = query(self._handle, *arguments)
        except self._nvml.NVMLError as error:
            self.refusals[reading] = f"NVML answers: {error}"
            return None
        self.refusals.pop(reading, None)
        return value

    def utilisation_percent(self) -> float | None:
        """The share of time with any kernel running, however few multiprocessors it fills."""
        return self._read("utilisation", lambda gpu: self._nvml.nvmlDeviceGetUtilizationRates(gpu).gpu)

    def others_percent(self) -> float | None:
        """The share of time in which other processes' kernels ran, once every `OTHERS_PERIOD_S`.

        One that has ended is left out, since it may have been our own worker. Where NVML does not list this
        process, as in a container whose ids are not the host's, the others cannot be told from it.
        """
        since_us, now_us = self._asked_us, time.time_ns() // 1000
        if now_us - since_us < 1e6 * OTHERS_PERIOD_S:
            return None
        self._asked_us = now_us
        samples = self._read("others", lambda gpu: self._nvml.nvmlDeviceGetProcessUtilization(gpu, since_us))
        percents = {one.pid: one.smUtil for one in samples or ()}
        if percents.pop(os.getpid(), None) is None:
            return None
        return min(100, sum(percent for pid, percent in percents.items() if psutil.pid_exists(pid)))

    def memory_bytes(self) -> int | None:
        return self._read("memory", lambda gpu: self._nvml.nvmlDeviceGetMemoryInfo(gpu).used)

    def power_w(self) -> float | None:
        return self._read("power", lambda gpu: self._nvml.nvmlDeviceGetPowerUsage(gpu) / 1000)

    def power_limit_w(self) -> float | None:
        return self._read("power limit", lambda gpu: self._nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000)

    def millijoules(self) -> int | None:
        """The whole card's energy since the driver loaded, idle draw included."""
        return self._read("energy", lambda gpu: self._nvml.nvmlDeviceGetTotalEnergyConsumption(gpu))

    def clock_mhz(self) -> int | None:
        return self._read("clock", self._nvml.nvmlDeviceGetClockInfo, self._nvml.NVML_CLOCK_SM)

    def top_clock_mhz(self) -> int | None:
        return self._read("top clock", self._nvml.nvmlDeviceGetMaxClockInfo, self._nvml.NVML_CLOCK_SM)

    def gpm_percent(self) -> dict[str, float] | None:
        """How busy each GPU unit was since the last call, at least 100 ms ago. The first call gives {}."""
        return self._read("gpm", self._sample_gpm)

    def _sample_gpm(self, gpu: Any) -> dict[str, float]:
        nvml, samples = self._nvml, self._gpm_samples
        if not samples:
            if not nvml.nvmlGpmQueryDeviceSupport(gpu).isSupportedDevice:
                raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)
            fresh = [nvml.nvmlGpmSampleAlloc() for _ in range(2)]
            for sample in fresh:
                weakref.finalize(self, nvml.nvmlGpmSampleFree, sample)
            nvml.nvmlGpmSampleGet(gpu, fresh[1])
            samples += fresh
            return {}
        nvml.nvmlGpmSampleGet(gpu, samples[0])
        samples.reverse()
        query = nvml.c_nvmlGpmMetricsGet_t(nvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_METRICS), *samples)
        for metric, number in zip(query.metrics, _GPM_METRICS.values(), strict=False):
            metric.metricId = number
        answers = zip(_GPM_METRICS, nvml.nvmlGpmMetricsGet(query).metrics, strict=False)
        return {name: one.value for name, one in answers if not one.nvmlReturn and one.value >= 0}

    def throttling(self) -> str | None:
        """What holds the clock down: empty when nothing does."""
        bits = self._read("throttling", self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        if bits is None:
            return None
        return ", ".join(sorted({why for bit, why in _THROTTLES.items() if bits & bit}))

    def driver(self) -> str | None:
        return self._read("driver", lambda gpu: self._nvml.nvmlSystemGetDriverVersion())
