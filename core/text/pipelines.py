"""Runs, with the `tokenizers` package, any tokenizer.json that `byte_pairs` cannot reproduce."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tokenizers

from ..system.errors import UserError
from .byte_pairs import decode_byte_level
from .sentence_pieces import decode_sentence_piece
from .vocabulary import PieceTokenizer, Vocabulary


class PipelineTokenizer(PieceTokenizer):
    def __init__(self, name: str, vocabulary: Vocabulary, description: dict[str, Any]) -> None:
        """`description` is the content of the file called `name`."""
        super().__init__(vocabulary)
        self._name = name
        self._byte_level = "ByteLevel" in json.dumps(description.get("decoder"))
        # A file saved during training may still cut and pad every text to one length. The post-processor
        # is never run here, and the package refuses a file over a template for pairs of texts.
        whole_texts = description | dict.fromkeys(("truncation", "padding", "post_processor"))
        with self._refusing():
            loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(whole_texts))
            self._pipeline = loaded.compile() if hasattr(loaded, "compile") else loaded  # from version 1.0

    def _cut_at_added(self, text: str) -> list[str]:
        return [text]  # the package does it, with each token's own rules for the spaces around it

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        with self._refusing():
            ids = self._pipeline.encode(text, add_special_tokens=False).ids
        return [token for token in ids if token < self.size]

    def _decode_piece(self, piece: str, first: bool) -> bytes:
        return decode_byte_level(piece) if self._byte_level else decode_sentence_piece(piece, first)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a Rust panic is not an Exception
            raise UserError(f"{self._name} is not a usable tokenizer: {error}. Choose another.") from error
