"""What compiled code needs of the operating system: a clock, and two ways to give up its core."""

import ctypes
import sys
from typing import Any

from .trace import I32, I64, VOID, Int, Variable, call, constant

_NAP_US = 50
_WINDOWS = sys.platform == "win32"
_CLOCK_GIVES_RESULT = sys.version_info < (3, 13)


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
    """Sleep for a moment. Windows counts in milliseconds."""
    call("system_sleep", VOID, constant(1 if _WINDOWS else _NAP_US, I32))


KERNELS = (clock_ns, give_way, nap)


def symbols() -> dict[str, int]:
    """The addresses of the functions that `KERNELS` call."""
    library: Any = ctypes.CDLL("kernel32" if _WINDOWS else None)
    functions = {
        "system_clock": ctypes.pythonapi[
            "_PyTime_GetPerfCounter" if _CLOCK_GIVES_RESULT else "PyTime_PerfCounterRaw"
        ],
        "system_yield": library["SwitchToThread" if _WINDOWS else "sched_yield"],
        "system_sleep": library["Sleep" if _WINDOWS else "usleep"],
    }
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}
