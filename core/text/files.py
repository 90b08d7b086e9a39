"""Reads a text file however an editor saved it."""

from pathlib import Path

from ..system.errors import UserError


def decode(data: bytes, name: str, unicode_only: bool = False) -> str:
    """In the encoding that a BOM names, or UTF-8, or else Windows-1252. `name` is for messages.

    Use `unicode_only` where a wrong guess would change a result: nearly any bytes are valid Windows-1252.
    """
    from bs4 import UnicodeDammit  # slow to import, and most commands read no text

    if not data:
        return ""
    # A fixed order, because detection by letter frequencies misreads short files.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text:
        raise UserError(f"{name} holds zero bytes, so it is not plain text. Save it as UTF-8.")
    is_unicode = str(decoded.original_encoding).startswith("utf")
    if unicode_only and (not is_unicode or (text and decoded.contains_replacement_characters)):
        raise UserError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, most_bytes: int | None = 64 << 20, unicode_only: bool = False) -> str:
    """The text of a file, with Unix line ends. A longer one is cut to `most_bytes`, between characters."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes and most_bytes + 2)
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror}.") from error
    if most_bytes and len(data) > most_bytes:
        ends = range(most_bytes - most_bytes % 4, -1, -4)[:64]
        data = data[: next((end for end in ends if _starts_a_character(data[end : end + 2])), ends[0])]
    return decode(data, path.name, unicode_only)


def _starts_a_character(pair: bytes) -> bool:
    """Neither a continuation byte of UTF-8, nor the second half of a UTF-16 surrogate pair."""
    return pair[0] & 0xC0 != 0x80 and all(byte & 0xFC != 0xDC for byte in pair)
