"""Which models a folder or a repository holds, and which files make up each."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from ..errors import UserError
from . import huggingface as hf
from .checkpoint import Checkpoint
from .files import Folder
from .llama2c import Llama2c
from .tokenizer_files import is_tokenizer_name

WHOLE_FOLDER = ""
"""In place of a file's name: the Hugging Face model that the folder is."""

_PART = re.compile(r"-(\d{5})-of-(00\d{3})(?=\.gguf$)", re.IGNORECASE)
_BESIDE_CONFIG = (".json", ".safetensors", ".jinja", ".model", ".txt", ".md")


def gguf_parts(name: str) -> list[str]:
    """The names of all parts of a split GGUF, given any one of them."""
    count = int(match[2]) if (match := _PART.search(name)) else 0
    return [_PART.sub(f"-{part + 1:05}-of-{count:05}", name) for part in range(count)] or [name]


def gguf_stem(name: str) -> str:
    return re.sub(r"\.gguf$", "", _PART.sub("", name), flags=re.IGNORECASE)


def models_among(names: Collection[str]) -> list[str]:
    """Going by names alone. A GGUF's vision projector is not a model."""
    ggufs = {gguf_parts(name)[0] for name in names if name.lower().endswith(".gguf") and "mmproj" not in name}
    if hf.CONFIG in names:
        has_weights = any(name.endswith(".safetensors") for name in names)
        return [WHOLE_FOLDER] * (has_weights or not ggufs) + sorted(ggufs)
    return sorted(ggufs) or [
        name for name in names if name.lower().endswith(".bin") and not is_tokenizer_name(name)
    ]


def choose(where: str, names: Collection[str], wanted: str | None) -> str:
    """The model among `names` that `wanted` means: it is a file, a quantisation such as Q4_K_M, or None."""
    if wanted and wanted in names:
        return WHOLE_FOLDER if hf.CONFIG in names and wanted.lower().endswith(_BESIDE_CONFIG) else wanted
    models = models_among(names)
    if wanted:
        ending = re.compile(rf"(^|[-_./]){re.escape(wanted)}$", re.IGNORECASE)
        matches = [name for name in models if ending.search(name) or ending.search(gguf_stem(name))]
    else:
        matches = [WHOLE_FOLDER] if WHOLE_FOLDER in models else models
    if len(matches) == 1:
        return matches[0]
    if not (files := [name for name in matches or models if name]):
        lack = f"no file {wanted}" if wanted else f"no {hf.CONFIG}, GGUF file or llama2.c checkpoint"
        raise UserError(f"{where} has {lack}. Check the name, or choose another model.")
    cause = "holds several models" if matches else f"has no file {wanted}"
    raise UserError(f"{where} {cause}. Name one of: {', '.join(files[:40])}{', …' * (len(files) > 40)}.")


def files_of(folder: Folder, model: str) -> list[str]:
    """Every file that `model` needs, present or not. The one that makes it look like a model comes last."""
    names = folder.names()
    if model == WHOLE_FOLDER:
        optional = (hf.SETTINGS, hf.SPECIAL_TOKENS, hf.GENERATION, hf.TEMPLATE, hf.INDEX)
        tokenizer = next((name for name in hf.TOKENIZERS if name in names), hf.TOKENIZERS[0])
        weights = hf.weight_files(folder, names) or [hf.WEIGHTS]
        return [*(name for name in optional if name in names), tokenizer, *weights, hf.CONFIG]
    if model.lower().endswith(".gguf"):
        return gguf_parts(model)[::-1]
    beside = (name for name in names if PurePosixPath(name).parent == PurePosixPath(model).parent)
    return [*filter(is_tokenizer_name, beside), model]


def read_checkpoint(folder: Folder, model: str) -> Checkpoint:
    """Read the header of `model`, knowing its format by content rather than by name where it can."""
    if model == WHOLE_FOLDER:
        return hf.HuggingFace(folder)
    file, name = folder.open(model), model.lower()
    if file.head(4) == b"GGUF" or name.endswith(".gguf"):
        from .gguf_file import Gguf

        return Gguf(folder, model)
    if name.endswith(".safetensors"):
        raise UserError(f"{file.name} has no {hf.CONFIG} beside it. Download the model's whole folder.")
    if is_tokenizer_name(name):
        raise UserError(f"{file.name} is a tokenizer. Choose the model that goes with it.")
    return Llama2c(file)
