"""Hugging Face folders: config.json, safetensors in one file or in shards, and a tokenizer."""

import math
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ..model.config import Config, rope_frequencies
from ..model.fields import Fields, brief
from ..model.quant import Floats
from ..model.weights import Weights
from ..system.errors import UserError
from .checkpoint import Checkpoint, Text
from .files import Folder, NotAModel
from .huggingface_text import read_folder_text
from .json_file import parse_json
from .safetensors_header import read_safetensors
from .side_files import ADAPTER, kind_by_name
from .stored import StoredTensor
from .tensor_table import ARCHITECTURES, TensorTable, check_ranges, foreign, main_kind

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"

# What transformers takes for a size that a config leaves out.
_SIZES = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32}
_QWEN = _SIZES | {"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 32768}
_DEFAULTS = {
    "llama": _SIZES | {"vocab_size": 32000, "intermediate_size": 11008},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
}

_LAYER = "model.layers.{}."
_NAMING = {
    "embedding": "model.embed_tokens.weight",
    "final_norm": "model.norm.weight",
    "lm_head": "lm_head.weight",
    "attention_norm": _LAYER + "input_layernorm.weight",
    "ffn_norm": _LAYER + "post_attention_layernorm.weight",
    "out_bias": _LAYER + "self_attn.o_proj.bias",
    **{f"w{part}": f"{_LAYER}self_attn.{part}_proj.weight" for part in "qkvo"},
    **{f"{part}_bias": f"{_LAYER}self_attn.{part}_proj.bias" for part in "qkv"},
    **{f"{part}_norm": f"{_LAYER}self_attn.{part}_norm.weight" for part in "qk"},
    **{part: f"{_LAYER}mlp.{part}_proj.weight" for part in ("gate", "up", "down")},
}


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
    format, naming = "safetensors", _NAMING

    def __init__(self, folder: Folder) -> None:
        self._folder, self._names, self.name = folder, folder.names(), folder.name
        values = parse_json(folder.open(CONFIG)).values
        self._config = Fields(CONFIG, _DEFAULTS.get(str(values.get("model_type")), {}) | dict(values))
        tensors: dict[str, StoredTensor] = {}
        for name in weight_files(folder, self._names):
            tensors |= read_safetensors(folder.open(name))
        check_ranges(tensors)
        self.tensors, self.precision = tensors, (main_kind(tensors) or "").lower() or None

    def config(self) -> Config:
        fields = self._config
        dim, heads = fields.count("hidden_size"), fields.count("num_attention_heads")
        return Config(
            dim=dim,
            ffn_dim=fields.count("intermediate_size"),
            layers=fields.count("num_hidden_layers"),
            heads=heads,
            kv_heads=fields.count("num_key_value_heads", heads),
            head_size=fields.count("head_dim", max(1, dim // heads)),
            vocab=fields.count("vocab_size"),
            context=fields.count("max_position_embeddings", 2048),
            norm_eps=fields.positive("rms_norm_eps", 1e-6),
        )

    def share_read(self, name: str, present: Collection[str]) -> float:
        self._check_architecture()  # another's tensors have names whose meaning is not known
        return super().share_read(name, present)

    def _require_weights(self) -> None:
        if self.tensors:
            return
        if any(kind_by_name(name) == ADAPTER for name in self._names):
            raise NotAModel(f"{self.name} is {ADAPTER}.")
        pickles = (name for name in self._names if name.endswith((".bin", ".pth", ".pt")))
        pickle = next((name for name in pickles if not kind_by_name(name)), None)
        cause = f" {pickle} is a pickle, which is never loaded because it can run code." if pickle else ""
        raise UserError(f"{self.name} has no {WEIGHTS}.{cause} Download its safetensors or GGUF version.")

    def _naming(self, architecture: str) -> dict[str, str]:
        """The roles that the config calls for. As in transformers, a tensor for another is not used."""
        biased = architecture != "qwen2" and self._config.get("attention_bias", bool, False)
        wanted = {
            **dict.fromkeys(("q_bias", "k_bias", "v_bias"), biased or architecture == "qwen2"),
            **dict.fromkeys(("q_norm", "k_norm"), architecture == "qwen3"),
            "out_bias": biased,
        }
        return {role: name for role, name in _NAMING.items() if wanted.get(role, True)}

    def layout(self) -> TensorTable:
        architecture = self._check_architecture()
        self._require_weights()
        tensors = {  # A model that was saved without its head has no prefix.
            re.sub(r"^(?=(embed_tokens|layers|norm)\.)", "model.", name): stored
            for name, stored in self.tensors.items()
            if not name.endswith(".inv_freq")
        }
        embedding, lm_head = _NAMING["embedding"], _NAMING["lm_head"]
        tied = self._config.get("tie_word_embeddings", bool, False)
        if tied and lm_head in tensors:  # saved under the other name, or twice
            tensors.setdefault(embedding, tensors[lm_head])
            if tied := _start_alike(tensors[embedding], tensors[lm_head]):
                del tensors[lm_head]
        naming = self._naming(architecture)
        layout = TensorTable(
            self.name, self.config(), tensors, naming, tied, architecture, half_split=True, allows_unused=True
        )
        self._rope_frequencies(layout.config)
        return layout

    def _check_architecture(self) -> str:
        fields = self._config
        architecture = fields.get("model_type", str)
        if architecture not in ARCHITECTURES:
            raise foreign(self.name, f"has the architecture {brief(architecture)}")
        if (activation := fields.get("hidden_act", str, "silu")) not in ("silu", "swish"):
            raise foreign(self.name, f"uses the activation {brief(activation)}")
        if architecture == "llama" and fields.get("mlp_bias", bool, False):
            raise foreign(self.name, "has biases in its MLP")
        if architecture != "llama" and self._slides():
            raise foreign(self.name, "uses sliding-window attention")
        if fields.values.get("quantization_config"):
            method = fields.section("quantization_config").get("quant_method", str, "its own method")
            raise UserError(
                f"{self.name} is quantised with {brief(method)}, which Llamascope cannot read. "
                "Choose the model's GGUF or unquantised version."
            )
        return architecture

    def _slides(self) -> bool:
        """Whether any layer's attention has a window that is shorter than the context."""
        fields = self._config
        window = Fields(CONFIG, {"sliding_window": 4096, **fields.values})
        if not fields.get("use_sliding_window", bool, False) or "sliding_window" not in window:
            return False
        config = self.config()
        late_layers = ["sliding_attention"] * (config.layers > fields.get("max_window_layers", int, 28))
        kinds = fields.list_of("layer_types", str, late_layers)
        return "sliding_attention" in kinds and window.count("sliding_window") < config.context

    def _rope_frequencies(self, config: Config) -> Floats:
        fields = self._config
        rope = fields.section("rope_scaling" if fields.values.get("rope_scaling") else "rope_parameters")
        if rope.positive("partial_rotary_factor", fields.positive("partial_rotary_factor", 1.0)) != 1:
            raise foreign(self.name, "turns only part of each head by RoPE")
        theta = rope.positive("rope_theta", fields.positive("rope_theta", 1e4))
        frequencies = rope_frequencies(config.head_size, theta).astype(np.float64)
        kind = rope.get("rope_type", str, rope.get("type", str, "default"))
        if kind == "linear":
            frequencies /= rope.positive("factor")
        elif kind == "llama3":  # Slow pairs are slowed further, fast ones kept, and those between blended.
            low, high = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
            turns = rope.count("original_max_position_embeddings", config.context) * frequencies / math.tau
            kept = np.interp(turns, [low, high], [0, 1])
            frequencies *= kept + (1 - kept) / rope.positive("factor")
        elif kind not in ("default", "dynamic"):  # The second changes nothing within the trained context.
            raise foreign(self.name, f"uses the RoPE scaling {brief(kind)}")
        return frequencies.astype(np.float32)

    def weights(self) -> tuple[Weights, list[str]]:
        layout, notes = self.layout(), []
        if unused := layout.unused():
            notes.append(
                f"{CONFIG} has no place for {len(unused):,} of the tensors, such as {brief(min(unused))}, "
                "so they are not used."
            )
        return layout.weights(self._rope_frequencies(layout.config)), notes

    def text(self, path: Path, tokenizer: Path | None) -> Text:
        return read_folder_text(self._folder, path, self._config, self.config().vocab, tokenizer)


def _start_alike(one: StoredTensor, other: StoredTensor) -> bool:
    """Whether two tensors are copies, going by their first bytes: training changes every row."""
    count = min(one.nbytes, other.nbytes, 1 << 16)
    return np.array_equal(one.file.read(one.offset, count), other.file.read(other.offset, count))
