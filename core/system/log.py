"""The log file, which holds only the tracebacks of unexpected errors."""

import contextlib
import logging
import platform
import threading
import traceback
from collections.abc import Callable
from logging.handlers import RotatingFileHandler
from pathlib import Path

from . import paths
from .environment import versions
from .errors import EXPECTED, explain

_MOST_BYTES = 10**6  # then it becomes llamascope.log.1

_lock = threading.Lock()
watchers: list[Callable[[BaseException], object]] = []  # each is told of every bug, on the bug's own thread


def path() -> Path:
    return paths.home() / "llamascope.log"


def write(error: BaseException) -> bool:
    """Append `error`'s traceback, and say whether that worked."""
    software = ", ".join(f"{name} {version}" for name, version in versions().items())
    words = f"{platform.platform()}, {software}\n{''.join(traceback.format_exception(error))}"
    with _lock, contextlib.suppress(OSError):
        path().parent.mkdir(parents=True, exist_ok=True)
        file = _LogFile(path(), "a", _MOST_BYTES, 1, "utf-8", errors="backslashreplace")
        with contextlib.closing(file):
            file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
            file.emit(logging.makeLogRecord({"msg": words}))
        return True
    return False


class _LogFile(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        raise  # The default prints a second traceback, and carries on as if all were well.


def report(error: Exception) -> str:
    """What to tell the user about `error`. If it is a bug, it is logged first."""
    if not isinstance(error, EXPECTED):
        write(error)
        for watcher in watchers:
            watcher(error)
    return explain(error)
