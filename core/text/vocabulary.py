"""What every real tokenizer shares: a list of pieces, some of them special, and merging by pairs."""

import heapq
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..system.errors import UserError

MAX_CHARACTERS = 8_000_000


@dataclass(frozen=True)
class Vocabulary:
    pieces: Sequence[str]  # by id, spelt as the file spells them
    bos: int  # also stands in for an empty prompt
    add_bos: bool
    added: Mapping[str, int] = field(default_factory=dict)  # found whole in a text, before any merging
    hidden: frozenset[int] = frozenset()  # special ids, which add nothing to the text
    lstrip: frozenset[int] = frozenset()  # added ids that swallow the white space before them
    rstrip: frozenset[int] = frozenset()  # and after them
    closing: int | None = None  # put after a raw prompt, where a file asks for that


class PieceTokenizer(ABC):
    """A `Tokenizer`, given the way from plain text to pieces and the way from a piece to its bytes."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.size = vocabulary, len(vocabulary.pieces)

    @abstractmethod
    def _encode_plain(self, text: str, first: bool) -> list[int]:
        """The ids of a stretch between added tokens; `first` if nothing comes before it."""

    @abstractmethod
    def _spell(self, piece: str, first: bool) -> bytes:
        """The bytes of an ordinary piece; `first` if it opens the text."""

    def encode(self, text: str) -> list[int]:
        vocabulary, ids = self.vocabulary, self.encode_chat(text)
        closing = [] if vocabulary.closing is None else [vocabulary.closing]
        return [vocabulary.bos] * (vocabulary.add_bos or not ids) + ids + closing

    def encode_chat(self, text: str) -> list[int]:
        if len(text) > MAX_CHARACTERS:
            raise UserError(
                f"The text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Shorten it."
            )
        text = text.encode(errors="replace").decode()  # a lone surrogate has no UTF-8 form
        ids: list[int] = []
        for index, part in enumerate(self._cut_at_added(text)):
            if index % 2:
                ids.append(self.vocabulary.added[part])
            elif part:
                ids += self._encode_plain(part, index == 0)
        return ids

    def piece(self, token: int, previous: int | None) -> bytes:
        vocabulary = self.vocabulary
        if not 0 <= token < self.size or token in vocabulary.hidden:
            return b""
        piece = vocabulary.pieces[token]
        if piece in vocabulary.added:
            return piece.replace("▁", " ").encode(errors="replace")
        return self._spell(piece, previous in (None, vocabulary.bos))

    def _cut_at_added(self, text: str) -> list[str]:
        """Plain stretches and added tokens, in turn."""
        parts = self._added_pattern.split(text) if self._added_pattern else [text]
        for at in range(1, len(parts), 2):
            token = self.vocabulary.added[parts[at]]
            if token in self.vocabulary.lstrip:
                parts[at - 1] = parts[at - 1].rstrip()
            if token in self.vocabulary.rstrip:
                parts[at + 1] = parts[at + 1].lstrip()
        return parts

    @cached_property
    def _added_pattern(self) -> re.Pattern[str] | None:
        longest_first = sorted(filter(None, self.vocabulary.added), key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first))})") if longest_first else None


def merge(text: str, cost: Callable[[str, str], float | None]) -> list[str]:
    """Start from single characters, and keep joining the cheapest neighbours (the leftmost, on a tie)."""
    parts = [*text, ""]  # a part stays at the index of its first character; a swallowed one is emptied
    before = list(range(-1, len(text)))
    offers: list[tuple[float, int, int]] = []  # cost, where the pair starts, its length

    def offer(left: int) -> None:
        right = parts[left + len(parts[left])]
        if right and (price := cost(parts[left], right)) is not None:
            heapq.heappush(offers, (price, left, len(parts[left]) + len(right)))

    for left in range(len(text)):
        offer(left)
    while offers:
        _, left, length = heapq.heappop(offers)
        right = left + len(parts[left])
        if not parts[left] or not parts[right] or len(parts[left]) + len(parts[right]) != length:
            continue  # one of the two has joined something else since
        parts[left], parts[right] = parts[left] + parts[right], ""
        before[left + length] = left
        offer(left)
        if left:
            offer(before[left])
    return [part for part in parts if part]
