"""Which models a folder or a repository holds, and which files make up each."""

import os
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from ..system.errors import UserError
from ..system.paths import matching
from . import huggingface as hf
from .checkpoint import Checkpoint
from .files import Folder, LocalFolder
from .gguf_names import gguf_parts, gguf_stem
from .huggingface_text import text_files
from .llama2c import Llama2c
from .side_files import NotAModel, kind_by_name
from .tokenizer_files import is_tokenizer_name

WHOLE_FOLDER = ""
"""Stands in for a file's name when the model is a whole Hugging Face folder."""

_BESIDE_CONFIG = (".json", ".safetensors", ".jinja", ".model", ".txt", ".md")


def models_among(names: Collection[str]) -> list[str]:
    """The models among these files, judging by their names alone."""
    names = [name for name in names if not kind_by_name(name)]
    ggufs = {gguf_parts(name)[0] for name in names if name.lower().endswith(".gguf")}
    if hf.CONFIG in names:
        has_weights = any(map(hf.is_weights_name, names))
        return [WHOLE_FOLDER] * (has_weights or not ggufs) + sorted(ggufs)
    return sorted(ggufs) or [
        name for name in names if name.lower().endswith(".bin") and not is_tokenizer_name(name)
    ]


def choose(where: str, names: Collection[str], wanted: str | None) -> str:
    """The model among `names` that `wanted` means: it is a file, a quantisation such as Q4_K_M, or None."""
    if wanted and wanted in names:
        is_part = hf.CONFIG in names and wanted.lower().endswith(_BESIDE_CONFIG) and not kind_by_name(wanted)
        return WHOLE_FOLDER if is_part else wanted
    models = models_among(names)
    if wanted:
        ending = re.compile(rf"(^|[-_./]){re.escape(wanted)}$", re.IGNORECASE)
        matches = [name for name in models if ending.search(name) or ending.search(gguf_stem(name))]
    else:
        matches = [WHOLE_FOLDER] if WHOLE_FOLDER in models else models
    if len(matches) == 1:
        return matches[0]
    if not (files := [name for name in matches or models if name]):
        if not wanted and (side := next(filter(kind_by_name, names), None)):
            raise NotAModel(f"{where} holds no model. {side} is {kind_by_name(side)}.")
        lack = f"no file {wanted}" if wanted else f"no {hf.CONFIG}, GGUF file or llama2.c checkpoint"
        raise UserError(f"{where} has {lack}. Check the name, or choose another model.")
    cause = "holds several models" if matches else f"has no file {wanted}"
    raise UserError(f"{where} {cause}. Name one of: {', '.join(files[:40])}{', …' * (len(files) > 40)}.")


def files_of(folder: Folder, model: str) -> list[str]:
    """Every file that `model` needs. The one that identifies it is last, so half a download is not listed."""
    names = folder.names()
    if model == WHOLE_FOLDER:
        weights = hf.weight_files(folder, names) or [hf.WEIGHTS]
        return [*text_files(names), *[hf.INDEX] * (hf.INDEX in names), *weights, hf.CONFIG]
    if model.lower().endswith(".gguf"):
        return gguf_parts(model)[::-1]
    beside = (name for name in names if PurePosixPath(name).parent == PurePosixPath(model).parent)
    return [*filter(is_tokenizer_name, beside), model]


def read_checkpoint(folder: Folder, model: str) -> Checkpoint:
    """Read the header of `model`, telling its format from its content where possible."""
    if model == WHOLE_FOLDER:
        return hf.HuggingFace(folder)
    if _is_gguf(folder, model):
        from .gguf_file import Gguf

        return Gguf(folder, model)
    file = folder.open(model)
    if model.lower().endswith((".safetensors", hf.INDEX)):
        raise UserError(f"{file.name} has no {hf.CONFIG} beside it. Download the model's whole folder.")
    if is_tokenizer_name(model):
        raise NotAModel(f"{file.name} is a tokenizer. Choose the model that goes with it.")
    return Llama2c(file)


def _is_gguf(folder: Folder, name: str) -> bool:
    """Also refuses a side file by its name, unless it is a GGUF, whose header is a better guide."""
    if name.lower().endswith(".gguf"):
        return True
    if kind := kind_by_name(name):
        raise NotAModel(f"{PurePosixPath(name).name} is {kind}.")
    return folder.open(name).head(4) == b"GGUF"


def read_local(path: Path) -> tuple[Checkpoint, Path]:
    """The checkpoint at `path`, which may be its folder or any of its files, and its own path."""
    if os.path.isdir(path):  # noqa: PTH112
        folder = LocalFolder(path)
        model = choose(str(path), _without_side_files(folder), None)
    else:
        folder = LocalFolder(path.parent)
        configs = (one.name for one in matching(path.parent, hf.CONFIG))
        model = choose(str(path), [path.name, *configs], path.name)
    return read_checkpoint(folder, model), folder.path / model


def _without_side_files(folder: Folder) -> list[str]:
    """The folder's names, without files that are named like models but turn out not to be."""
    names = folder.names()
    models = models_among(names)
    if len(models) < 2 or WHOLE_FOLDER in models:
        return names
    side = {name: error for name in models if (error := _why_no_model(folder, name))}
    if len(side) == len(models):
        raise side[models[0]]
    return [name for name in names if name not in side]


def _why_no_model(folder: Folder, name: str) -> NotAModel | None:
    try:
        if _is_gguf(folder, name):
            from .gguf_header import refuse_side_file

            refuse_side_file(folder.open(name))
        else:
            read_checkpoint(folder, name)
    except UserError as error:  # A damaged model is still one of the choices.
        return error if isinstance(error, NotAModel) else None
    return None
