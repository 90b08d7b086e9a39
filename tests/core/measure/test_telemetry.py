from types import SimpleNamespace

import pynvml
import pytest

from llamascope.core.ladder import Gpu
from llamascope.core.measure import telemetry
from llamascope.core.measure.nvml import GpuSensors

GPU = Gpu("RTX 4060", "0000:02:00.0", (8, 9), 24, 8 << 30, "12.9")


def refuse(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


def sensors(**changes):
    watts = {"0000:01:00.0": 9_000, "0000:02:00.0": 85_000}
    answers = {
        "NVMLError": pynvml.NVMLError,
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByPciBusId": lambda bus: bus,
        "nvmlDeviceGetUtilizationRates": lambda gpu: SimpleNamespace(gpu=70),
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=123),
        "nvmlDeviceGetPowerUsage": watts.get,
        "nvmlDeviceGetEnforcedPowerLimit": lambda gpu: 115_000,
    }
    return GpuSensors(GPU.pci_bus_id, SimpleNamespace(**answers | changes))


def test_readings_are_of_the_gpu_in_use_whatever_its_number():
    reading = telemetry.Sampler(GPU, lambda: 0, sensors()).read()
    assert (reading.gpu_percent, reading.gpu_memory_bytes, reading.gpu_power_w, reading.refusals) == (
        70,
        123,
        85,
        {},
    )


def test_where_utilisation_is_refused_our_own_stamps_stand_in_and_the_rest_works(monkeypatch):
    monkeypatch.setattr(telemetry, "time", SimpleNamespace(monotonic=iter([10.0, 10.2]).__next__))
    busy_ns = iter([0, 50_000_000]).__next__
    reading = telemetry.Sampler(GPU, busy_ns, sensors(nvmlDeviceGetUtilizationRates=refuse)).read()
    assert (reading.gpu_percent, reading.gpu_power_w) == (pytest.approx(25), 85)
    assert reading.refusals == {"utilisation": "NVML answers: Not Supported"}


def test_without_nvml_each_reading_is_a_gap_with_a_reason():
    reading = telemetry.Sampler(GPU, lambda: 0, sensors(nvmlInit=refuse)).read()
    assert reading.gpu_power_w is reading.gpu_memory_bytes is None
    assert "did not start" in reading.refusals["power"]
