"""Resumable, cancellable downloads. A file gets its real name only after its hash is checked.

`huggingface_hub` starts a file afresh after a cancel and cannot be interrupted while it waits.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ..system.errors import UserError
from ..system.progress import Progress
from .network import POLL_S, explaining, in_background, request_options

_CHUNK_BYTES = 1 << 16
_ATTEMPTS = 3  # consecutive broken connections that brought no new bytes

_mirror: str | None = None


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
    git_sha1: str | None = None  # the only hash that the Hub gives for a small file
    elsewhere: str | None = None  # its address, if it is not on the Hub

    @property
    def url(self) -> str:
        from huggingface_hub import hf_hub_url

        return self.elsewhere or hf_hub_url(
            self.repository, self.name, revision=self.revision, endpoint=endpoint()
        )

    def stream(self, start: int, stop: int, waiting: Callable[[], None]) -> Iterator[bytes]:
        """Bytes `start` to `stop`, or fewer if the server has fewer. `waiting` may raise to cancel."""
        return in_background(self._resuming(self.url, start, stop), waiting)

    def _resuming(self, url: str, start: int, stop: int) -> Generator[bytes, None, None]:
        from huggingface_hub.utils import hf_raise_for_status, http_stream_backoff, httpx

        failures = 0
        with explaining(f"{self.repository}:{self.name}", url):
            while start < stop:
                headers = {"Accept-Encoding": "identity", "Range": f"bytes={start}-{stop - 1}"}
                options = request_options(not self.elsewhere, headers)
                with http_stream_backoff("GET", url, **options) as response:
                    hf_raise_for_status(response)
                    position = start if response.status_code == 206 else 0  # a server may ignore the range
                    try:
                        for chunk in response.iter_bytes(_CHUNK_BYTES):
                            if new := chunk[max(0, start - position) : stop - position]:
                                yield new
                                start, failures = start + len(new), 0
                            position += len(chunk)
                            if position >= stop and response.status_code != 206:
                                break
                        return
                    except httpx.TransportError as error:  # huggingface_hub 1 mishandles one that escapes
                        broken, failures = error, failures + 1
                if failures >= _ATTEMPTS:
                    raise broken


def download(
    files: Sequence[Remote], folder: Path, label: str, progress: Progress, recheck: bool = False
) -> None:
    """Download, in order, each file that is missing or has the wrong size or (with `recheck`) hash."""
    total, done = max(1, sum(file.size for file in files)), 0

    def report(received: int) -> None:
        fraction = (done + received) / total
        progress(f"Downloading {label}: {fraction * total / 1e6:,.0f} of {total / 1e6:,.0f} MB", fraction)

    for file in files:
        target = folder / file.name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with _locked(target, lambda: report(0)):
                if not has_size(target, file.size) or (recheck and not _is_intact(file, target, report)):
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
def _locked(target: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Wait for any other process that is fetching `target`."""
    import filelock

    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"))
    while not lock.is_locked:
        waiting()
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(timeout=POLL_S)
    try:
        yield
    finally:
        lock.release()


def _digest_so_far(file: Remote, stored: BinaryIO, report: Callable[[int], None]) -> "hashlib._Hash":
    digest = hashlib.sha256() if file.sha256 else hashlib.sha1(b"blob %d\0" % file.size)
    stored.seek(0)
    while chunk := stored.read(16 * _CHUNK_BYTES):
        digest.update(chunk)
        report(min(stored.tell(), file.size))
    return digest


def _is_intact(file: Remote, target: Path, report: Callable[[int], None]) -> bool:
    with target.open("rb") as stored:
        return (file.sha256 or file.git_sha1) in (None, _digest_so_far(file, stored, report).hexdigest())


def _fetch(file: Remote, target: Path, report: Callable[[int], None]) -> None:
    expected = file.sha256 or file.git_sha1
    # The partial file is named for its hash, so that a new revision never continues an old one.
    partial = target.with_name(f".{target.name}.{(expected or file.revision)[:12]}.part")
    with partial.open("a+b") as output:
        digest = _digest_so_far(file, output, report)
        for chunk in file.stream(output.tell(), file.size, lambda: report(output.tell())):
            output.write(chunk)
            digest.update(chunk)
            report(output.tell())
        output.flush()
        os.fsync(output.fileno())
    if not has_size(partial, file.size) or (expected and digest.hexdigest() != expected):
        partial.unlink()
        raise UserError(
            f"{file.name} arrived with the wrong hash, and was deleted. Try again, or change the mirror."
        )
    partial.replace(target)
