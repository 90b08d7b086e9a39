"""The tokenizer, stop tokens and chat template of a Hugging Face folder."""

from collections.abc import Collection
from pathlib import Path

from ..model.fields import Fields
from ..text.chat import ChatTemplate
from ..text.tokenizer import NeedsTokenizer
from .checkpoint import ModelText
from .files import Folder
from .json_file import parse_json
from .token_settings import read_settings
from .tokenizer_files import MERGES, VOCAB, read_tokenizer

_TOKENIZERS = (["tokenizer.json"], ["tokenizer.model"], [VOCAB, MERGES])
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_GENERATION, _TEMPLATE = "generation_config.json", "chat_template.jinja"
_PROCESSOR_TEMPLATE = "chat_template.json"  # where the older multimodal folders keep theirs


def _tokenizer_files(names: Collection[str]) -> list[str]:
    return next((files for files in _TOKENIZERS if all(name in names for name in files)), [])


def text_files(names: Collection[str]) -> list[str]:
    """The files that `read_folder_text` needs, present or not."""
    optional = [name for name in (*_SETTINGS, _GENERATION, _TEMPLATE, _PROCESSOR_TEMPLATE) if name in names]
    return optional + (_tokenizer_files(names) or _TOKENIZERS[0])


def read_folder_text(folder: Folder, path: Path, config: Fields, vocab: int, given: Path | None) -> ModelText:
    names = folder.names()

    def optional(name: str) -> Fields:
        return parse_json(folder.open(name)) if name in names else Fields(name, {})

    if not (own := _tokenizer_files(names)) and not given:
        raise NeedsTokenizer(f"{folder.name} has no tokenizer.json or tokenizer.model. Put one there.")
    options, token_map, added_ids = map(optional, _SETTINGS)
    file = given or path / own[0]
    settings = read_settings(
        options, token_map, added_ids, _usual_family(config.get("model_type", str), file)
    )
    tokenizer = read_tokenizer(file, vocab, settings, own=not given)
    key, stops = "eos_token_id", [tokenizer.vocabulary.added.get(settings.named.get("eos_token", ""), -1)]
    for fields in (config, optional(_GENERATION)):
        several = isinstance(fields.values.get(key), list)
        stops += fields.list_of(key, int) if several else [fields.get(key, int, -1)]
    source = folder.open(_TEMPLATE).text() if _TEMPLATE in names else _default_template(options)
    source = source or _default_template(optional(_PROCESSOR_TEMPLATE))
    return ModelText(
        tokenizer,
        frozenset(token for token in stops if 0 <= token < tokenizer.size),
        ChatTemplate(source, settings.named) if source else None,
    )


def _usual_family(model_type: str, file: Path) -> str:
    """The tokenizer's class, for a folder that does not name it."""
    if model_type.startswith("qwen"):
        return "qwen2"
    if model_type.startswith("gemma"):
        return "gemma"
    return "llama" if file.suffix == ".model" else ""


def _default_template(options: Fields) -> str:
    if not isinstance(options.values.get("chat_template"), list):
        return options.get("chat_template", str, "")
    named = (Fields(options.name, entry) for entry in options.list_of("chat_template", dict))
    return next((one.get("template", str) for one in named if one.get("name", str) == "default"), "")
