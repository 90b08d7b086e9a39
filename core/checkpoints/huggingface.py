"""Hugging Face folders: config.json, safetensors in one file or in shards, and a tokenizer."""

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ..encodings import Floats
from ..errors import UserError
from ..model import Config, Model, rope_frequencies
from ..text.chat import ChatTemplate
from ..text.vocabulary import PieceTokenizer
from .checkpoint import Checkpoint
from .fields import Fields, brief, parse_json
from .files import Folder
from .layout import ARCHITECTURES, Layout, check_ranges, foreign, main_kind
from .safetensors_header import read_safetensors
from .stored import Stored
from .tokenizer_files import NeedsTokenizer, read_tokenizer
from .tokenizer_json import token_text

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
TOKENIZERS = ("tokenizer.json", "tokenizer.model")
SETTINGS, GENERATION, TEMPLATE = "tokenizer_config.json", "generation_config.json", "chat_template.jinja"
SPECIAL_TOKENS = "special_tokens_map.json"

_LAYER = "model.layers.{}."
_NAMING = {
    "embedding": "model.embed_tokens.weight",
    "final_norm": "model.norm.weight",
    "classifier": "lm_head.weight",
    "attention_norm": _LAYER + "input_layernorm.weight",
    "ffn_norm": _LAYER + "post_attention_layernorm.weight",
    "out_bias": _LAYER + "self_attn.o_proj.bias",
    **{f"w{part}": f"{_LAYER}self_attn.{part}_proj.weight" for part in "qkvo"},
    **{f"{part}_bias": f"{_LAYER}self_attn.{part}_proj.bias" for part in "qkv"},
    **{f"{part}_norm": f"{_LAYER}self_attn.{part}_norm.weight" for part in "qk"},
    **{part: f"{_LAYER}mlp.{part}_proj.weight" for part in ("gate", "up", "down")},
}


def weight_files(folder: Folder, names: Collection[str]) -> list[str]:
    """The safetensors files that the model in `folder` consists of, present or not."""
    if WEIGHTS in names:
        return [WEIGHTS]
    if INDEX not in names:
        return [name for name in names if name.lower().endswith(".safetensors") and "/" not in name]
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
        self._config = parse_json(folder.open(CONFIG))
        tensors: dict[str, Stored] = {}
        for name in weight_files(folder, self._names):
            tensors |= read_safetensors(folder.open(name))
        check_ranges(tensors)
        self.tensors, self.precision = tensors, (main_kind(tensors) or "").lower() or None

    def config(self) -> Config:
        fields = self._config
        dim, heads = fields.count("hidden_size"), fields.count("num_attention_heads")
        qwen3 = fields.values.get("model_type") == "qwen3"
        return Config(
            dim=dim,
            hidden=fields.count("intermediate_size"),
            layers=fields.count("num_hidden_layers"),
            heads=heads,
            kv_heads=fields.count("num_key_value_heads", heads),
            head_size=fields.count("head_dim", 128 if qwen3 else max(1, dim // heads)),
            vocab=fields.count("vocab_size"),
            context=fields.count("max_position_embeddings", 2048),
            norm_eps=fields.positive("rms_norm_eps", 1e-6),
        )

    def share_read(self, name: str, present: Collection[str]) -> float:
        self._check_architecture()  # another's tensors have names whose meaning is not known
        return super().share_read(name, present)

    def layout(self) -> Layout:
        architecture = self._check_architecture()
        if not self.tensors:
            pickle = next((name for name in self._names if name.endswith((".bin", ".pth", ".pt"))), None)
            cause = f" {pickle} is a pickle, which is never loaded because it can run code." if pickle else ""
            raise UserError(f"{self.name} has no {WEIGHTS}.{cause} Download its safetensors or GGUF version.")
        tensors = {name: stored for name, stored in self.tensors.items() if not name.endswith(".inv_freq")}
        embedding, classifier = _NAMING["embedding"], _NAMING["classifier"]
        tied = self._config.get("tie_word_embeddings", bool, False)
        if tied and classifier in tensors:  # saved under the other name, or twice
            tensors.setdefault(embedding, tensors[classifier])
            if tied := _start_alike(tensors[embedding], tensors[classifier]):
                del tensors[classifier]
        layout = Layout(self.name, self.config(), tensors, _NAMING, tied, architecture, half_split=True)
        self._rope_frequencies(layout.config)
        return layout

    def _check_architecture(self) -> str:
        fields = self._config
        architecture = fields.get("model_type", str)
        if architecture not in ARCHITECTURES:
            raise foreign(self.name, f"has the architecture {brief(architecture)}")
        if (activation := fields.get("hidden_act", str, "silu")) not in ("silu", "swish"):
            raise foreign(self.name, f"uses the activation {brief(activation)}")
        if fields.get("use_sliding_window", bool, False):
            raise foreign(self.name, "uses sliding-window attention")
        if "quantization_config" in fields:
            method = fields.section("quantization_config").get("quant_method", str, "its own method")
            raise UserError(
                f"{self.name} is quantised with {brief(method)}, which Llamascope cannot read. "
                "Choose the model's GGUF or unquantised version."
            )
        return architecture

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
        elif kind != "default":
            raise foreign(self.name, f"uses the RoPE scaling {brief(kind)}")
        return frequencies.astype(np.float32)

    def model(self, path: Path, tokenizer: Path | None) -> Model:
        layout = self.layout()
        weights = layout.weights(self._rope_frequencies(layout.config))
        settings = Fields(
            SETTINGS, {**self._optional(SPECIAL_TOKENS).values, **self._optional(SETTINGS).values}
        )
        tokenizer = tokenizer or next((path / name for name in TOKENIZERS if name in self._names), None)
        if tokenizer is None:
            raise NeedsTokenizer(
                f"{self.name} has no {' or '.join(TOKENIZERS)}. Put one there, or choose one (--tokenizer)."
            )
        pieces = read_tokenizer(tokenizer, layout.config.vocab, settings)
        stops = frozenset(token for token in self._stop_tokens(pieces, settings) if 0 <= token < pieces.size)
        return Model(self.name, str(path), weights, str(self.precision), pieces, stops, self._chat(settings))

    def _optional(self, name: str) -> Fields:
        return parse_json(self._folder.open(name)) if name in self._names else Fields(name, {})

    def _stop_tokens(self, tokenizer: PieceTokenizer, settings: Fields) -> list[int]:
        key, stops = "eos_token_id", []
        for fields in (self._config, self._optional(GENERATION)):
            several = isinstance(fields.values.get(key), list)
            stops += fields.list_of(key, int) if several else [fields.get(key, int, -1)]
        return [*stops, tokenizer.vocabulary.added.get(token_text(settings, "eos_token"), -1)]

    def _chat(self, settings: Fields) -> ChatTemplate | None:
        if TEMPLATE in self._names:
            source = self._folder.open(TEMPLATE).text()
        elif isinstance(settings.values.get("chat_template"), list):
            named = (Fields(SETTINGS, entry) for entry in settings.list_of("chat_template", dict))
            source = next(
                (one.get("template", str) for one in named if one.get("name", str) == "default"), ""
            )
        else:
            source = settings.get("chat_template", str, "")
        if not source:
            return None
        return ChatTemplate(source, token_text(settings, "bos_token"), token_text(settings, "eos_token"))


def _start_alike(one: Stored, other: Stored) -> bool:
    """Whether two tensors are copies, going by their first bytes: training changes every row."""
    count = min(one.nbytes, other.nbytes, 1 << 16)
    return np.array_equal(one.file.read(one.offset, count), other.file.read(other.offset, count))
