"""The files and folders of a checkpoint, on this machine or on the Hub, read a range of bytes at a time."""

import contextlib
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..system.errors import UserError
from ..system.paths import matching
from ..text.files import decode
from .side_files import refuse_by_content

Bytes = NDArray[np.uint8]

MAX_VOCABULARY_BYTES = 64 * 10**6
"""For whatever holds a vocabulary: a tokenizer's file, or a GGUF header."""

MAX_TEXT_BYTES = 10 * 10**6
"""For a safetensors header, and for a model's other text files."""


class File(ABC):
    name: str
    size: int

    @abstractmethod
    def _read(self, offset: int, count: int) -> Bytes: ...

    def read(self, offset: int, count: int) -> Bytes:
        self.require(offset + count)
        return self._read(offset, count)

    def require_unchanged(self) -> None:  # noqa: B027 - only a local file can be written over
        """Raise if the file was overwritten since its header was read."""

    def head(self, count: int) -> bytes:
        return self.read(0, min(count, self.size)).tobytes()

    def require(self, size: int) -> None:
        if size > self.size:
            raise UserError(
                f"{self.name} is cut short: its header needs {size:,} bytes and the file has {self.size:,}. "
                "Download it again."
            )

    def damaged(self, cause: str) -> UserError:
        return UserError(f"{self.name} is damaged: {cause}. Download it again.")

    def checked(self) -> "File":
        """Itself, unless its first bytes show a failed download or a format that cannot be read."""
        refuse_by_content(self.name, self.head(256))
        return self

    def require_at_most(self, count: int, limit: int, what: str) -> None:
        """Bound a count in the header before anything is allocated for it."""
        if count > limit:
            raise self.damaged(f"its header claims {count:,} {what}, and the limit is {limit:,}")

    def whole(self, limit: int = MAX_VOCABULARY_BYTES) -> bytes:
        if self.size > limit:
            raise UserError(
                f"{self.name} has {self.size:,} bytes, and the limit for it is {limit:,}. Choose another."
            )
        return self.head(self.size)

    def text(self, limit: int = MAX_TEXT_BYTES) -> str:
        """Only Unicode is accepted, or one bad byte would have a whole vocabulary read as Windows-1252."""
        data = self.whole(limit)
        try:
            return decode(data, self.name, unicode_only=True)
        except UserError as error:
            raise UserError(f"{str(error).removesuffix('.')}, or download it again.") from error


class LocalFile(File):
    """Held open, so that deleting or replacing it does not disturb a model.

    It is read rather than memory-mapped: touching a mapped page of a file that has shrunk kills the process.
    """

    def __init__(self, path: Path) -> None:
        self._file, self._seeking = path.open("rb", buffering=0), threading.Lock()
        weakref.finalize(self, self._file.close)
        self._as_opened = self._state()
        self.name, self.size = path.name, self._as_opened[0]

    def _state(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _changed(self) -> UserError:
        return UserError(f"{self.name} has changed since it was opened. Open it again.")

    def require_unchanged(self) -> None:
        with _reading(self.name):
            if self._state() != self._as_opened:
                raise self._changed()

    def _read(self, offset: int, count: int) -> Bytes:
        data, done = np.empty(count, np.uint8), 0
        with _reading(self.name):
            while done < count:  # one call reads at most 2 GB
                if not (more := self._read_into(data.data[done:], offset + done)):
                    raise self._changed()
                done += more
        self.require_unchanged()  # or a model could be loaded half from one file and half from another
        return data

    def _read_into(self, buffer: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):  # Threads can call it at the same time; Windows lacks it
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._seeking:
            self._file.seek(offset)
            return self._file.readinto(buffer) or 0


def open_file(path: Path) -> File:
    with _reading(str(path)):
        if not path.is_file():
            raise UserError(f"There is no file {path}. Check the path, or download it again.")
        return LocalFile(path).checked()


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Could not read {name}: {error.strerror}. Check its drive and permissions."
        ) from error


class Folder(ABC):
    """The files of a model: a folder on this machine, or a repository that is read in place."""

    name: str

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def open(self, name: str) -> File: ...


class LocalFolder(Folder):
    def __init__(self, path: Path, nested: bool = False) -> None:
        """With `nested`, its names include the files one level down, where repositories keep variants."""
        self.path, self._nested = path, nested
        in_hub_cache = path.parent.name == "snapshots" and path.parents[1].name.startswith("models--")
        self.name = path.parents[1].name.split("--", 2)[-1] if in_hub_cache else path.name

    def names(self) -> list[str]:
        with _reading(str(self.path)):
            paths = [*self.path.iterdir(), *(matching(self.path, "*/*") if self._nested else ())]
        # Hidden files are partial downloads, or the "._NAME" that macOS leaves on a foreign drive.
        files = (path for path in paths if path.name[0] != "." and not os.path.isdir(path))  # noqa: PTH112
        return sorted(path.relative_to(self.path).as_posix() for path in files)

    def open(self, name: str) -> File:
        return open_file(self.path / name)
