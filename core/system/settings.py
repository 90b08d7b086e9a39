"""What the window remembers between launches."""

import itertools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import paths
from .errors import UserError

VERSION = 1
SCHEMES = ("system", "light", "dark")
_MOST_RECENT = 12


def _within(low: float, high: float, *kinds: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in kinds and low <= value <= high and value < math.inf


def _all(values: Any, check: Callable[[Any], bool]) -> bool:
    return all(map(check, values))


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_sizes(value: Any) -> bool:
    return isinstance(value, list) and _all(value, _within(0, 2**20, int))


_is_count = _within(1, 2**31 - 1, int)
_CHECKS: dict[str, Callable[[Any], bool]] = {
    "scheme": lambda value: value in SCHEMES,
    "window_size": lambda value: isinstance(value, list) and len(value) == 2 and _all(value, _is_count),
    "recent": lambda value: isinstance(value, list) and _all(value, _is_text),
    "tokenizers": lambda value: isinstance(value, dict) and _all(value.values(), _is_text),
    "context": lambda value: value is None or _is_count(value),
    "mirror": _is_text,
    "best_gb_s": lambda value: isinstance(value, dict) and _all(value.values(), _within(0, 1e9, int, float)),
    "temperature": _within(0, 1e9, int, float),
    "top_p": _within(0, 1, int, float),
    "length": _is_count,
    "llama_bench": _is_text,
    "hosts": lambda value: isinstance(value, list) and _all(value, _is_text),
    "maximised": lambda value: isinstance(value, bool),
    "page": _is_text,
    "splitters": lambda value: isinstance(value, dict) and _all(value.values(), _is_sizes),
    "study": _is_text,
    "backend": _is_text,
    "precision": _is_text,
    "threads": lambda value: value is None or _is_count(value),
}


@dataclass
class Settings:
    scheme: str = "system"
    window_size: list[int] = field(default_factory=lambda: [1280, 720])
    recent: list[str] = field(default_factory=list)  # models, the latest first
    tokenizers: dict[str, str] = field(default_factory=dict)  # model: the tokenizer that was picked for it
    context: int | None = None  # None is each model's default
    mirror: str = ""
    best_gb_s: dict[str, float] = field(default_factory=dict)  # "cpu" or "gpu": the best read rate seen
    temperature: float = 1.0
    top_p: float = 0.9
    length: int = 256
    llama_bench: str = ""  # where that program is, if not on the PATH
    hosts: list[str] = field(default_factory=list)  # the latest first
    maximised: bool = False
    page: str = "live"
    splitters: dict[str, list[int]] = field(default_factory=dict)  # one that was dragged: its sides' pixels
    study: str = ""  # the Lab's; empty is its first
    backend: str = "auto"
    precision: str = "file"
    threads: int | None = None  # None leaves one core for the window

    path: Path | None = None  # None keeps them in memory only
    complaint: str | None = None  # what went wrong in reading them
    _stored: dict[str, Any] = field(default_factory=dict)  # with whatever a later release added

    @classmethod
    def load(cls) -> "Settings":
        path = paths.home() / "settings.json"
        try:
            stored = json.loads(path.read_bytes())
            if not isinstance(stored, dict) or not _is_count(stored.get("version")):
                raise ValueError("it has no version")
            known = {name: stored[name] for name in _CHECKS if name in stored}
            if wrong := [name for name, value in known.items() if not _CHECKS[name](value)]:
                raise ValueError(f"'{wrong[0]}' has a value that it cannot take")
        except FileNotFoundError:
            return cls(path=path)
        except OSError as error:
            return cls(complaint=f"Could not read {path}: {error.strerror}. Settings will not be kept.")
        except (ValueError, RecursionError) as error:
            return cls._after_setting_aside(path, f"{path} is damaged: {error}.")
        return cls(**known, path=path, _stored=stored)

    @classmethod
    def _after_setting_aside(cls, path: Path, damage: str) -> "Settings":
        names = (path.with_name(f"settings.damaged-{number}.json") for number in itertools.count(1))
        aside = next(name for name in names if not name.exists())
        try:
            path.rename(aside)
        except OSError:
            return cls(complaint=f"{damage} Mend or delete it; until then, settings will not be kept.")
        return cls(path=path, complaint=f"{damage} It is kept as {aside.name}, and the defaults are in use.")

    def save(self) -> None:
        if self.path is None:
            return
        stored = {"version": VERSION} | self._stored | {name: getattr(self, name) for name in _CHECKS}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Could not make {self.path.parent}: {error.strerror}.") from error
        paths.write_whole(self.path, json.dumps(stored, indent=2).encode() + b"\n")

    def remember(self, model: str) -> None:
        self.recent = list(dict.fromkeys([model, *self.recent]))[:_MOST_RECENT]

    def note_limit(self, on_gpu: bool, gb_s: float) -> None:
        device = "gpu" if on_gpu else "cpu"
        self.best_gb_s[device] = max(gb_s, self.best_gb_s.get(device, 0))
