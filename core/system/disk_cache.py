"""The one way to keep something that can be made again: compiled kernels and validation verdicts.

An entry is its content behind that content's SHA-256. One that is cut off or otherwise damaged reads as
missing, so its user makes it again.
"""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import paths
from .errors import UserError

_DIGEST_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class DiskCache:
    """A key is any value whose `repr` names everything that the content depends on."""

    name: str  # of its folder in the cache folder
    most_entries: int  # the oldest beyond this are removed

    def path(self, key: object) -> Path:
        return paths.cache() / self.name / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.entry"

    def get(self, key: object) -> bytes | None:
        try:
            data = self.path(key).read_bytes()
        except OSError:
            return None
        digest, content = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
        return content if hashlib.sha256(content).digest() == digest else None

    def put(self, key: object, content: bytes) -> None:
        """A cache that cannot be written is no fault: the content is only made again next time."""
        path = self.path(key)
        with contextlib.suppress(OSError, UserError):
            path.parent.mkdir(parents=True, exist_ok=True)
            paths.write_whole(path, hashlib.sha256(content).digest() + content)
            entries = sorted(path.parent.glob("*.entry"), key=lambda entry: entry.stat().st_mtime_ns)
            for old in entries[: -self.most_entries]:
                old.unlink()

    def get_or_make(self, key: object, make: Callable[[], bytes]) -> bytes:
        if (content := self.get(key)) is None:
            self.put(key, content := make())
        return content
