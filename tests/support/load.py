"""A machine whose load is what a test says, whatever else is running."""

from llamascope.core.profile.cpu_load import CpuLoad, CpuLoadMeter


def two_cores(others, seconds=0.2):
    """An interval in which other programs used so many of two cores, and we used the rest, up to one."""
    left_s = (2 - others) * seconds
    return CpuLoad(seconds, others * seconds, left_s, min(left_s, seconds), seconds, 2, 2)


def others_use(monkeypatch, cores):
    """Every reading in this process is then such an interval."""
    monkeypatch.setattr(CpuLoadMeter, "lap", lambda meter: two_cores(cores))
