"""Reads a text file however an editor saved it."""

import codecs
from pathlib import Path

from ..errors import UserError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_text(path: Path, most_bytes: int | None = 64 << 20, otherwise: str | None = None) -> str:
    """UTF-8, UTF-16 or UTF-32, or else the encoding `otherwise`, with Unix line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes)
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror}.") from error
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, final=len(data) != most_bytes)
    except UnicodeDecodeError as error:
        if otherwise is None:
            raise UserError(
                f"{path.name} is not Unicode text (see byte {error.start:,}). Save it as UTF-8."
            ) from error
        text = data.decode(otherwise, "replace")
    if "\0" in text:
        raise UserError(f"{path.name} holds zero bytes, so it is not plain text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
