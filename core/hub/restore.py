"""Fetches a download again if it was damaged on disk, or tells the user where the bad copy is."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ..formats.contents import choose
from ..system.disk_cache import DiskCache
from ..system.errors import UserError
from ..system.progress import Progress
from . import places
from .catalogue import CATALOGUE
from .downloads import Remote, download
from .repository import Repository

T = TypeVar("T")

# Errors that intact files gave, such as an unknown tokenizer, so that they are not hashed at every opening.
_NOT_DAMAGE = DiskCache("intact-downloads", most_entries=64)


def open_or_restore(path: Path, open_path: Callable[[], T], progress: Progress) -> T:
    """Call `open_path`. Hashing takes seconds, so it is done only if that fails."""
    snapshot = places.snapshot_holding(path)
    try:
        return open_path()
    except UserError as error:
        if not snapshot:
            raise
        if not snapshot.is_relative_to(places.downloads().absolute()):
            error.args = (f"{error} The copy at {path} belongs to the Hugging Face cache.",)
            raise
        fault = str(path), str(error)
    # From here on the damaged file is closed, which Windows needs before it can be replaced.
    verdict, checked = "is as it was published", False
    if _NOT_DAMAGE.get(fault) is None:
        try:
            download(_files(snapshot, path, progress), snapshot, path.name, progress, recheck=True)
            checked = True
        except UserError as error:
            verdict = f"could not be checked or fetched again: {str(error).rstrip('.')}"
    try:
        return open_path()
    except UserError as error:
        if checked:
            _NOT_DAMAGE.put((str(path), str(error)), b"")
        error.args = (f"{error} The copy at {path} {verdict}.",)  # Callers go by the error's class.
        raise


def _files(snapshot: Path, path: Path, progress: Progress) -> Sequence[Remote]:
    """The files of the model at `path`, as they were published."""
    name = places.repository_of(snapshot)
    for entry in CATALOGUE:
        if (entry.repository, entry.files[0].revision, snapshot / entry.opens) == (name, snapshot.name, path):
            return entry.files
    repository = Repository(name, progress, snapshot.name)
    wanted = None if path == snapshot else path.relative_to(snapshot).as_posix()
    return repository.needed_by(choose(name, repository.names(), wanted))
