"""The text side of a session: from a prompt or a chat turn to tokens, and from new tokens back to text."""

from collections.abc import Sequence

from ..model.model import Model
from ..system.errors import UserError
from ..text import thinking
from ..text.chat import Message
from ..text.tokenizer import MissingTokenizer, NeedsTokenizer, TextStream


class Conversation:
    def __init__(
        self,
        model: Model,
        prompt: str,
        chat: bool = False,
        before: Sequence[Message] = (),
        system: str = "",
        *,
        spell_markers: bool = False,
    ) -> None:
        """`before` is the conversation that a chat turn follows, and `system` is its system prompt.

        With `spell_markers`, a reply's text includes the special tokens that mark thinking.
        """
        self._asked: tuple[Message, ...] = ()
        self.system_merged = False  # the template has no system role, so `system` opens the first turn
        if isinstance(model.tokenizer, MissingTokenizer):
            # Only `generate` and `tokenize` get this far: the window asks for a tokenizer on opening.
            raise NeedsTokenizer(f"{model.tokenizer.reason} Or name a tokenizer's file with --tokenizer.")
        if not chat:
            self.prompt_tokens = model.tokenizer.encode(prompt)
        elif model.chat is None:
            lack = "no chat template, which a system prompt needs" if system else "no chat template"
            raise UserError(f"{model.name} has {lack}. Give it the start of a story instead.")
        else:
            self._asked = (*before, Message("user", prompt))
            text, self.system_merged = model.chat.render_with_system(system, self._asked)
            self.prompt_tokens = model.chat.encode(text, model.tokenizer)
        if not self.prompt_tokens:
            raise UserError(f"The prompt gives {model.name} no token to start from. Type some text.")
        self._model = model
        self._markers = thinking.marker_tokens(model.tokenizer) if chat and spell_markers else {}
        self._rewind()

    def _rewind(self) -> None:
        self._said: list[str] = []
        self._stream = TextStream(self._model.tokenizer, self._markers)
        prompt = "".join(self._stream.feed(self.prompt_tokens))
        self.thinking_opened = thinking.left_open(prompt) if self._asked else None

    def again(self) -> "Conversation":
        """The same prompt, with nothing said yet."""
        self._rewind()
        return self

    def add(self, tokens: list[int]) -> list[str]:
        """The text that each of a chunk's `tokens` completes. A stop token has none."""
        stopped = tokens[-1] in self._model.stop_tokens
        texts = [*self._stream.feed(tokens[:-1]), ""] if stopped else self._stream.feed(tokens)
        self._said += texts
        return texts

    def messages(self) -> tuple[Message, ...]:
        """Every turn, with the reply as far as it got; nothing when this is not a chat.

        Reasoning models are trained to see their earlier answers without the thinking, so it is left out.
        """
        if not self._asked:
            return ()
        reply = "".join(self._said)
        if answer_start := thinking.split_reply(reply, self.thinking_opened).answer_start:
            reply = reply[answer_start:].lstrip()
        return (*self._asked, Message("assistant", reply))
