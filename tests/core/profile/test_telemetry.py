import ctypes
import os
from types import SimpleNamespace

import pynvml
import pytest

from llamascope.core.profile import telemetry
from llamascope.core.system import nvml
from llamascope.core.system.environment import Gpu
from llamascope.core.system.nvml import GpuSensors

GPU = Gpu("RTX 4060", "0000:02:00.0", (8, 9), 24, 8 << 30, "12.9")


def refuse(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def sensors(**changes):
    watts = {"0000:01:00.0": 9_000, "0000:02:00.0": 85_000}
    answers = {
        **{name: value for name, value in vars(pynvml).items() if name.startswith(("NVML", "c_nvml"))},
        "nvmlDeviceGetClockInfo": lambda gpu, which: 1000,
        "nvmlDeviceGetMaxClockInfo": lambda gpu, which: 2000,
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: pynvml.nvmlClocksThrottleReasonSwPowerCap,
        "nvmlGpmQueryDeviceSupport": lambda gpu: SimpleNamespace(isSupportedDevice=0),
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByPciBusId": lambda bus: bus,
        "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=70),
        "nvmlDeviceGetProcessUtilization": refuse,
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=123),
        "nvmlDeviceGetPowerUsage": watts.get,
        "nvmlDeviceGetEnforcedPowerLimit": lambda gpu: 115_000,
    }
    return GpuSensors(GPU.pci_bus_id, SimpleNamespace(**answers | changes))


def test_readings_are_of_the_gpu_in_use_whatever_its_number():
    reading = telemetry.TelemetrySampler(GPU, lambda: 0, sensors()).read()
    assert (reading.gpu_percent, reading.gpu_memory_bytes, reading.gpu_power_w, reading.refusals) == (
        70,
        123,
        85,
        {},
    )


def test_where_utilisation_is_refused_our_own_stamps_stand_in_and_the_rest_works(monkeypatch):
    monkeypatch.setattr(telemetry, "time", SimpleNamespace(monotonic=iter([10.0, 10.2]).__next__))
    busy_ns = iter([0, 50_000_000]).__next__
    reading = telemetry.TelemetrySampler(GPU, busy_ns, sensors(nvmlDeviceGetUtilizationRates=refuse)).read()
    assert (reading.gpu_percent, reading.gpu_power_w) == (pytest.approx(25), 85)
    assert reading.refusals == {"utilisation": "NVML answers: Not Supported"}


@pytest.mark.parametrize(
    ("percents", "others"),
    [
        ({"own": 83}, 0),
        ({"own": 20, "living": 80}, 80),
        ({"own": 50, "living": 10, "ended": 40}, 10),
        ({"living": 95}, None),
        ({}, None),
    ],
    ids=["alone", "shared", "after a worker", "in a container", "no sample"],
)
def test_others_on_the_gpu_are_living_processes_and_are_watched_for_two_seconds(
    monkeypatch, percents, others
):
    pids, asked = {"own": os.getpid(), "living": os.getppid(), "ended": 2**30}, []
    samples = [SimpleNamespace(pid=pids[name], smUtil=one) for name, one in percents.items()]
    clock_ns = (round(seconds * 1e9) for seconds in (10, 11.9, 12, 12.2, 14))
    monkeypatch.setattr(nvml, "time", SimpleNamespace(time_ns=clock_ns.__next__))
    gpu = sensors(nvmlDeviceGetProcessUtilization=lambda gpu, since_us: asked.append(since_us) or samples)
    sampler = telemetry.TelemetrySampler(GPU, lambda: 0, gpu)
    assert [sampler.read().gpu_others_percent for _ in range(4)] == [None, others, None, others]
    assert asked == [10_000_000, 12_000_000]


def test_without_nvml_each_reading_is_a_gap_with_a_reason():
    reading = telemetry.TelemetrySampler(GPU, lambda: 0, sensors(nvmlInit=refuse)).read()
    assert reading.gpu_power_w is reading.gpu_memory_bytes is None
    assert "did not start" in reading.refusals["power"]


def test_a_gpu_without_gpm_says_so_and_still_gives_its_clock():
    reading = telemetry.TelemetrySampler(GPU, lambda: 0, sensors()).read()
    assert (reading.gpm_percent, reading.gpm_refusal) == ({}, "NVML answers: Not Supported")
    assert (reading.gpu_clock_share, reading.gpu_throttling) == (0.5, "power cap")


def test_gpm_compares_each_sample_with_the_one_before_and_leaves_out_what_it_refuses():
    addresses, taken = iter([8, 16]), []

    def address(sample):
        return ctypes.cast(sample, ctypes.c_void_p).value

    def answer(query):
        assert [address(query.sample1), address(query.sample2)] == taken[-2:]
        for metric in query.metrics[: query.numMetrics]:
            metric.value = {pynvml.NVML_GPM_METRIC_SM_UTIL: 90, pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL: 30}.get(
                metric.metricId, 0
            )
            metric.nvmlReturn = 0 if metric.value else pynvml.NVML_ERROR_NOT_SUPPORTED
        return query

    hopper = sensors(
        nvmlGpmQueryDeviceSupport=lambda gpu: SimpleNamespace(isSupportedDevice=1),
        nvmlGpmSampleAlloc=lambda: ctypes.cast(next(addresses), pynvml.c_nvmlGpmSample_t),
        nvmlGpmSampleFree=lambda sample: None,
        nvmlGpmSampleGet=lambda gpu, sample: taken.append(address(sample)),
        nvmlGpmMetricsGet=answer,
    )
    sampler = telemetry.TelemetrySampler(GPU, lambda: 0, hopper)
    assert [sampler.read().gpm_percent for _ in range(2)] == [{"sm_busy": 90, "dram_bandwidth": 30}] * 2


def test_a_gpu_that_is_lost_in_mid_run_says_so_until_it_is_back():
    answers = iter([70, None, 60])

    def utilisation(gpu):
        if (percent := next(answers)) is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return SimpleNamespace(gpu=percent)

    sampler = telemetry.TelemetrySampler(GPU, lambda: 0, sensors(nvmlDeviceGetUtilizationRates=utilisation))
    before, lost, after = (sampler.read() for _ in range(3))
    assert (before.refusals, after.refusals, after.gpu_percent) == ({}, {}, 60)
    assert "lost" in lost.refusals["utilisation"]
