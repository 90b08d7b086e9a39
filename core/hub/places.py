"""Where models are kept on this machine, by Llamascope and by other programs."""

import contextlib
import functools
import os
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from ..system.environment import is_wsl2
from ..system.paths import cache, matching

_MOUNTS = Path("/proc/mounts")
_OLLAMA_SERVICE_HOME = Path("/usr/share/ollama")


def downloads() -> Path:
    """Laid out like a Hugging Face cache, but with plain files."""
    return cache() / "models"


def hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def _cache_name(repository: str) -> str:
    return f"models--{repository.replace('/', '--')}"


def download_folder(repository: str, revision: str) -> Path:
    return downloads() / _cache_name(repository) / "snapshots" / revision


def snapshot_holding(path: Path) -> Path | None:
    """The `models--owner--name/snapshots/revision` folder that `path` is, or is in."""
    folders = (path.absolute(), *path.absolute().parents)
    return next((folder for folder in folders if folder.match("models--*--*/snapshots/*")), None)


def repository_of(snapshot: Path) -> str:
    return "/".join(snapshot.parents[1].name.split("--", 2)[1:])


def snapshots(repository_cache: Path) -> list[Path]:
    """The revisions in one `models--owner--name` folder of a cache, `main` first."""
    found = matching(repository_cache, "snapshots/*")
    try:
        main = (repository_cache / "refs" / "main").read_text("ascii", "replace").strip()
    except OSError:
        return found
    return sorted(found, key=lambda snapshot: snapshot.name != main)


def copies_of(repository: str) -> list[Path]:
    """The folders that may hold files of `owner/name`."""
    return [path for root in (downloads(), hub_cache()) for path in snapshots(root / _cache_name(repository))]


def homes() -> list[Path]:
    """The user's home folder and, under WSL2, those on the Windows side."""
    return [Path.home(), *(home for drive in windows_drives() for home in matching(drive, "Users/*"))]


def ollama_folders() -> list[Path]:
    chosen = [Path(folder)] if (folder := os.environ.get("OLLAMA_MODELS")) else []
    chosen += [folder for home in homes() for folder in _chosen_in_ollamas_app(home)]
    return chosen + [home / ".ollama/models" for home in (*homes(), _OLLAMA_SERVICE_HOME)]


def _chosen_in_ollamas_app(home: Path) -> Iterator[Path]:
    """The app, which exists for Windows and macOS, keeps its "Model location" in a database."""
    data = [home / "AppData/Local", home / "Library/Application Support", os.environ.get("LOCALAPPDATA")]
    for database in (found for one in data if one for found in matching(Path(one), "Ollama/db.sqlite")):
        # Only the first way sees what a running app has just written; only the second needs no locks,
        # which a Windows drive under WSL2 may lack.
        for access in ("mode=ro", "immutable=1"):
            address = f"{database.absolute().as_uri()}?{access}"
            with (
                contextlib.suppress(sqlite3.Error),
                contextlib.closing(sqlite3.connect(address, timeout=0.2, uri=True)) as connection,
            ):
                rows = connection.execute("SELECT models FROM settings WHERE models != ''").fetchall()
                yield from (Path(from_windows(str(folder))) for (folder,) in rows)
                break


@functools.cache
def windows_drives() -> tuple[Path, ...]:
    """Where Windows' drives are mounted, under WSL2."""
    if not is_wsl2():
        return ()
    try:
        return drives_among(_MOUNTS.read_text(errors="replace"))
    except OSError:
        return ()


def drives_among(table: str) -> tuple[Path, ...]:
    """A line of the table is a device, a mount point with octal escapes, a type and options."""
    mounts = [line.split() for line in table.splitlines()]
    points = [mount[1] for mount in mounts if "drvfs" in " ".join(mount) or mount[2:3] == ["virtiofs"]]
    return tuple(Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)) for point in points)


def from_windows(path: str) -> str:
    """Under WSL2, a path with a drive letter as Linux sees it. Any other path stays as it is."""
    for drive in windows_drives():
        if path[:2].lower() == f"{drive.name}:":
            return str(drive) + path[2:].replace("\\", "/")
    return path
