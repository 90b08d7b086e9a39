"""Hugging Face's tokenizer.json."""

from typing import Any

from ..text.byte_pairs import DIGIT, GPT2_WORDS, LLAMA3_WORDS, QWEN_WORDS, BytePairTokenizer, Splitting
from ..text.vocabulary import PieceTokenizer, Vocabulary
from .fields import Fields

MAX_TOKENS = 1_000_000


def token_text(settings: Fields, key: str) -> str:
    """A special token of a tokenizer_config.json, which is given as text or as an object."""
    if isinstance(settings.values.get(key), dict):
        return settings.section(key).get("content", str)
    return settings.get(key, str, "")


def added_tokens(
    name: str, entries: list[dict[str, Any]], pieces: list[str], vocab: int
) -> tuple[dict[str, int], frozenset[int]]:
    """Put `entries` into `pieces`; give their ids, and which are special.

    One that has no row in the model, as happens to a padding token added for training, is left out.
    """
    ids, special = {}, set()
    for entry in (Fields(name, entry) for entry in entries):
        token, text = entry.get("id", int), entry.get("content", str)
        if 0 <= token < min(vocab, MAX_TOKENS):
            pieces += [""] * (token + 1 - len(pieces))
            pieces[token], ids[text] = text, token
            if entry.get("special", bool, False):
                special.add(token)
    return ids, frozenset(special)


def read_tokenizer_json(file: Fields, vocab: int, settings: Fields) -> PieceTokenizer:
    model, entries = file.section("model"), file.list_of("added_tokens", dict, [])
    pieces = _pieces(model)
    added, hidden = added_tokens(file.name, entries, pieces, vocab)
    opener = _opening_token(file)
    named = (opener, token_text(settings, "bos_token"), token_text(settings, "eos_token"))
    bos = next((pieces.index(text) for text in named if text and text in pieces), 0)
    add_bos = bool(opener) or ("post_processor" not in file and settings.get("add_bos_token", bool, False))
    vocabulary = Vocabulary(pieces, bos, add_bos, added, hidden)
    fussy = any(entry.get(rule) for entry in entries for rule in ("lstrip", "rstrip", "single_word"))
    if not fussy and (splitting := _known_splitting(file)):
        return BytePairTokenizer(vocabulary, _merges(model), splitting)

    from ..text.pipelines import PipelineTokenizer

    kept = [entry for entry in entries if entry["content"] in added]
    return PipelineTokenizer(file.name, vocabulary, {**file.values, "added_tokens": kept})


def _pieces(model: Fields) -> list[str]:
    if isinstance(model.values.get("vocab"), list):  # a unigram model: [piece, score] by id
        scored = model.list_of("vocab", list)
        if not all(pair and type(pair[0]) is str for pair in scored):
            raise model.wrong("vocab", "a list of pieces and scores")
        return [pair[0] for pair in scored]
    ids = model.get("vocab", dict)
    if not ids or not all(type(token) is int and 0 <= token < MAX_TOKENS for token in ids.values()):
        raise model.wrong("vocab", f"pieces with ids below {MAX_TOKENS:,}")
    pieces = [""] * (max(ids.values()) + 1)
    for piece, token in ids.items():
        pieces[token] = piece
    return pieces


def _merges(model: Fields) -> list[str]:
    try:
        return [pair if type(pair) is str else " ".join(pair) for pair in model.get("merges", list)]
    except TypeError as error:
        raise model.wrong("merges", "a list of pairs") from error


def _steps(file: Fields, stage: str, parts: str) -> list[Fields]:
    """A stage of the pipeline is absent, one step or a sequence of steps."""
    whole = file.section(stage)
    if whole.values.get("type") == "Sequence":
        return [Fields(file.name, step) for step in whole.list_of(parts, dict)]
    return [whole] if whole.values else []


def _opening_token(file: Fields) -> str:
    """The special token that is put before every text, if any."""
    for step in _steps(file, "post_processor", "processors"):
        if template := step.list_of("single", dict, []):
            return Fields(file.name, template[0]).section("SpecialToken").get("id", str, "")
    return ""


def _known_splitting(file: Fields) -> Splitting | None:
    """How the file cuts words, if it is a byte-level BPE that `BytePairTokenizer` does in the same way."""
    model = file.section("model")
    extras = ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    normalizers = [step.values.get("type") for step in _steps(file, "normalizer", "normalizers")]
    steps = [step.values for step in _steps(file, "pre_tokenizer", "pretokenizers")]
    if (
        model.values.get("type") != "BPE"
        or any(map(model.values.get, extras))
        or normalizers not in ([], ["NFC"])
    ):
        return None
    if not steps or steps[-1].get("type") != "ByteLevel" or steps[-1].get("add_prefix_space", True):
        return None
    known = [(DIGIT, {"type": "Digits", "individual_digits": True})] + [
        (words, {"type": "Split", "pattern": {"Regex": words}, "behavior": "Isolated", "invert": False})
        for words in (LLAMA3_WORDS, QWEN_WORDS)
    ]
    patterns = [pattern for step in steps[:-1] for pattern, form in known if step == form]
    if len(patterns) < len(steps) - 1:
        return None
    if steps[-1].get("use_regex", True):
        patterns.append(GPT2_WORDS)
    return Splitting(tuple(patterns), model.get("ignore_merges", bool, False), bool(normalizers))
