"""The text so far, and which token made each character. It has no Qt, and works a chunk at a time."""

import bisect
import itertools
from collections import deque
from dataclasses import dataclass, replace

from ...core.engine import events
from ...core.results.records import Record

EARLIER_CHARACTERS = 6000
"""How many characters of earlier generations stay in view under Keep going."""


def qt_length(text: str) -> int:
    """Qt counts UTF-16 units, so an emoji is two."""
    return len(text.encode("utf-16-le", "replace")) // 2


@dataclass(frozen=True)
class Passage:
    """A prompt, a gap, or a chunk of tokens."""

    start: int  # in UTF-16 units, from the transcript's very first passage
    text: str
    tokens: events.Tokens | None = None
    record: Record | None = None

    @property
    def look(self) -> tuple[str, bool] | None:
        """The backend, and whether the tokens are provisional; None for the user's words."""
        return (self.record.backend, self.tokens.provisional) if self.tokens and self.record else None


class Transcript:
    def __init__(self) -> None:
        self.passages: deque[Passage] = deque()
        self.end = 0
        self.text_start = 0  # of the current generation or chat
        self.seed: int | None = None
        self._record: Record | None = None
        self._asked = False

    @property
    def start(self) -> int:
        return self.passages[0].start if self.passages else self.end

    def hear(self, event: object) -> None:
        match event:
            case events.Tokens():
                unstamped = replace(event.chunk, stamps=None)  # The history keeps those, within its budget.
                self._add("".join(event.texts), replace(event, chunk=unstamped))
            case events.GenerationBegan():
                self._begin(event)
            case events.Switched():
                self._record = event.record
            case events.ModelOpened():
                self.clear()

    def clear(self) -> None:
        self.passages.clear()
        self.text_start, self.seed = self.end, None

    def expect_start(self) -> None:
        """Note that the user asked for the next generation, as opposed to Keep going repeating one."""
        self._asked = True

    def _begin(self, began: events.GenerationBegan) -> None:
        asked, self._asked = self._asked, False
        if asked and not began.start.follow_up:
            self.clear()
        self.seed = began.seed
        self._add("\n\n" if self.passages else "")
        if not asked:
            self.text_start = self.end
            while self.start < self.end - EARLIER_CHARACTERS:
                self.passages.popleft()
        self._add(began.start.prompt + ("\n\n" if began.start.chat else ""))

    def _add(self, text: str, tokens: events.Tokens | None = None) -> None:
        if text:
            self.passages.append(Passage(self.end, text, tokens, self._record))
            self.end += qt_length(text)

    def since(self, position: int) -> list[Passage]:
        """The passages that hold `position` and all that follows."""
        found = []
        for passage in reversed(self.passages) if position < self.end else ():
            found.append(passage)
            if passage.start <= position:
                break
        return found[::-1]

    def text(self) -> str:
        return "".join(passage.text for passage in self.since(self.text_start))

    def token_at(self, position: int) -> tuple[events.Tokens, int, Record] | None:
        """The chunk that made the character at `position`, the token's index in it, and what ran."""
        if not self.start <= position < self.end:
            return None
        passage = self.passages[bisect.bisect(self.passages, position, key=lambda one: one.start) - 1]
        if passage.tokens is None or passage.record is None:
            return None
        ends = list(itertools.accumulate(map(qt_length, passage.tokens.texts)))
        return passage.tokens, bisect.bisect(ends, position - passage.start), passage.record

    def serial_at(self, position: int) -> int | None:
        found = self.token_at(position)
        return found and found[0].serial + found[1]
