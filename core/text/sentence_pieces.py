"""SentencePiece, as in Llama 2 and Gemma: from scored pieces, from ranked merges, or from its model file."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence

from .vocabulary import PieceTokenizer, Vocabulary, merge

SPACE = "▁"
_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def decode_sentence_piece(piece: str, drop_space: bool) -> bytes:
    """`<0x41>` is that byte, unless it is a control code. `drop_space` undoes the space put before a text."""
    if match := _BYTE.fullmatch(piece):
        byte = bytes.fromhex(match[1])
        return byte if byte.isspace() or (byte >= b" " and byte != b"\x7f") else b""
    text = piece.replace(SPACE, " ")
    return (text.removeprefix(" ") if drop_space else text).encode(errors="replace")


class _MergingTokenizer(PieceTokenizer):
    """BPE over the characters of a whole text. One that the vocabulary lacks is spelt as its bytes."""

    def __init__(self, vocabulary: Vocabulary, space_prefix: bool) -> None:
        super().__init__(vocabulary)
        numbered = enumerate(vocabulary.pieces)
        self._ids = {piece: token for token, piece in numbered if token not in vocabulary.special}
        self._space_prefix = space_prefix

    @abstractmethod
    def _cost(self, left: str, right: str) -> float | None:
        """The cheapest pair is merged first. None if these do not merge."""

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        ids = []
        for piece in merge((SPACE * self._space_prefix + text).replace(" ", SPACE), self._cost):
            names = [piece] if piece in self._ids else [f"<0x{byte:02X}>" for byte in piece.encode()]
            ids += [self._ids.get(name, 0) for name in names]  # 0 is the unknown token
        return ids

    def _decode_piece(self, piece: str, first: bool) -> bytes:
        return decode_sentence_piece(piece, first and self._space_prefix)


class ScoredTokenizer(_MergingTokenizer):
    """Merges the pair that makes the highest-scoring piece, as llama2.c and llama.cpp do."""

    def __init__(self, vocabulary: Vocabulary, scores: Sequence[float], space_prefix: bool = True) -> None:
        super().__init__(vocabulary, space_prefix)
        self._scores = scores

    def _cost(self, left: str, right: str) -> float | None:
        token = self._ids.get(left + right)
        return None if token is None else -self._scores[token]


class RankedTokenizer(_MergingTokenizer):
    """Gemma's: it merges by a list, and puts no space before a text."""

    def __init__(self, vocabulary: Vocabulary, merges: Sequence[str]) -> None:
        """`merges` are "left right", in order of priority."""
        super().__init__(vocabulary, space_prefix=False)
        self._ranks = {pair: rank for rank, pair in enumerate(merges)}

    def _cost(self, left: str, right: str) -> float | None:
        return self._ranks.get(f"{left} {right}")


class ModelFileTokenizer(PieceTokenizer):
    """Leaves plain text to the `sentencepiece` package, which knows the model's own normaliser."""

    def __init__(self, vocabulary: Vocabulary, encode_plain: Callable[[str, bool], list[int]]) -> None:
        super().__init__(vocabulary)
        self._encode = encode_plain

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        return self._encode(text, first)

    def _decode_piece(self, piece: str, first: bool) -> bytes:
        return decode_sentence_piece(piece, first)
