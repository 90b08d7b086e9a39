"""Standard output and standard error, which may be a terminal, a full disk or a closed pipe."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from ..system.errors import UserError
from ..system.figures import printable


class OutputError(UserError):
    """Standard output takes no more."""

    def __init__(self, cause: OSError) -> None:
        super().__init__(f"Could not write to standard output: {cause.strerror}. Send it to another place.")
        self.closed_pipe = cause.errno in (errno.EPIPE, errno.EINVAL)  # Windows reports the second.


class _Stream:
    """Drops what cannot be written, so that a lost progress line stops no work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._failure: OSError | None = None
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._noting_failure():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._noting_failure():
            self._stream.flush()

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = error
            # Python flushes the stream once more as it exits, and would print a traceback.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


class _Output(_Stream):
    """Once a write has failed, every later one raises too. No control character reaches a terminal."""

    def write(self, text: str) -> int:
        super().write(printable(text) if self._stream.isatty() else text)
        self._raise_failure()
        return len(text)

    def flush(self) -> None:
        super().flush()
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self._failure:
            raise OutputError(self._failure)


@contextlib.contextmanager
def guarded_streams() -> Iterator[None]:
    """Files and pipes get UTF-8 on every system. A stream that was closed at the start is None."""
    before = sys.stdout, sys.stderr
    output, errors = (stream or open(os.devnull, "w") for stream in before)  # noqa: PTH123, SIM115
    sys.stdout, sys.stderr = _Output(output), _Stream(errors)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = output, errors
