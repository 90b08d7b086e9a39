"""Tells a reasoning model's thinking from its answer. A new way to mark thinking is one line in `FORMATS`."""

import re
from typing import NamedTuple

from .tokenizer import Tokenizer


class ThinkingFormat(NamedTuple):
    opens: str
    closes: str
    answer_headers: tuple[str, ...] = ()  # what may stand before the answer, in this order


FORMATS = (
    ThinkingFormat("<think>", "</think>"),  # Qwen3, DeepSeek-R1, SmolLM3
    ThinkingFormat("[THINK]", "[/THINK]"),  # Magistral
    ThinkingFormat("<|channel>thought", "<channel|>"),  # Gemma 4
    ThinkingFormat(  # gpt-oss
        "<|channel|>analysis<|message|>", "<|end|>", ("<|start|>assistant", "<|channel|>final<|message|>")
    ),
)
_TAG = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")


class ReplyParts(NamedTuple):
    """Places in a reply's text."""

    thought: slice
    answer_start: int
    still_thinking: bool = False


def marker_tokens(tokenizer: Tokenizer) -> dict[int, bytes]:
    """The spelling of each token that marks thinking in this vocabulary. Many decode to nothing."""
    spellings = {}
    for form in FORMATS:
        tags = set(_TAG.findall("".join((form.opens, form.closes, *form.answer_headers))))
        found = {ids[0]: tag.encode() for tag in tags if len(ids := tokenizer.encode_chat(tag)) == 1}
        if len(found) == len(tags):
            spellings |= found
    return spellings


def left_open(prompt: str) -> ThinkingFormat | None:
    """The format in which a chat template has itself begun the model's thinking, if it has."""
    return next((form for form in FORMATS if prompt.rstrip().endswith(form.opens)), None)


def split_reply(text: str, opened: ThinkingFormat | None = None) -> ReplyParts:
    """Thinking can only open a reply, so an answer may quote a marker. `text` may end at any character."""
    start = len(text) - len(text.lstrip())
    for form in [opened] if opened else FORMATS:
        begin = _after(text, start, form.opens)
        if opened or begin > start:
            if (end := text.find(form.closes, begin)) < 0:
                return ReplyParts(slice(begin, len(text)), len(text), still_thinking=True)
            return ReplyParts(slice(begin, end), _after(text, end + len(form.closes), *form.answer_headers))
        if (answer_start := _after(text, start, *form.answer_headers)) > start:
            return ReplyParts(slice(0, 0), answer_start)
    return ReplyParts(slice(0, 0), 0)


def _after(text: str, position: int, *markers: str) -> int:
    """Skip each of `markers` that stands at `position`, or that has begun there and is still arriving."""
    for marker in markers:
        found = text[position : position + len(marker)]
        if len(found) > 1 and marker.startswith(found):
            position += len(found)
    return position
