"""The bytes of a checkpoint, wherever they are, and the words for a file that is not what it should be."""

import contextlib
import os
import re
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

Bytes = NDArray[np.uint8]

MAX_VOCABULARY_BYTES = 64 * 10**6
"""For whatever holds a vocabulary: a tokenizer's file, or a GGUF header."""

MAX_TEXT_BYTES = 10 * 10**6
"""For a safetensors header, and for a model's other text files."""

_FAILED_DOWNLOADS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body)": (
        "an HTML page, probably an error from a download. Download the file itself"
    ),
}
_OTHER_FORMATS = {
    rb"PK\x03\x04|\x80[\x02-\x05][\x8a\x95}c\](](?!\0{5})": (
        "a PyTorch pickle (or a zip), which is never loaded because it can run code. Use the model's "
        "safetensors or GGUF version"
    ),
    rb"tjgg|lmgg|fmgg": "a GGML file, the format before GGUF. Use the model's GGUF version",
    rb"algg": "a LoRA adapter in the format before GGUF. Merge it into its model, and open the result",
    rb"(?s)..\0\0.\0\0\0(blk\.\d|output\.w|token_embd\.w)": (
        "an importance matrix (imatrix), which guides quantisation. Choose a model that was made with it"
    ),
}


class NotAModel(UserError):
    """A file that is whole, and is something other than a model that can be read."""


class File(ABC):
    name: str
    size: int

    @abstractmethod
    def _read(self, offset: int, count: int) -> Bytes: ...

    def read(self, offset: int, count: int) -> Bytes:
        self.require(offset + count)
        return self._read(offset, count)

    def require_unchanged(self) -> None:  # noqa: B027 - only a local file can be written over
        """Refuse a file that was written over: what is left to read no longer fits its header."""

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

    def refuse_impostor(self) -> None:
        """Say what the file is, if it is one of the things that turn up in place of a model."""
        if not self.size:
            raise UserError(f"{self.name} is empty. Download it again.")
        start = self.head(256)
        for error, verdicts in ((UserError, _FAILED_DOWNLOADS), (NotAModel, _OTHER_FORMATS)):
            for mark, verdict in verdicts.items():
                if re.match(mark, start):
                    raise error(f"{self.name} is {verdict}.")

    def whole(self, limit: int = MAX_VOCABULARY_BYTES) -> bytes:
        """All of a small file."""
        if self.size > limit:
            raise UserError(
                f"{self.name} has {self.size:,} bytes, and the limit for it is {limit:,}. Choose another."
            )
        return self.head(self.size)

    def text(self, limit: int = MAX_TEXT_BYTES) -> str:
        """All of a small text file. One bad byte must not turn a vocabulary into another encoding's."""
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
        if hasattr(os, "preadv"):  # which threads can call side by side; Windows lacks it
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._seeking:
            self._file.seek(offset)
            return self._file.readinto(buffer) or 0


def open_file(path: Path) -> File:
    with _reading(str(path)):
        if not path.is_file():
            raise UserError(f"There is no file {path}. Check the path, or download it again.")
        file = LocalFile(path)
    file.refuse_impostor()
    return file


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
        """With `nested`, its names take in the folders one level down, where repositories keep variants."""
        self.path, self._nested = path, nested
        in_hub_cache = path.parent.name == "snapshots" and path.parents[1].name.startswith("models--")
        self.name = path.parents[1].name.split("--", 2)[-1] if in_hub_cache else path.name

    def names(self) -> list[str]:
        with _reading(str(self.path)):
            paths = [*self.path.iterdir(), *(matching(self.path, "*/*") if self._nested else ())]
        # Hidden files are drafts of downloads, or the "._NAME" that macOS leaves on a foreign drive.
        files = (path for path in paths if path.name[0] != "." and not os.path.isdir(path))  # noqa: PTH112
        return sorted(path.relative_to(self.path).as_posix() for path in files)

    def open(self, name: str) -> File:
        return open_file(self.path / name)
