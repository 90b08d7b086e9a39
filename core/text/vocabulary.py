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
    special: frozenset[int] = frozenset()  # ids that add nothing to the decoded text
    lstrip: frozenset[int] = frozenset()  # added ids that absorb the white space before them
    rstrip: frozenset[int] = frozenset()  # and after them
    suffix: int | None = None  # appended to a raw prompt, if the tokenizer asks for that


class PieceTokenizer(ABC):
    """A `Tokenizer` that handles BOS and added tokens. Subclasses encode and decode ordinary text."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.size = vocabulary, len(vocabulary.pieces)

    @abstractmethod
    def _encode_plain(self, text: str, first: bool) -> list[int]:
        """The ids of a stretch between added tokens; `first` if nothing comes before it."""

    @abstractmethod
    def _decode_piece(self, piece: str, first: bool) -> bytes:
        """The bytes of an ordinary piece; `first` if it opens the text."""

    def encode(self, text: str) -> list[int]:
        vocabulary, ids = self.vocabulary, self.encode_chat(text)
        suffix = [] if vocabulary.suffix is None else [vocabulary.suffix]
        return [vocabulary.bos] * (vocabulary.add_bos or not ids) + ids + suffix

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
        if not 0 <= token < self.size or token in vocabulary.special:
            return b""
        piece = vocabulary.pieces[token]
        if piece in vocabulary.added:
            return piece.replace("▁", " ").encode(errors="replace")
        return self._decode_piece(piece, previous in (None, vocabulary.bos))

    def _cut_at_added(self, text: str) -> list[str]:
        """Plain text at the even indices, and added tokens at the odd ones."""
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
    """BPE: start from single characters, and keep merging the cheapest pair (the leftmost, on a tie)."""
    parts = [*text, ""]  # a part stays at the index of its first character; a merged one is emptied
    before = list(range(-1, len(text)))
    heap: list[tuple[float, int, int]] = []  # cost, where the pair starts, its length

    def push_pair(left: int) -> None:
        right = parts[left + len(parts[left])]
        if right and (pair_cost := cost(parts[left], right)) is not None:
            heapq.heappush(heap, (pair_cost, left, len(parts[left]) + len(right)))

    for left in range(len(text)):
        push_pair(left)
    while heap:
        _, left, length = heapq.heappop(heap)
        right = left + len(parts[left])
        if not parts[left] or not parts[right] or len(parts[left]) + len(parts[right]) != length:
            continue  # one of the two has joined something else since
        parts[left], parts[right] = parts[left] + parts[right], ""
        before[left + length] = left
        push_pair(left)
        if left:
            push_pair(before[left])
    return [part for part in parts if part]
