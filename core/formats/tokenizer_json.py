"""Hugging Face's tokenizer.json."""

from dataclasses import replace
from typing import Any

from ..model.fields import Fields
from ..text.byte_pairs import (
    DIGIT,
    GPT2_WORDS,
    LLAMA3_WORDS,
    O200K_WORDS,
    QWEN35_WORDS,
    QWEN_WORDS,
    TEKKEN_WORDS,
    BytePairTokenizer,
    PreTokenizer,
)
from ..text.sentence_pieces import SPACE, RankedTokenizer
from ..text.vocabulary import PieceTokenizer
from .token_settings import MAX_TOKENS, TokenSettings, add_tokens, vocabulary_with


def read_tokenizer_json(file: Fields, vocab: int, settings: TokenSettings) -> PieceTokenizer:
    model = file.section("model")
    pieces = _pieces(model)
    entries = add_tokens(file.name, file.list_of("added_tokens", dict, []), settings, pieces, vocab)
    opener, closer = _surrounding_tokens(file)
    named = (opener, settings.named.get("bos_token"), settings.named.get("eos_token"))
    bos = next((pieces.index(text) for text in named if text and text in pieces), 0)
    asked = "post_processor" not in file and settings.options.get("add_bos_token", bool, False)
    suffix = pieces.index(closer) if closer and closer in pieces else None
    vocabulary = replace(vocabulary_with(entries, pieces, bos, bool(opener) or asked), suffix=suffix)
    has_space_rules = any(entry[rule] for entry in entries for rule in ("lstrip", "rstrip", "single_word"))
    if not has_space_rules and (pre_tokenizer := _known_pre_tokenizer(file)):
        return BytePairTokenizer(vocabulary, _merges(model), pre_tokenizer)
    if (
        not has_space_rules
        and not any(entry["normalized"] for entry in entries)
        and _is_gemmas(file, settings)
    ):
        return RankedTokenizer(vocabulary, _merges(model))

    from ..text.pipelines import PipelineTokenizer

    description = {**file.values, "added_tokens": entries}
    settings_decide = "legacy" in settings.options or "pre_tokenizer" not in file
    if settings.family == "llama" and model.values.get("byte_fallback") and settings_decide:
        description |= _llama_spacing(settings.options)
    return PipelineTokenizer(file.name, vocabulary, description)


def _llama_spacing(options: Fields) -> dict[str, Any]:
    """Where a space is put before a text. transformers takes that from the settings, not from the file."""
    scheme = "always" if options.get("legacy", bool, False) else "first"
    scheme = scheme if options.get("add_prefix_space", bool, True) else "never"
    spacing = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": False}
    return {"normalizer": None, "pre_tokenizer": spacing}


def describe_byte_pairs(ids: Fields, merges: str, family: str) -> Fields:
    """The tokenizer.json that says the same as a vocab.json and the text of its merges.txt."""
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    pairs = [line for line in merges.split("\n") if line and not line.startswith("#version")]
    description = {"version": "1.0", "pre_tokenizer": level, "decoder": level}
    description["model"] = {"type": "BPE", "vocab": ids.values, "merges": pairs}
    if family == "qwen2":
        steps = [_split_step(QWEN_WORDS), level | {"use_regex": False}]
        description["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        description["normalizer"] = {"type": "NFC"}
    return Fields(ids.name, description)


def _split_step(words: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": words}, "behavior": "Isolated", "invert": False}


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


def _surrounding_tokens(file: Fields) -> tuple[str, str]:
    """The special tokens that are put before and after every text, if any."""
    for step in _steps(file, "post_processor", "processors"):
        if template := step.list_of("single", dict, []):
            texts = [Fields(file.name, part).section("SpecialToken").get("id", str, "") for part in template]
            return texts[0], texts[-1]
    return "", ""


def _is_gemmas(file: Fields, settings: TokenSettings) -> bool:
    """Whether `RankedTokenizer` reproduces it. Its split at spaces does nothing: none is left by then."""
    model, space = file.section("model").values, {"String": " "}
    split = {"type": "Split", "pattern": space, "behavior": "MergedWithPrevious", "invert": False}
    extras = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    return (
        settings.family != "llama"
        and (model.get("type"), model.get("byte_fallback")) == ("BPE", True)
        and not any(map(model.get, extras))
        and file.values.get("normalizer") == {"type": "Replace", "pattern": space, "content": SPACE}
        and file.values.get("pre_tokenizer") in (None, split)
    )


def _known_pre_tokenizer(file: Fields) -> PreTokenizer | None:
    """The file's pre-tokenizer, if it is a byte-level BPE that `BytePairTokenizer` reproduces exactly."""
    model = file.section("model")
    extras = ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    normalizers = [step.values.get("type") for step in _steps(file, "normalizer", "normalizers")]
    steps = [step.values for step in _steps(file, "pre_tokenizer", "pretokenizers")]
    is_plain_bpe = model.values.get("type") == "BPE" and not any(map(model.values.get, extras))
    if not is_plain_bpe or normalizers not in ([], ["NFC"]):
        return None
    if not steps or steps[-1].get("type") != "ByteLevel" or steps[-1].get("add_prefix_space", True):
        return None
    known = [(DIGIT, {"type": "Digits", "individual_digits": True})] + [
        (words, _split_step(words))
        for words in (LLAMA3_WORDS, QWEN_WORDS, QWEN35_WORDS, TEKKEN_WORDS, O200K_WORDS)
    ]
    patterns = [pattern for step in steps[:-1] for pattern, form in known if step == form]
    if len(patterns) < len(steps) - 1:
        return None
    if steps[-1].get("use_regex", True):
        patterns.append(GPT2_WORDS)
    return PreTokenizer(tuple(patterns), model.get("ignore_merges", bool, False), bool(normalizers))
