"""Where Llamascope keeps things, and how it writes a file without risking the old one."""

import contextlib
import errno
import os
import shutil
import uuid
from pathlib import Path

import platformdirs

from .errors import UserError

PACKAGE = Path(__file__).resolve().parents[2]


def home() -> Path:
    """The folder of the user's own data: settings, runs and the lab's files."""
    return Path(os.environ.get("LLAMASCOPE_HOME") or platformdirs.user_data_dir("llamascope", False))


def cache() -> Path:
    """The folder of what can be made again: compiled kernels, verdicts and downloads."""
    return Path(os.environ.get("LLAMASCOPE_CACHE") or platformdirs.user_cache_dir("llamascope", False))


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # there is no old file, or the drive has no modes
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, or leave it as it was and say why."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device, which must stay one
            path.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror}. Choose another place.") from error


def write_text(path: Path, text: str) -> None:
    """As `write_whole`, in UTF-8, and with the line ends as they are."""
    write_whole(path, text.encode("utf-8", "replace"))


def matching(folder: Path, pattern: str) -> list[Path]:
    """A sorted glob, which is empty if the folder is missing or unreadable."""
    try:
        return sorted(folder.glob(pattern))
    except (OSError, ValueError):
        return []
