"""Hugging Face folders: config.json, safetensors in one file or in shards, and a tokenizer."""

import contextlib
import functools
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ..model.config import Config
from ..model.families.family import Family, Unsupported
from ..model.families.hf_config import hf_sizes
from ..model.families.llama import HF_TENSORS
from ..model.fields import brief
from ..model.weights import Weights
from ..system.errors import UserError
from .checkpoint import Checkpoint, ModelText
from .files import File, Folder
from .huggingface_layout import text_model, text_tensors
from .huggingface_text import read_folder_text
from .json_file import parse_json
from .mxfp4 import with_pairs_joined
from .safetensors_header import read_safetensors
from .side_files import ADAPTER, NotAModel, kind_by_name
from .stored import StoredTensor, shapes_of
from .tensor_table import TensorTable, check_ranges, main_kind, unsupported

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"


def is_weights_name(name: str) -> bool:
    return name.lower().endswith(".safetensors") and not kind_by_name(name)


def weight_files(folder: Folder, names: Collection[str]) -> list[str]:
    """The safetensors files that the model in `folder` consists of, present or not."""
    if WEIGHTS in names:
        return [WEIGHTS]
    if INDEX not in names:
        files = [name for name in names if is_weights_name(name) and "/" not in name]
        return [name for name in files if re.search(r"-\d+-of-\d+\.", name)] or files
    index = parse_json(folder.open(INDEX))
    shards = index.get("weight_map", dict).values()
    if not all(
        type(shard) is str and shard.isprintable() and not set(shard) & set("/\\:") for shard in shards
    ):
        raise index.wrong("weight_map", "the names of files in the same folder")
    return sorted(set(shards))


class HuggingFace(Checkpoint):
    format, naming = "safetensors", HF_TENSORS

    def __init__(self, folder: Folder) -> None:
        self._folder, self._names, self.name = folder, folder.names(), folder.name
        self._family, self._config = text_model(parse_json(folder.open(CONFIG)))
        tensors: dict[str, StoredTensor] = {}
        for name in weight_files(folder, self._names):
            tensors |= read_safetensors(folder.open(name))
        check_ranges(tensors)
        self._files = tuple(dict.fromkeys(stored.file for stored in tensors.values()))
        self.tensors = with_pairs_joined(tensors)
        self.precision = (main_kind(self.tensors) or "").lower() or None

    def files(self) -> tuple[File, ...]:
        return self._files

    def config(self) -> Config:
        with contextlib.suppress(Unsupported):
            if self._family:
                return self._family.from_hf(self._config, shapes_of(text_tensors(self.tensors)))
        return hf_sizes(self._config)

    def _guess_share_read(self, name: str, present: Collection[str]) -> float:
        self._require_family()  # In an unknown family, the tensors' roles are unknown too.
        share = super()._guess_share_read(name, present)
        if re.search(r"\.(experts|input_linear|output_linear)\.", name):
            return share * self._experts_share
        return share

    @functools.cached_property
    def _experts_share(self) -> float:
        return next((one.used / one.count for one in self.config().expert_layers.values()), 1)

    def _require_family(self) -> Family:
        fields = self._config
        if self._family is None:
            raise unsupported(self.name, f"has the architecture {brief(fields.get('model_type', str))}")
        method = fields.section("quantization_config").get("quant_method", str, "its own method")
        if fields.values.get("quantization_config") and method != "mxfp4":
            raise UserError(
                f"{self.name} is quantised with {brief(method)}, which Llamascope cannot read. "
                "Choose the model's GGUF or unquantised version."
            )
        return self._family

    def _require_weights(self) -> None:
        if self.tensors:
            return
        if any(kind_by_name(name) == ADAPTER for name in self._names):
            raise NotAModel(f"{self.name} is {ADAPTER}.")
        pickles = (name for name in self._names if name.endswith((".bin", ".pth", ".pt")))
        pickle = next((name for name in pickles if not kind_by_name(name)), None)
        cause = f" {pickle} is a pickle, which is never loaded because it can run code." if pickle else ""
        raise UserError(f"{self.name} has no {WEIGHTS}.{cause} Download its safetensors or GGUF version.")

    def tensor_table(self) -> TensorTable:
        family, tensors = self._require_family(), text_tensors(self.tensors)
        try:
            config = family.from_hf(self._config, shapes_of(tensors))
        except Unsupported as what:
            raise unsupported(self.name, what) from None
        self._require_weights()
        embedding, lm_head = self.naming["embedding"], self.naming["lm_head"]
        tied = self._config.get(self._config.first("tie_embedding", "tie_word_embeddings"), bool, False)
        if tied and lm_head in tensors:  # saved under the other name, or twice
            tensors.setdefault(embedding, tensors[lm_head])
            if tied := _start_alike(tensors[embedding], tensors[lm_head]):
                del tensors[lm_head]
        return TensorTable(self.name, config, tensors, family.hf_naming(self._config), tied, half_split=True)

    def weights(self) -> tuple[Weights, list[str]]:
        table, notes = self.tensor_table(), []
        if unused := table.unexpected():
            notes.append(
                f"{CONFIG} has no place for {len(unused):,} of the tensors, such as {brief(min(unused))}, "
                "so they are not used."
            )
        return table.weights(), notes

    def text(self, path: Path, tokenizer: Path | None) -> ModelText:
        return read_folder_text(self._folder, path, self._config, self.config().vocab, tokenizer)


def _start_alike(one: StoredTensor, other: StoredTensor) -> bool:
    """Whether two tensors are copies, going by their first bytes: training changes every row."""
    count = min(one.nbytes, other.nbytes, 1 << 16)
    return np.array_equal(one.file.read(one.offset, count), other.file.read(other.offset, count))
