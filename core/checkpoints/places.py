"""Where models are kept on this machine, by Llamascope and by other programs."""

import functools
import platform
import re
from pathlib import Path

from ..paths import cache

_MOUNTS = Path("/proc/mounts")


def downloads_folder() -> Path:
    """Holds `owner/name/file`."""
    return cache() / "models"


def hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def snapshots(repository_cache: Path) -> list[Path]:
    """The revisions in one `models--owner--name` folder of a Hugging Face cache, `main` first."""
    try:
        found = sorted((repository_cache / "snapshots").iterdir())
    except OSError:
        return []
    try:
        main = (repository_cache / "refs" / "main").read_text("ascii", "replace").strip()
    except OSError:
        return found
    return sorted(found, key=lambda snapshot: snapshot.name != main)


def copies_of(repository: str) -> list[Path]:
    """The folders that may hold files of `owner/name`."""
    theirs = snapshots(hub_cache() / f"models--{repository.replace('/', '--')}")
    return [downloads_folder() / repository, *theirs]


@functools.cache
def windows_drives() -> tuple[Path, ...]:
    """Where Windows' drives are mounted, under WSL2."""
    if "microsoft" not in platform.release().lower():
        return ()
    try:
        mounts = [line.split() for line in _MOUNTS.read_text(errors="replace").splitlines()]
    except OSError:
        return ()
    points = [mount[1] for mount in mounts if "drvfs" in " ".join(mount) or mount[2:3] == ["virtiofs"]]
    return tuple(Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)) for point in points)


def on_windows_side(path: Path) -> bool:
    return any(path.resolve().is_relative_to(drive) for drive in windows_drives())
