"""Resolves a MODEL argument, however it was typed, pasted or dropped."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from ..formats import shapes
from ..system.errors import UserError
from .catalogue import CATALOGUE, Entry, find_entry
from .places import from_windows
from .repository import HubName

_QUOTES = "\"'“”‘’`"
_REPOSITORY = r"([A-Za-z0-9][\w.-]*/\w[\w.-]*)"
_SITE = r"(?i:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/|hf://(?:models/)?)"
_HUB_NAME = re.compile(rf"{_REPOSITORY}(?::(.+))?", re.ASCII)
_HUB_ADDRESS = re.compile(
    rf"{_SITE}{_REPOSITORY}(?:@(?P<at>[^/]+))?"
    r"(?::(?P<wanted>.+?)|(?:/(?P<view>tree|blob|resolve|raw)/(?P<branch>[^/?#]+))?(?:/(?P<path>[^?#]*?))?)"
    r"/?(?:[?#].*)?",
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
    if address := _HUB_ADDRESS.fullmatch(text):
        return _addressed(address)
    if name := _HUB_NAME.fullmatch(text):
        mistyped_path = text.lower().endswith(_FILE_ENDINGS) or existing_path(text.partition("/")[0])
        if name[2] or not mistyped_path:
            return HubName(name[1], name[2])
    raise UserError(
        f"There is no file or folder '{text}'. Give a path, a Hugging Face owner/name, a shape such as "
        f"{shapes.PREFIX}110M, or one of {', '.join(entry.name for entry in CATALOGUE)}."
    )


def _addressed(address: re.Match[str]) -> HubName:
    """The model that a page at huggingface.co, or an hf:// address, stands for."""
    if (revision := address["at"] or address["branch"] or "main") != "main":
        raise UserError(
            f"{address[0]} is of the revision '{revision}', and only main is downloaded. Give "
            f"{address[1]}, or fetch that revision with `hf download` and give its path."
        )
    # Other pages of a repository, such as its discussions, name no file.
    names_file = address["view"] in ("blob", "resolve", "raw") or address[0].lower().startswith("hf://")
    wanted = address["wanted"] or (address["path"] if names_file else None)
    return HubName(address[1], unquote(wanted) if wanted else None)


def existing_path(typed: str) -> Path | None:
    """Tried as typed, then without the quotes, escapes and file:// that shells and file managers add."""
    bare = typed.strip().strip(_QUOTES)
    from_url = unquote(re.sub(r"^file://(/(?=[A-Za-z]:))?", "", bare))
    for text in (typed, bare, from_url, re.sub(r"\\(.)", r"\1", bare), from_windows(bare)):
        # Unlike pathlib, these do not raise for a name that is too long or a user who does not exist.
        if os.path.exists(path := os.path.expanduser(text.replace("\0", "?"))):  # noqa: PTH110, PTH111
            # Links are not followed: in the Hugging Face cache they lead away from a model's other files.
            return Path(os.path.abspath(path))  # noqa: PTH100
    return None


def last_part(reference: str) -> str:
    """The last component of a reference, with either kind of slash."""
    return reference.replace("\\", "/").rstrip("/").rpartition("/")[2] or reference
