"""Makes glibc's malloc return freed memory to the system. Elsewhere these functions do nothing.

It gives each new thread an arena of its own, up to eight a core, and each keeps what was once loaded there.
Every load has a new thread, so a long day of switching would otherwise hold on to gigabytes.
"""

import ctypes
import sys

_M_ARENA_MAX = -8


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def share_one_arena() -> None:
    """Make later threads share one arena. The GIL serialises them anyway."""
    _call("mallopt", _M_ARENA_MAX, 1)


def give_back() -> None:
    _call("malloc_trim", 0)
