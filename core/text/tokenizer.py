"""What a tokenizer is, and how its tokens become text one at a time."""

import codecs
from collections.abc import Mapping, Sequence
from typing import Protocol

from ..system.errors import UserError


class NeedsTokenizer(UserError):
    """The model has no tokenizer that can be used, and would read text with one."""


class Tokenizer(Protocol):
    size: int

    def encode(self, text: str) -> list[int]:
        """The ids of a raw prompt, with BOS where the model expects one. Never empty."""
        ...

    def encode_chat(self, text: str) -> list[int]:
        """The ids of a rendered chat template: special tokens are read from the text, and none is added."""
        ...

    def piece(self, token: int, previous: int | None) -> bytes:
        """What `token` adds to the text when it follows `previous`; nothing for a special or padding id."""
        ...


class MissingTokenizer:
    """Stands in for a tokenizer that could not be read, since timing a model needs none. It refuses text."""

    def __init__(self, size: int, reason: str) -> None:
        self.size, self.reason = size, reason

    def encode(self, text: str) -> list[int]:
        return self.encode_chat(text) or [0]

    def encode_chat(self, text: str) -> list[int]:
        if text:
            raise NeedsTokenizer(self.reason)
        return []

    def piece(self, token: int, previous: int | None) -> bytes:
        return b" #%d" % token


class TextStream:
    """Turns tokens into text as they come, holding back a character until its last byte has arrived."""

    def __init__(self, tokenizer: Tokenizer, spellings: Mapping[int, bytes] | None = None) -> None:
        """`spellings` gives a text to special tokens, which otherwise have none."""
        self._piece, self._spellings = tokenizer.piece, spellings or {}
        self._decode = codecs.getincrementaldecoder("utf-8")("ignore").decode
        self._previous: int | None = None

    def feed(self, tokens: Sequence[int]) -> list[str]:
        """The text that each of `tokens` completes."""
        texts = []
        for token in tokens:
            piece = self._piece(token, self._previous) or self._spellings.get(token, b"")
            texts.append(self._decode(piece))
            self._previous = token
        return texts
