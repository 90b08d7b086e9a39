"""Tokenizers that come as a file of their own: tokenizer.json, a SentencePiece model or tokenizer.bin."""

import struct
from dataclasses import replace
from pathlib import Path

from ..system.errors import UserError
from ..text.sentence_pieces import SPACE, ModelFileTokenizer, ScoredTokenizer
from ..text.tokenizer import NeedsTokenizer
from ..text.vocabulary import PieceTokenizer
from .files import MAX_VOCABULARY_BYTES, File, LocalFolder, open_file
from .json_file import parse_json
from .token_settings import MAX_TOKENS, TokenSettings, add_tokens, vocabulary_with
from .tokenizer_json import describe_byte_pairs, read_tokenizer_json

VOCAB, MERGES = "vocab.json", "merges.txt"

_NO_SETTINGS = TokenSettings()
# Protobuf for `normalizer_spec { add_dummy_prefix: false }`. Appended to a message, it overrides that field.
_NO_DUMMY_PREFIX = b"\x1a\x02\x18\x00"


def is_tokenizer_name(name: str) -> bool:
    name = name.rpartition("/")[2].lower()
    return name.endswith(".model") or (name.startswith("tok") and name.endswith((".bin", "izer.json")))


def is_near(tokens: int, vocab: int) -> bool:
    """Whether a tokenizer fits an embedding, which may be padded to a round size."""
    return vocab - max(64, vocab // 16) <= tokens <= vocab


def check_fit(name: str, tokens: int, vocab: int, own: bool = False) -> None:
    """A tokenizer that came with the model, its `own`, may leave any number of embedding rows unused."""
    if not (0 < tokens <= vocab if own else is_near(tokens, vocab)):
        raise NeedsTokenizer(
            f"{name} has {tokens:,} tokens and the model has {vocab:,}. Choose the model's own tokenizer."
        )


def read_tokenizer(
    path: Path, vocab: int, settings: TokenSettings = _NO_SETTINGS, own: bool = False
) -> PieceTokenizer:
    """The tokenizer in `path`, for a model of `vocab` tokens."""
    file = open_file(path)
    if path.suffix.lower() == ".json":
        description = parse_json(file, file.text(MAX_VOCABULARY_BYTES))
        if path.name == VOCAB:
            merges = open_file(path.with_name(MERGES)).text(MAX_VOCABULARY_BYTES)
            description = describe_byte_pairs(description, merges, settings.family)
        elif "model" not in description:
            raise _no_tokenizer(file)
        tokenizer = read_tokenizer_json(description, vocab, settings)
    elif path.suffix.lower() == ".model":
        tokenizer = _read_model_file(file, vocab, settings)
    else:
        tokenizer = _read_bin(file, vocab, settings)
    check_fit(file.name, tokenizer.size, vocab, own)
    return tokenizer


def _no_tokenizer(file: File) -> UserError:
    return NeedsTokenizer(
        f"{file.name} is not a tokenizer that Llamascope reads. Choose a tokenizer.json, a SentencePiece "
        "tokenizer.model or llama2.c's tokenizer.bin."
    )


def find_tokenizer(model: Path, vocab: int) -> PieceTokenizer:
    """The tokenizer beside `model` that fits it best; llama2.c's own format wins a tie."""
    names = sorted(filter(is_tokenizer_name, LocalFolder(model.parent).names()), key=lambda n: Path(n).suffix)
    fitting, refusals = [], []
    for name in names:
        try:
            fitting.append(read_tokenizer(model.with_name(name), vocab))
            if fitting[-1].size == vocab:
                return fitting[-1]
        except UserError as error:
            refusals.append(f"{error} ")
    if fitting:
        return fitting[0]
    raise NeedsTokenizer(
        f"{model.name} needs a tokenizer of {vocab:,} tokens, and there is none beside it. "
        f"{''.join(refusals[:3])}Put its tokenizer.bin or tokenizer.model there."
    )


def _read_bin(file: File, vocab: int, settings: TokenSettings) -> PieceTokenizer:
    """llama2.c's format: the length of the longest piece, then each piece's score, length and bytes."""
    longest, _, first = struct.unpack("<IfI", file.head(12).ljust(12, b"\0"))
    if not 0 < first <= longest < 1 << 16:
        raise _no_tokenizer(file)
    data, offset = file.whole(), 4
    pieces, scores = [], []
    while offset + 8 <= len(data) and len(pieces) < MAX_TOKENS:
        score, length = struct.unpack_from("<fI", data, offset)
        offset += 8 + length
        pieces.append(data[offset - length : offset].decode(errors="replace").replace(" ", SPACE))
        scores.append(score)
    if offset != len(data) or len(pieces) < 3:
        raise file.damaged("it ends in the middle of a token")
    entries = add_tokens(file.name, [], settings, pieces, vocab)
    scores += [0.0] * (len(pieces) - len(scores))
    return ScoredTokenizer(vocabulary_with(entries, pieces, 1, True, special=(0, 1, 2)), scores)


def _read_model_file(file: File, vocab: int, settings: TokenSettings) -> PieceTokenizer:
    from sentencepiece import SentencePieceProcessor

    if file.head(1) != b"\n":  # the tag of its first piece; Llama 3's tokenizer.model is tiktoken's text
        raise _no_tokenizer(file)
    spaced, unspaced, options = SentencePieceProcessor(), SentencePieceProcessor(), settings.options
    try:
        spaced.LoadFromSerializedProto(file.whole())
        unspaced.LoadFromSerializedProto(file.whole() + _NO_DUMMY_PREFIX)
        pieces = [spaced.IdToPiece(token) for token in range(spaced.GetPieceSize())]
    except (RuntimeError, ValueError) as error:
        raise file.damaged("SentencePiece cannot read it") from error
    controls = [token for token in range(len(pieces)) if spaced.IsControl(token) or spaced.IsUnknown(token)]
    if settings is not _NO_SETTINGS:  # llama2.c reads no special token from a text
        settings = replace(settings, special=[*settings.special, *(pieces[token] for token in controls)])
    entries = add_tokens(file.name, [], settings, pieces, vocab)
    ids = {entry["content"]: entry["id"] for entry in entries}
    bos = ids.get(settings.named.get("bos_token"), spaced.bos_id())
    eos = ids.get(settings.named.get("eos_token"), spaced.eos_id())
    add_bos = options.get("add_bos_token", bool, True) and bos >= 0
    suffix = eos if options.get("add_eos_token", bool, False) and eos >= 0 else None
    vocabulary = vocabulary_with(entries, pieces, max(bos, 0), add_bos, controls)
    llama_class = settings.family == "llama" and "tokenizer_class" in options
    prefix, legacy = options.get("add_prefix_space", bool, True), options.get("legacy", bool, not llama_class)

    def encode(text: str, first: bool) -> list[int]:
        """With `legacy`, text after an added token gets a space too. Llama's class never doubles one."""
        wants_space = prefix and (first or legacy) and not (llama_class and text.startswith(" "))
        return (spaced if wants_space else unspaced).EncodeAsIds(text)

    return ModelFileTokenizer(replace(vocabulary, suffix=suffix), encode)
