"""How many threads this process can really run at once."""

import functools
import math
import os
import subprocess
import sys
from pathlib import Path

import psutil


def cgroup_quota(root: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> int | None:
    """The CPUs that the tightest enclosing control group allows, or None when none sets a limit."""
    groups = [root]
    for line in _words(own):
        if line.startswith("0::"):
            group = Path(line[3:].lstrip("/"))
            groups += [root / part for part in (group, *group.parents)]
    limits = [_words(group / "cpu.max") for group in groups]
    limits.append(_words(root / "cpu/cpu.cfs_quota_us") + _words(root / "cpu/cpu.cfs_period_us"))
    shares = [int(limit[0]) / int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdigit()]
    return max(1, math.floor(min(shares))) if shares else None


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _allowed_cpus() -> list[int]:
    affinity = getattr(psutil.Process(), "cpu_affinity", None)  # macOS has none
    return affinity() if affinity else list(range(os.cpu_count() or 1))


def _cpu_list(text: str) -> set[int]:
    """The numbers in a kernel list such as `0-3,8`."""
    spans = [part.split("-") for part in text.split(",")]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def _fast_physical_cores(allowed: list[int]) -> int:
    """Cores among `allowed`, without second hardware threads or, where they are known, efficiency cores."""
    if sys.platform == "darwin":
        ask = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
        answer = subprocess.run(ask, capture_output=True, text=True, check=False).stdout.strip()
        if answer.isdigit():
            return int(answer)
    fast = {cpu for text in _words(Path("/sys/devices/cpu_core/cpus")) for cpu in _cpu_list(text)}
    siblings = {
        text
        for cpu in fast.intersection(allowed) or allowed
        for text in _words(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
    }
    return len(siblings) or min(len(allowed), psutil.cpu_count(logical=False) or len(allowed))


@functools.cache
def usable_cores() -> int:
    """The default thread count: physical performance cores, within the affinity mask and the CPU quota."""
    cores = _fast_physical_cores(_allowed_cpus())
    return min(cores, cgroup_quota() or cores)


def threads_beside_window() -> int:
    """The default thread count while the window is open: one core is left to draw it."""
    return max(1, usable_cores() - 1)
