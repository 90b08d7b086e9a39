"""The names of a GGUF that is split over several files."""

import re

_PART = re.compile(r"-(\d{5})-of-(00\d{3})(?=\.gguf$)", re.IGNORECASE)


def gguf_parts(name: str) -> list[str]:
    """The names of all parts of a split GGUF, given any one of them."""
    count = int(match[2]) if (match := _PART.search(name)) else 0
    return [_PART.sub(f"-{part + 1:05}-of-{count:05}", name) for part in range(count)] or [name]


def gguf_stem(name: str) -> str:
    return re.sub(r"\.gguf$", "", _PART.sub("", name), flags=re.IGNORECASE)
