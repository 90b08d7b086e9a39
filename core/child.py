"""Runs work that would disturb the window in a child process, which answers in JSON lines."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from . import paths
from .errors import UserError
from .progress import Progress


class Child:
    """One job of `main.py worker`. The child ends by itself if this process dies."""

    def __init__(self, job: str, arguments: Mapping[str, Any], limit_s: float) -> None:
        """`limit_s` is the longest that it may go without a word."""
        self._limit_s = limit_s
        self._messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._noise: deque[str] = deque(maxlen=1)
        self._process = subprocess.Popen(
            [sys.executable, os.fspath(paths.PACKAGE / "main.py"), "worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        self._heard_at = time.monotonic()
        self._request = json.dumps({"job": job, "arguments": arguments})
        threading.Thread(target=self._listen, name="child", daemon=True).start()

    def _listen(self) -> None:
        try:
            with self._process as process:
                assert process.stdin and process.stdout
                print(self._request, file=process.stdin, flush=True)
                for line in process.stdout:
                    self._heard_at = time.monotonic()
                    try:
                        self._messages.put(json.loads(line)["llamascope"])
                    except (ValueError, KeyError, TypeError):
                        self._noise.append(line.strip())
        except OSError as error:
            self._noise.append(str(error))
        finally:
            self._messages.put(None)

    def results(self, progress: Progress) -> Iterator[Any]:
        """What the job yields. `progress` is called ten times a second; if it raises, the job goes on."""
        doing: tuple[str, float | None] = ("Starting", None)
        while True:
            progress(*doing)
            try:
                message = self._messages.get(timeout=0.1)
            except queue.Empty:
                if time.monotonic() - self._heard_at > self._limit_s:
                    self.kill()
                    raise UserError(
                        f"The work gave no sign for {self._limit_s:.0f} s, and was stopped."
                    ) from None
                continue
            match message:
                case {"progress": [text, fraction]}:
                    doing = text, fraction
                case {"result": result}:
                    yield result
                case {"error": text}:
                    raise UserError(text)
                case _:
                    self._messages.put(None)
                    if code := self._process.wait():
                        raise UserError(f"The child process ended with code {code}. {''.join(self._noise)}")
                    return

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def say(**message: Any) -> None:
    """The child's side: send one message."""
    print("\n" + json.dumps({"llamascope": message}), flush=True)


def receive_job() -> tuple[str, dict[str, Any]]:
    """The child's side: read the job, and from then on exit as soon as the parent has gone."""
    request = json.loads(sys.stdin.readline())

    def outlive_nobody() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    # On Windows a blocked read of stdin hangs the loading of DLLs; there the next `say` fails instead.
    if sys.platform != "win32":
        threading.Thread(target=outlive_nobody, daemon=True).start()
    return request["job"], request["arguments"]
