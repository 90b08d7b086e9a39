"""What the lab keeps between launches: the user's drafts, kernels that are backends, and tuned parameters.

Each is one small JSON file. One that cannot be read is passed over, and left where it is.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..system import paths
from ..system.decoding import decode
from ..system.errors import UserError
from .rows import LabResult, fastest, verdict_of
from .sources import KINDS, Source
from .studies import Size

_VERSION = 1
_NAME = re.compile(r"\w[\w.+-]{0,39}")


@dataclass(frozen=True)
class _Entry:
    """A draft has a `study` and a `source`, a backend a `source`, and a tuning a `key` and `parameters`."""

    version: int
    study: str = ""
    source: Source | None = None
    key: str = ""
    parameters: dict[str, int] | None = None


def _path(folder: str, *key: str) -> Path:
    return paths.home() / "lab" / folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.json"


def _write(path: Path, **fields: Any) -> None:
    with contextlib.suppress(OSError):  # The write then says what is wrong.
        path.parent.mkdir(parents=True, exist_ok=True)
    paths.write_text(path, json.dumps({"version": _VERSION, **fields}, indent=1))


def _read(folder: str) -> Iterator[_Entry]:
    for path in _path(folder).parent.glob("*.json"):
        with contextlib.suppress(OSError, ValueError):
            if (entry := decode(_Entry, json.loads(path.read_bytes()))).version == _VERSION:
                yield entry


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Could not remove {path}: {error.strerror}.") from error


def _sources(entries: Iterable[_Entry]) -> list[Source]:
    found = (entry.source for entry in entries if entry.source and entry.source.kind in KINDS)
    return sorted(found, key=lambda source: source.name)


def require_name(name: str, taken: Collection[str]) -> str:
    """A name must be safe in a file name, and in a comma-separated list on the command line."""
    if not _NAME.fullmatch(name):
        raise UserError(f"'{name}' will not do as a name. Use up to 40 letters, digits and - _ . +")
    if name in taken:
        raise UserError(f"The name '{name}' is taken. Choose another.")
    return name


def drafts(study: str) -> list[Source]:
    return _sources(entry for entry in _read("drafts") if entry.study == study)


def save_draft(study: str, source: Source) -> None:
    _write(_path("drafts", study, source.name), study=study, source=asdict(source))


def delete_draft(study: str, name: str) -> None:
    _remove(_path("drafts", study, name))


def backends() -> list[Source]:
    return _sources(_read("backends"))


def keep_backend(source: Source, name: str, rows: Iterable[LabResult], taken: Collection[str]) -> None:
    """`rows` are from a run of `source` in the matvec study. What was kept under `name` is replaced."""
    if not verdict_of(row for row in rows if row.variant == source.name):
        raise UserError(f"{source.name} has not passed the check, so it cannot be used in generation.")
    kept = replace(source, name=require_name(name, taken), built_in=False)
    _write(_path("backends", name), source=asdict(kept))


def forget_backend(name: str) -> None:
    if name not in (known := [source.name for source in backends()]):
        raise UserError(f"No kernel is kept as '{name}'. Those that are: {', '.join(known) or 'none'}.")
    _remove(_path("backends", name))


def tuning_key(hardware: str, source: Source, dimensions: Size) -> str:
    return json.dumps([hardware, source.digest, dimensions], sort_keys=True)


def tuned() -> dict[str, dict[str, int]]:
    """The winning parameters, by `tuning_key`."""
    return {entry.key: entry.parameters for entry in _read("tuned") if entry.parameters is not None}


def remember_winners(source: Source, rows: Iterable[LabResult]) -> None:
    for row in fastest(rows).values():
        key = tuning_key(row.hardware, source, row.dimensions)
        _write(_path("tuned", key), key=key, parameters=row.parameters)
