"""A kernel as the lab handles it: text that can be edited, sent to another machine, and kept."""

import base64
import functools
import hashlib
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from ..system import paths
from ..system.errors import UserError
from ..text.files import read_text
from .launch_spec import LaunchSpec

KINDS = ("cu", "ptx", "cubin", "py")
BESIDE_A_CUBIN = ".launch"  # the suffix of the file that holds its `lab:` comments


@dataclass(frozen=True)
class Source:
    name: str
    kind: str  # one of `KINDS`
    text: str  # of a cubin, only its `lab:` comments
    cubin: str = ""  # in base 64
    folder: str = ""  # where its headers and modules are
    built_in: bool = False
    headers: tuple[tuple[str, str], ...] = ()  # the name and text of each file beside it that it includes

    @property
    def filename(self) -> str:
        return f"{self.name}.{self.kind}"

    @functools.cached_property
    def digest(self) -> str:
        content = repr((self.kind, self.text, self.cubin, self.headers))
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    @property
    def machine_code(self) -> bytes:
        return base64.b64decode(self.cubin)

    @property
    def launch_spec(self) -> LaunchSpec:
        return LaunchSpec(self.text)

    @property
    def on_gpu(self) -> bool:
        return self.kind != "py" or bool(re.search(r"^\s*#\s*lab:\s*device\s*=\s*gpu", self.text, re.M))

    @property
    def summary(self) -> str:
        """Its opening comment."""
        lines = itertools.takewhile(lambda line: re.match(r"(//|#) (?!lab:)", line), self.text.split("\n"))
        return " ".join(line.partition(" ")[2].strip() for line in lines)


def encoded(machine_code: bytes) -> str:
    return base64.b64encode(machine_code).decode()


def _headers(text: str, folder: Path, found: dict[str, str]) -> dict[str, str]:
    for name in re.findall(r'^\s*#\s*include\s*"([^"\n]+)"', text, re.M):
        if name not in found and (folder / name).is_file():
            found[name] = read_text(folder / name)
            _headers(found[name], folder, found)
    return found


def read_source(path: Path, built_in: bool = False) -> Source:
    path, kind = path.expanduser(), path.suffix.lower().removeprefix(".")
    if kind not in KINDS:
        raise UserError(f"{path} is not a kernel. Give a .cu, .ptx, .cubin or .py file.")
    folder = str(path.absolute().parent)
    if kind != "cubin":
        text = read_text(path)
        headers = _headers(text, path.parent, {}) if kind == "cu" else {}
        return Source(path.stem, kind, text, "", folder, built_in, tuple(headers.items()))
    try:
        machine_code = path.read_bytes()
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror}.") from error
    beside = path.with_suffix(BESIDE_A_CUBIN)
    text = read_text(beside) if beside.exists() else ""
    return Source(path.stem, kind, text, encoded(machine_code), folder)


def write_source(path: Path, source: Source) -> None:
    if source.kind == "cubin":
        paths.write_whole(path, source.machine_code)
        path = path.with_suffix(BESIDE_A_CUBIN)
    paths.write_text(path, source.text)
