"""Ctrl-C ends the program quietly, wherever it lands."""

import _thread
import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

EXIT_CODE = 130  # as a shell reports it
_AGAIN_S = 0.02


@contextlib.contextmanager
def ending_quietly() -> Iterator[None]:
    """Python drops a KeyboardInterrupt inside a callback from C, which LLVM often makes. Raise it again."""
    usual = sys.unraisablehook

    def hook(dropped: Any) -> None:
        if isinstance(dropped.exc_value, KeyboardInterrupt):
            threading.Timer(_AGAIN_S, _thread.interrupt_main).start()
        else:
            usual(dropped)

    sys.unraisablehook = hook
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(EXIT_CODE)
    finally:
        sys.unraisablehook = usual
