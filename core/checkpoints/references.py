"""What a reference means, however it was typed, pasted or dropped."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from ..errors import UserError
from . import shapes
from .catalogue import CATALOGUE, Entry, find_entry
from .checkpoint import Checkpoint
from .contents import choose, read_checkpoint
from .files import LocalFolder
from .hub import HubName
from .huggingface import CONFIG
from .places import from_windows, matching

_QUOTES = "\"'“”‘’`"
_REPOSITORY = r"([A-Za-z0-9][\w.-]*/\w[\w.-]*)"
_HUB_NAME = re.compile(rf"(?:hf\.co/)?{_REPOSITORY}(?::(.+))?", re.ASCII)
_HUB_PAGE = re.compile(
    rf"https?://(?:huggingface|hf)\.co/{_REPOSITORY}(?:/tree/main|/(?:blob|resolve)/main/([^?]+))?/?(?:\?.*)?",
    re.ASCII,
)
_FILE_ENDINGS = (".gguf", ".bin", ".safetensors", ".json", ".model", ".pt", ".pth")


def resolve(reference: str) -> Path | Entry | HubName | str:
    """A path that exists, something to download, or the name of a shape."""
    text = reference.strip().strip(_QUOTES).strip()
    if text.lower().startswith(shapes.PREFIX):
        return text.lower()
    if path := existing_path(reference):
        return path
    if entry := find_entry(text):
        return entry
    if page := _HUB_PAGE.fullmatch(text):
        return HubName(page[1], page[2] and unquote(page[2]))
    if name := _HUB_NAME.fullmatch(text):
        mistyped_path = text.lower().endswith(_FILE_ENDINGS) or existing_path(text.partition("/")[0])
        if name[2] or not mistyped_path:
            return HubName(name[1], name[2])
    raise UserError(
        f"There is no file or folder '{text}'. Give a path, a Hugging Face owner/name, a shape such as "
        f"{shapes.PREFIX}110M, or one of {', '.join(entry.name for entry in CATALOGUE)}."
    )


def existing_path(typed: str) -> Path | None:
    """Tried as it is, then without what shells and file managers put around and into a path."""
    bare = typed.strip().strip(_QUOTES)
    from_url = unquote(re.sub(r"^file://(/(?=[A-Za-z]:))?", "", bare))
    for text in (typed, bare, from_url, re.sub(r"\\(.)", r"\1", bare), from_windows(bare)):
        # Unlike pathlib, these do not raise for a name that is too long or a user who does not exist.
        if os.path.exists(path := os.path.expanduser(text.replace("\0", "?"))):  # noqa: PTH110, PTH111
            # Links are not followed: in the Hugging Face cache they lead away from a model's other files.
            return Path(os.path.abspath(path))  # noqa: PTH100
    return None


def read_local(path: Path) -> tuple[Checkpoint, Path]:
    """The header of the model that `path` is, holds or is part of; and that model's own path."""
    if os.path.isdir(path):  # noqa: PTH112
        folder = LocalFolder(path)
        model = choose(str(path), folder.names(), None)
    else:
        folder = LocalFolder(path.parent)
        model = choose(
            str(path), [path.name, *(one.name for one in matching(path.parent, CONFIG))], path.name
        )
    return read_checkpoint(folder, model), folder.path / model
