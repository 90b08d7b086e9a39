"""Repositories on the Hugging Face Hub: found on this machine, read in place, or downloaded."""

import contextlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..progress import Progress
from .contents import choose, files_of, read_checkpoint
from .downloads import Remote, download, endpoint, stream
from .fields import Fields
from .files import MAX_VOCABULARY_BYTES, Bytes, File, Folder, LocalFolder
from .places import copies_of, download_folder


@dataclass(frozen=True)
class HubName:
    """`owner/name[:file]`."""

    repository: str
    wanted: str | None

    def local_path(self) -> Path | None:
        """A complete copy, among Llamascope's downloads or in the Hugging Face cache."""
        for path in copies_of(self.repository):
            with contextlib.suppress(UserError):
                folder = LocalFolder(path, nested=True)
                model = choose(self.repository, folder.names(), self.wanted)
                if all((path / name).is_file() for name in files_of(folder, model)):
                    return path / model
        return None

    def fetch(self, progress: Progress) -> Path:
        if path := self.local_path():
            return path
        repository = Repository(self.repository, progress)
        model = choose(self.repository, repository.names(), self.wanted)
        read_checkpoint(repository, model).layout()  # so that a model that cannot run is not downloaded
        folder = download_folder(self.repository, repository.revision)
        download(repository.needed_by(model), folder, Path(model).name or repository.name, progress)
        return folder / model


class Repository(Folder):
    """The files of a repository's main branch, read a range at a time."""

    def __init__(self, repository: str, progress: Progress) -> None:
        self.name, self._repository, self._progress = repository.partition("/")[2], repository, progress
        self.revision = self._ask("revision/main", dict)[0].get("sha", str)
        entries = self._ask(f"tree/{_digest(self.revision)}?recursive=true", list)
        remotes = (self._remote(entry) for entry in entries if entry.values.get("type") == "file")
        self._files = {remote.name: remote for remote in remotes if _is_plain_path(remote.name)}

    def names(self) -> list[str]:
        return sorted(self._files)

    def open(self, name: str) -> File:
        if name not in self._files:
            raise UserError(f"{self._repository} has no file {name}. Choose another repository.")
        file = _RemoteFile(self, self._files[name])
        file.refuse_impostor()
        return file

    def needed_by(self, model: str) -> list[Remote]:
        return [self._files[name] for name in files_of(self, model) if name in self._files]

    def get(self, url: str, start: int = 0, stop: int | None = None) -> bytearray:
        def waiting() -> None:
            self._progress(f"Looking up {self._repository}", None)

        data = bytearray()
        waiting()
        for chunk in stream(url, self._repository, waiting, start, stop):
            data += chunk
            waiting()
            if len(data) > MAX_VOCABULARY_BYTES:
                raise _not_a_hub()
        return data

    def _ask(self, question: str, kind: type) -> list[Fields]:
        """The object, or the list of objects, that the Hub's API answers with."""
        try:
            answer: Any = json.loads(self.get(f"{endpoint()}/api/models/{self._repository}/{question}"))
        except (ValueError, RecursionError) as error:
            raise _not_a_hub() from error
        objects = answer if kind is list else [answer]
        if type(answer) is not kind or not all(type(one) is dict for one in objects):
            raise _not_a_hub()
        return [Fields(f"the listing of {self._repository}", one) for one in objects]

    def _remote(self, entry: Fields) -> Remote:
        file = self._repository, self.revision, entry.get("path", str), entry.get("size", int)
        if "lfs" not in entry:
            return Remote(*file, git_sha1=_digest(entry.get("oid", str)))
        sha256 = entry.section("lfs").get("oid", str)
        return Remote(*file, sha256=None if "*" in sha256 else _digest(sha256))  # starred out while gated


class _RemoteFile(File):
    def __init__(self, repository: Repository, remote: Remote) -> None:
        self.name, self.size = remote.name.rpartition("/")[2], remote.size
        self._repository, self._url = repository, remote.url

    def _read(self, offset: int, count: int) -> Bytes:
        data = self._repository.get(self._url, offset, offset + count) if count else b""
        if len(data) != count:
            raise UserError(f"{self.name} arrived cut short. Try again, or change the mirror.")
        return np.frombuffer(data, np.uint8)


def _not_a_hub() -> UserError:
    return UserError(
        f"{endpoint()} does not answer as the Hugging Face Hub does. Check the mirror, or whether the "
        "network wants you to sign in."
    )


def _digest(text: str) -> str:
    """A hash from the server, which becomes part of a path."""
    if not re.fullmatch("[0-9a-f]{40,64}", text):
        raise _not_a_hub()
    return text


def _is_plain_path(name: str) -> bool:
    """Whether `name` stays inside the folder that it is saved to, on any system."""
    parts = name.split("/")
    return (
        name.isprintable() and not set(name) & set("\\:") and all(part and part[0] != "." for part in parts)
    )
