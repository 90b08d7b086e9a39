"""Byte-level BPE, as in SmolLM2, Llama 3, Qwen and gpt-oss.

The `tokenizers` package does the same, but holds the GIL while it loads, which freezes the window:
a fifth of a second for SmolLM2's vocabulary, and several times that for Llama 3's.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import regex

from .vocabulary import PieceTokenizer, Vocabulary, merge

# Pieces are spelt with one visible character a byte: itself if it is visible, else one from U+0100 up.
_VISIBLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_STAND_INS = {byte: 0x100 + index for index, byte in enumerate(sorted(set(range(256)) - _VISIBLE))}
_BYTES = {stand_in: byte for byte, stand_in in _STAND_INS.items()}

GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = LLAMA3_WORDS.replace(r"\p{N}{1,3}", r"\p{N}")
QWEN35_WORDS = QWEN_WORDS.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
DIGIT = r"\p{N}"


def _cased_words(ending: str, digits: str) -> str:
    """A word also ends where a capital follows a small letter, as in camelCase."""
    lead, capital, small = (
        r"[^\r\n\p{L}\p{N}]?",
        r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
        r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
    )
    words = f"{lead}{capital}*{small}+{ending}|{lead}{capital}+{small}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"


TEKKEN_WORDS = _cased_words("", DIGIT)  # Mistral's
O200K_WORDS = _cased_words(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?", DIGIT + "{1,3}")  # gpt-oss and Phi-4-mini


@dataclass(frozen=True)
class PreTokenizer:
    """How a text is split into words. BPE merges only within a word."""

    patterns: tuple[str, ...]  # applied in turn; what lies between matches is kept as words too
    whole_words: bool = False  # a word that is in the vocabulary skips merging
    compose: bool = False  # Unicode NFC first


def decode_byte_level(piece: str) -> bytes:
    return piece.translate(_BYTES).encode("latin-1", errors="ignore")


class BytePairTokenizer(PieceTokenizer):
    def __init__(self, vocabulary: Vocabulary, merges: Sequence[str], pre_tokenizer: PreTokenizer) -> None:
        """`merges` are "left right", in order of priority."""
        super().__init__(vocabulary)
        self._ids = {piece: token for token, piece in enumerate(vocabulary.pieces)}
        self._ranks = {pair: rank for rank, pair in enumerate(merges)}
        self._pre_tokenizer = pre_tokenizer
        self._patterns = [regex.compile(f"({pattern})") for pattern in pre_tokenizer.patterns]

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        words = [unicodedata.normalize("NFC", text) if self._pre_tokenizer.compose else text]
        for pattern in self._patterns:
            words = [part for word in words for part in pattern.split(word) if part]
        known = {word: list(self._encode_word(word)) for word in set(words)}
        return [token for word in words for token in known[word]]

    def _encode_word(self, word: str) -> Iterator[int]:
        """A byte that the vocabulary lacks is dropped, as it was in training."""
        spelt = word.encode().decode("latin-1").translate(_STAND_INS)
        if self._pre_tokenizer.whole_words and spelt in self._ids:
            yield self._ids[spelt]
            return
        spelt = "".join(filter(self._ids.__contains__, spelt))
        for piece in merge(spelt, lambda left, right: self._ranks.get(f"{left} {right}")):
            yield from [self._ids[piece]] if piece in self._ids else map(self._ids.__getitem__, piece)

    def _decode_piece(self, piece: str, first: bool) -> bytes:
        return decode_byte_level(piece)
