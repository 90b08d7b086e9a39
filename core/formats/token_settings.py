"""What a model says about its tokens outside the tokenizer's own file, read as transformers reads it."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..model.fields import Fields
from ..text.vocabulary import Vocabulary

MAX_TOKENS = 1_000_000

AddedToken = dict[str, Any]
"""An added token as tokenizer.json lists one: its `id`, its `content`, and flags such as `special`."""

_FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized")
_CLASS_DEFAULTS = {
    "llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "qwen2": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
    "gemma": {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>"},
    "gpt2": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
}


@dataclass(frozen=True)
class TokenSettings:
    options: Fields = field(default_factory=lambda: Fields("", {}))  # as in tokenizer_config.json
    family: str = ""  # transformers' tokenizer class, such as "llama" or "qwen2"
    named: Mapping[str, str] = field(default_factory=dict)  # "bos_token": "<s>", as a template sees them
    special: Sequence[str] = ()  # the named tokens and the other special ones
    added: Sequence[AddedToken] = ()


def read_settings(config: Fields, token_map: Fields, added_ids: Fields, usual: str) -> TokenSettings:
    """From tokenizer_config.json, special_tokens_map.json and added_tokens.json.

    The last two are the older form, and count only where the first has no `added_tokens_decoder`.
    `usual` is the family where no `tokenizer_class` is given.
    """
    if "added_tokens_decoder" in config:
        listed = config.section("added_tokens_decoder")
        ids = (key for key in listed.values if re.fullmatch("[0-9]{1,9}", key))
        added = [listed.get(key, dict) | {"id": int(key)} for key in ids]
    else:
        config = Fields(config.name, {**config.values, **token_map.values})
        added = [{"id": added_ids.get(text, int), "content": text} for text in added_ids.values]
    typed = unicodedata.normalize("NFKC", config.get("tokenizer_class", str, usual))
    family = typed.strip().lower().partition("tokenizer")[0]
    tokens = _CLASS_DEFAULTS.get(family, {}) | {
        key: value for key, value in config.values.items() if key.endswith("_token")
    }
    unnamed = []
    for extra in map(config.values.get, ("additional_special_tokens", "extra_special_tokens")):
        if isinstance(extra, dict):
            tokens |= extra
        elif isinstance(extra, list):
            unnamed += extra
    named = {key: text for key, value in tokens.items() if (text := _text_of(value))}
    special = [*named.values(), *filter(None, map(_text_of, unnamed))]
    return TokenSettings(config, family, named, special, _checked(config.name, added))


def _text_of(token: object) -> str:
    """A special token is given as text, or as an object that holds it."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else ""


def _checked(name: str, entries: Sequence[AddedToken]) -> list[AddedToken]:
    return [
        {"id": one.get("id", int), "content": one.get("content", str)}
        | {flag: one.get(flag, bool, False) for flag in _FLAGS}
        for one in (Fields(name, entry) for entry in entries)
    ]


def add_tokens(
    name: str, own: Sequence[AddedToken], settings: TokenSettings, pieces: list[str], vocab: int
) -> list[AddedToken]:
    """The added tokens of the file `name` and of `settings` together. New ones are put into `pieces`.

    One that has no row in the model, as happens to a padding token added for training, is left out.
    """
    entries: dict[int, AddedToken] = {}

    def add(entry: AddedToken) -> None:
        if 0 <= (token := entry["id"]) < min(vocab, MAX_TOKENS):
            pieces.extend([""] * (token + 1 - len(pieces)))
            pieces[token], entries[token] = entry["content"], entry

    for entry in _checked(name, own):
        add(entry)
    for entry in _checked(name, settings.added):
        if entries.get(entry["id"], entry)["content"] == entry["content"]:
            add(entry)
    ids = {entry["content"]: token for token, entry in entries.items()}
    for text in settings.special:
        if text not in ids:
            ids[text] = pieces.index(text) if text in pieces else len(pieces)
        plain = {"id": ids[text], "content": text} | dict.fromkeys(_FLAGS, False)
        add(entries.get(ids[text], plain) | {"special": True})
    return [entries[token] for token in sorted(entries)]


def vocabulary_with(
    entries: Sequence[AddedToken], pieces: Sequence[str], bos: int, add_bos: bool, special: Iterable[int] = ()
) -> Vocabulary:
    """`special` adds to the ids that `entries` flag as special."""

    def flagged(flag: str) -> frozenset[int]:
        return frozenset(entry["id"] for entry in entries if entry[flag])

    added, special = {entry["content"]: entry["id"] for entry in entries}, flagged("special").union(special)
    return Vocabulary(pieces, bos, add_bos, added, special, flagged("lstrip"), flagged("rstrip"))
