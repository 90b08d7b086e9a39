"""Fetching a file: resumable, quick to cancel, and under its own name only once it is whole and checked.

`huggingface_hub` starts a file afresh after a cancel and cannot be interrupted while it waits.
"""

import contextlib
import hashlib
import os
import queue
import re
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from ..errors import UserError
from ..progress import Progress

_CHUNK_BYTES = 1 << 16
_TIMEOUT_S = (10, 60)  # to connect, and between bytes
_POLL_S = 0.05
_ATTEMPTS = 3  # in a row that bring nothing new

_mirror: str | None = None


class Unreachable(UserError):
    """The server did not answer, or stopped answering."""


def use_mirror(url: str | None) -> None:
    """Download from `url` rather than from HF_ENDPOINT or huggingface.co; None undoes that."""
    global _mirror
    _mirror = _address(url) if url and url.strip() else None


def endpoint() -> str:
    return _mirror or _address(os.environ.get("HF_ENDPOINT") or "https://huggingface.co")


def _address(url: str) -> str:
    if not re.fullmatch(r"(?i)https?://[^/\s]\S*", url.strip()):
        raise UserError(f"The mirror '{url}' is not a web address. It must begin with https:// or http://.")
    return url.strip().rstrip("/")


@dataclass(frozen=True)
class Remote:
    """A file in a repository."""

    repository: str
    revision: str
    name: str
    size: int
    sha256: str | None = None
    git_sha1: str | None = None  # what the Hub gives for a small file
    elsewhere: str | None = None  # its address, if it is not on the Hub

    @property
    def url(self) -> str:
        return self.elsewhere or f"{endpoint()}/{self.repository}/resolve/{self.revision}/{quote(self.name)}"


def stream(
    url: str, what: str, waiting: Callable[[], None], start: int = 0, stop: int | None = None
) -> Generator[bytes, None, None]:
    """Bytes `start` to `stop` of `url`. A thread reads the socket, so `waiting` can always raise."""
    chunks: queue.Queue[bytes | Exception | None] = queue.Queue(64)
    abandoned = threading.Event()

    def offer(item: bytes | Exception | None) -> bool:
        while not abandoned.is_set():
            with contextlib.suppress(queue.Full):
                chunks.put(item, timeout=_POLL_S)
                return True
        return False

    def receive() -> None:
        try:
            with contextlib.closing(_body(url, what, start, stop)) as body:
                if all(map(offer, body)):
                    offer(None)
        except Exception as error:
            offer(error)

    threading.Thread(target=receive, name="download", daemon=True).start()
    try:
        while True:
            try:
                item = chunks.get(timeout=_POLL_S)
            except queue.Empty:
                waiting()
                continue
            if isinstance(item, Exception):
                raise item
            if item is None:
                return
            yield item
    finally:
        abandoned.set()


def _body(url: str, what: str, start: int, stop: int | None) -> Generator[bytes, None, None]:
    import requests
    from huggingface_hub import constants, get_token

    if constants.HF_HUB_OFFLINE:
        raise UserError(f"{what} is not downloaded, and HF_HUB_OFFLINE forbids it. Unset that variable.")
    headers = {"Accept-Encoding": "identity", "User-Agent": "llamascope"}
    if start or stop is not None:
        headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
    if url.startswith(endpoint() + "/") and (token := get_token()):
        headers["Authorization"] = f"Bearer {token}"  # requests drops it on a redirect to another host
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_S) as response:
            _check_status(response, what)
            position = start if response.status_code == 206 else 0  # a server may ignore the range
            for chunk in response.iter_content(_CHUNK_BYTES):
                yield chunk[max(0, start - position) : None if stop is None else stop - position]
                position += len(chunk)
                if stop is not None and position >= stop:
                    return
    except (requests.RequestException, ValueError) as error:
        raise Unreachable(
            f"Could not reach {url.split('/')[2].rpartition('@')[2]} for {what}: you may be offline. "
            "Check the connection or set a mirror, and try again; a download carries on where it stopped."
        ) from error


def _check_status(response: Any, what: str) -> None:
    status, code = response.status_code, response.headers.get("X-Error-Code")
    host = urlsplit(response.url).hostname
    if code == "GatedRepo":
        raise UserError(
            f"{what} is gated. Accept its terms on its page at huggingface.co, then run `hf auth login` or "
            "set HF_TOKEN."
        )
    if status in (401, 404):  # the Hub does not tell a stranger whether a private repository exists
        raise UserError(
            f"{what} was not found at {host}. Check the name; if it is private, run `hf auth login` or set "
            "HF_TOKEN."
        )
    if status >= 400:
        raise UserError(f"{host} refused {what} with HTTP {status}. Try again later, or set a mirror.")


def download(files: Sequence[Remote], folder: Path, label: str, progress: Progress) -> None:
    """Bring whichever of `files` are not yet in `folder`, in order."""
    total, done = max(1, sum(file.size for file in files)), 0

    def report(received: int) -> None:
        fraction = (done + received) / total
        progress(f"Downloading {label}: {fraction * total / 1e6:,.0f} of {total / 1e6:,.0f} MB", fraction)

    for file in files:
        target = folder / file.name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with _alone(target, lambda: report(0)):
                if not has_size(target, file.size):
                    _fetch(file, target, report)
        except OSError as error:
            raise UserError(
                f"Could not write {target}: {error.strerror}. Make room, or set LLAMASCOPE_CACHE to another "
                "folder."
            ) from error
        done += file.size


def has_size(path: Path, size: int) -> bool:
    try:
        return path.stat().st_size == size
    except OSError:
        return False


@contextlib.contextmanager
def _alone(target: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Wait for any other process that is fetching `target`."""
    import filelock

    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"))
    while not lock.is_locked:
        waiting()
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(timeout=_POLL_S)
    try:
        yield
    finally:
        lock.release()


def _fetch(file: Remote, target: Path, report: Callable[[int], None]) -> None:
    expected = file.sha256 or file.git_sha1
    digest = hashlib.sha256() if file.sha256 else hashlib.sha1(b"blob %d\0" % file.size)
    # The draft is named for its content, so that a new revision never continues an old one.
    draft = target.with_name(f".{target.name}.{(expected or file.revision)[:12]}.part")
    with draft.open("a+b") as output:
        output.seek(0)
        while chunk := output.read(16 * _CHUNK_BYTES):
            digest.update(chunk)
            report(min(output.tell(), file.size))
        for chunk in _rest(file, output.tell(), report):
            output.write(chunk)
            digest.update(chunk)
        output.flush()
        os.fsync(output.fileno())
    if not has_size(draft, file.size) or (expected and digest.hexdigest() != expected):
        draft.unlink()
        raise UserError(
            f"{file.name} arrived with the wrong hash, and was deleted. Try again, or change the mirror."
        )
    draft.replace(target)


def _rest(file: Remote, have: int, report: Callable[[int], None]) -> Iterator[bytes]:
    """The bytes of `file` from `have` on, asking again when a connection breaks after bringing some."""
    what, failures = f"{file.repository}:{file.name}", 0

    def waiting() -> None:
        report(have)

    while have < file.size:
        before = have
        try:
            for chunk in stream(file.url, what, waiting, have, file.size):
                yield chunk
                have += len(chunk)
                waiting()
            return
        except Unreachable:
            failures = 1 if have > before else failures + 1
            if failures >= _ATTEMPTS or not have:
                raise
