"""Tokenizers that come as a file of their own: tokenizer.json, a SentencePiece model or tokenizer.bin."""

import re
import struct
from pathlib import Path

from ..errors import UserError
from ..text.sentence_pieces import SPACE, ModelFileTokenizer, ScoredTokenizer
from ..text.vocabulary import PieceTokenizer, Vocabulary
from .fields import Fields, parse_json
from .files import MAX_VOCABULARY_BYTES, File, LocalFolder, open_file
from .tokenizer_json import MAX_TOKENS, added_tokens, read_tokenizer_json

_NO_SETTINGS = Fields("", {})
# Protobuf for `normalizer_spec { add_dummy_prefix: false }`. Appended to a message, it overrides that field.
_NO_DUMMY_PREFIX = b"\x1a\x02\x18\x00"


class NeedsTokenizer(UserError):
    """The model has no fitting tokenizer beside it, and would open with one."""


def is_tokenizer_name(name: str) -> bool:
    name = name.rpartition("/")[2].lower()
    return name.endswith(".model") or (name.startswith("tok") and name.endswith((".bin", "izer.json")))


def check_fit(name: str, tokens: int, vocab: int) -> None:
    """An embedding may have some spare rows, to round its size up."""
    if not vocab - max(64, vocab // 16) <= tokens <= vocab:
        raise UserError(
            f"{name} has {tokens:,} tokens and the model has {vocab:,}. Choose the model's own tokenizer."
        )


def read_tokenizer(path: Path, vocab: int, settings: Fields = _NO_SETTINGS) -> PieceTokenizer:
    """The tokenizer in `path`, for a model of `vocab` tokens. `settings` is a tokenizer_config.json."""
    file = open_file(path)
    if path.suffix.lower() == ".json":
        tokenizer = read_tokenizer_json(parse_json(file, file.text(MAX_VOCABULARY_BYTES)), vocab, settings)
    elif path.suffix.lower() == ".model":
        tokenizer = _read_model_file(file, vocab, settings)
    else:
        tokenizer = _read_bin(file)
    check_fit(file.name, tokenizer.size, vocab)
    return tokenizer


def find_tokenizer(model: Path, vocab: int) -> PieceTokenizer:
    """The tokenizer beside `model` that fits it best; llama2.c's own format wins a tie."""
    names = sorted(filter(is_tokenizer_name, LocalFolder(model.parent).names()), key=lambda n: Path(n).suffix)
    padded, refusals = [], []
    for name in names:
        try:
            tokenizer = read_tokenizer(model.with_name(name), vocab)
        except UserError as error:
            refusals.append(f"{str(error).rpartition('. ')[0]}. ")
            continue
        if tokenizer.size == vocab:
            return tokenizer
        padded.append(tokenizer)
    if padded:
        return padded[0]
    raise NeedsTokenizer(
        f"{model.name} needs a tokenizer of {vocab:,} tokens, and there is none beside it. "
        f"{''.join(refusals[:3])}Put its tokenizer.bin or tokenizer.model there, or choose one (--tokenizer)."
    )


def _read_bin(file: File) -> PieceTokenizer:
    """The length of the longest piece; then each piece's score, length and bytes."""
    data, offset = file.whole(), 4
    pieces, scores = [], []
    while offset + 8 <= len(data) and len(pieces) < MAX_TOKENS:
        score, length = struct.unpack_from("<fI", data, offset)
        offset += 8 + length
        pieces.append(data[offset - length : offset].decode(errors="replace").replace(" ", SPACE))
        scores.append(score)
    if offset != len(data) or len(pieces) < 3:
        raise UserError(f"{file.name} is cut short, or is not a llama2.c tokenizer. Choose another file.")
    return ScoredTokenizer(Vocabulary(pieces, bos=1, add_bos=True, hidden=frozenset({0, 1, 2})), scores)


def _read_model_file(file: File, vocab: int, settings: Fields) -> PieceTokenizer:
    from sentencepiece import SentencePieceProcessor

    spaces_recur = settings.get("legacy", bool, False)  # after each added token, as at the start
    opening, later = SentencePieceProcessor(), SentencePieceProcessor()
    try:
        opening.LoadFromSerializedProto(file.whole())
        later.LoadFromSerializedProto(file.whole() + (b"" if spaces_recur else _NO_DUMMY_PREFIX))
        pieces = [opening.IdToPiece(token) for token in range(opening.GetPieceSize())]
    except (RuntimeError, ValueError) as error:
        raise UserError(f"{file.name} is not a SentencePiece model. Choose another file.") from error
    hidden = {token for token in range(len(pieces)) if opening.IsControl(token) or opening.IsUnknown(token)}
    added = {pieces[token]: token for token in hidden} if settings.values else {}
    listed = settings.section("added_tokens_decoder")
    entries = [
        listed.get(key, dict) | {"id": int(key)} for key in listed.values if re.fullmatch("[0-9]{1,9}", key)
    ]
    extra, special = added_tokens(settings.name, entries, pieces, vocab)
    add_bos = settings.get("add_bos_token", bool, True) and opening.bos_id() >= 0
    vocabulary = Vocabulary(pieces, max(opening.bos_id(), 0), add_bos, added | extra, special | hidden)
    return ModelFileTokenizer(vocabulary, opening.EncodeAsIds, later.EncodeAsIds)
