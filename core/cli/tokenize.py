"""`llamascope tokenize`"""

from typing import Annotated

import typer

from ..engine.conversation import Conversation
from ..hub.opening import open_model
from . import options


def tokenize(
    model: Annotated[str, typer.Argument(help=options.MODEL_HELP)],
    prompt: options.Prompt = "",
    tokenizer: options.TokenizerFile = None,
    chat: options.Chat = False,
    as_json: options.Json = False,
) -> None:
    """Show the tokens that `generate` would read for a prompt."""
    with options.terminal_progress() as progress:
        opened = open_model(model, tokenizer, progress)
    tokens = Conversation(opened, prompt, chat).prompt_tokens
    if as_json:
        options.print_json({"tokens": tokens})
        return
    for previous, token in zip([None, *tokens], tokens, strict=False):
        print(f"{token:>7}  {opened.tokenizer.piece(token, previous).decode(errors='backslashreplace')!r}")
