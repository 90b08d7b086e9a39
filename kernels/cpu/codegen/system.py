"""What compiled code needs of the operating system: a clock, locks, and ways to give up its core."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .vector_dsl import I32, I64, VOID, Int, Variable, call, constant

_NAP_US = 50
_WINDOWS = sys.platform == "win32"
_CLOCK_GIVES_RESULT = sys.version_info < (3, 13)
_LOCK_WORDS = 16  # more than any system's mutex or condition variable takes
_PROCESS_POWER_THROTTLING, _IGNORE_TIMER_RESOLUTION = 4, 0x4  # for SetProcessInformation
_LOCKING = (
    ("pthread_mutex_lock", "AcquireSRWLockExclusive"),
    ("pthread_mutex_unlock", "ReleaseSRWLockExclusive"),
    ("pthread_cond_wait", "SleepConditionVariableSRW"),
    ("pthread_cond_broadcast", "WakeAllConditionVariable"),
)


def clock_ns() -> Int:
    """The clock of `time.perf_counter_ns`, from the interpreter's own function, which needs no GIL."""
    if _CLOCK_GIVES_RESULT:
        return call("system_clock", I64)
    now = Variable(constant(0, I64))
    call("system_clock", I32, now.address)
    return now.value


def give_way() -> None:
    """Let another thread have this core, if one is waiting for it."""
    call("system_yield", I32)


def nap() -> None:
    """Sleep for a moment. Windows counts in milliseconds, and needs `precise_sleeps` even for that."""
    call("system_sleep", VOID, constant(1 if _WINDOWS else _NAP_US, I32))


KERNELS = (clock_ns, give_way, nap)


def _library() -> Any:
    return ctypes.CDLL("kernel32" if _WINDOWS else None)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def symbols() -> dict[str, int]:
    """The addresses of the functions that `KERNELS` call."""
    functions = {
        "system_clock": ctypes.pythonapi[
            "_PyTime_GetPerfCounter" if _CLOCK_GIVES_RESULT else "PyTime_PerfCounterRaw"
        ],
        "system_yield": _library()["SwitchToThread" if _WINDOWS else "sched_yield"],
        "system_sleep": _library()["Sleep" if _WINDOWS else "usleep"],
    }
    return {name: _address(function) for name, function in functions.items()}


@functools.cache
def _windows_timers() -> Any:
    """Unless told not to, Windows 11 ignores the timer resolution of a process whose window is hidden."""
    this_process, state = ctypes.c_void_p(-1), (ctypes.c_uint32 * 3)(1, _IGNORE_TIMER_RESOLUTION, 0)
    _library().SetProcessInformation(this_process, _PROCESS_POWER_THROTTLING, state, ctypes.sizeof(state))
    return ctypes.CDLL("winmm")


@contextlib.contextmanager
def precise_sleeps() -> Iterator[None]:
    """Have sleeps and time-outs end within a millisecond. Windows otherwise rounds them up to 15.6 ms."""
    with contextlib.ExitStack() as stack:
        if _WINDOWS:
            _windows_timers().timeBeginPeriod(1)
            stack.callback(_windows_timers().timeEndPeriod, 1)
        yield


def locking() -> tuple[int, ...]:
    """The addresses of the functions that lock a mutex, unlock it, wait for a condition and wake all."""
    return tuple(_address(_library()[windows if _WINDOWS else posix]) for posix, windows in _LOCKING)


def mutex_and_conditions(conditions: int) -> np.ndarray:
    """A row of memory for a mutex, and one for each condition variable. On Windows zeros are ready to use."""
    rows = np.zeros((1 + conditions, _LOCK_WORDS), np.int64)
    for index, row in enumerate(() if _WINDOWS else rows):
        _library()["pthread_cond_init" if index else "pthread_mutex_init"](row.ctypes, None)
    return rows
