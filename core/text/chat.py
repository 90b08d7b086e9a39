"""Chat templates."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Message:
    role: str  # "system", "user" or "assistant"
    content: str


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    bos_text: str = ""
    eos_text: str = ""

    def render(self, messages: Sequence[Message]) -> str:
        """The conversation as the model was trained to see it, ending where the assistant's reply begins."""
        raise NotImplementedError
