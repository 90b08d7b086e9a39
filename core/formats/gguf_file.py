"""GGUF, in one file or split over several."""

import contextlib
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import gguf
import numpy as np

from ..model.config import Config, rope_frequencies
from ..model.fields import brief
from ..model.quant import Floats
from ..model.weights import Weights
from ..system.errors import UserError
from . import gguf_text
from .checkpoint import Checkpoint, Text, labelled
from .files import Folder
from .gguf_blocks import converted_tensor
from .gguf_header import read_header, refuse_side_file
from .gguf_names import gguf_parts, gguf_stem
from .stored import float_tensor
from .tensor_table import ARCHITECTURES, TensorTable, check_ranges, foreign, main_kind

_ROPE_DIVISORS = "rope_freqs.weight"
_NAMING = {
    "embedding": "token_embd.weight",
    "final_norm": "output_norm.weight",
    "lm_head": "output.weight",
    "attention_norm": "blk.{}.attn_norm.weight",
    "wo": "blk.{}.attn_output.weight",
    "out_bias": "blk.{}.attn_output.bias",
    "ffn_norm": "blk.{}.ffn_norm.weight",
    **{f"w{part}": f"blk.{{}}.attn_{part}.weight" for part in "qkv"},
    **{f"{part}_bias": f"blk.{{}}.attn_{part}.bias" for part in "qkv"},
    **{f"{part}_norm": f"blk.{{}}.attn_{part}_norm.weight" for part in "qk"},
    **{part: f"blk.{{}}.ffn_{part}.weight" for part in ("gate", "up", "down")},
}


class Gguf(Checkpoint):
    format, naming = "GGUF", _NAMING

    def __init__(self, folder: Folder, name: str) -> None:
        first, *others = gguf_parts(name)
        file = folder.open(first)
        refuse_side_file(file)
        self._fields, tensors = read_header(file)
        fields = self._fields
        if (parts := fields.get("split.count", int, 1)) > 1 + len(others):
            raise UserError(
                f"{fields.name} is one of {parts} parts. Keep them together, named "
                f"NAME-00001-of-{parts:05}.gguf and so on."
            )
        for other in others:
            tensors |= read_header(folder.open(other))[1]
        check_ranges(tensors)
        self.tensors, self.precision = tensors, self._file_type() or main_kind(tensors)
        self._architecture = fields.get("general.architecture", str)
        stem = gguf_stem(fields.name)
        if stem.startswith("sha256-"):  # Ollama names a file for its hash
            stem = " ".join(fields.get("general.name", str, self._architecture).split())[:60]
        self.name = labelled(stem, self.precision or "")

    def _file_type(self) -> str | None:
        with contextlib.suppress(ValueError):
            name = gguf.LlamaFileType(self._fields.get("general.file_type", int, -1)).name
            return name.partition("_")[2]  # MOSTLY_Q4_K_M
        return None

    def _key(self, name: str) -> str:
        return f"{self._architecture}.{name}"

    def config(self) -> Config:
        fields, key = self._fields, self._key
        dim, heads = fields.count(key("embedding_length")), fields.count(key("attention.head_count"))
        if (embedding := self.tensors.get(_NAMING["embedding"])) is None:
            raise UserError(
                f"{fields.name} lacks the tensor {_NAMING['embedding']}. Choose a complete language model."
            )
        return Config(
            dim=dim,
            ffn_dim=fields.count(key("feed_forward_length")),
            layers=fields.count(key("block_count")),
            heads=heads,
            kv_heads=fields.count(key("attention.head_count_kv"), heads),
            head_size=fields.count(key("attention.key_length"), max(1, dim // heads)),
            vocab=embedding.shape[0],
            context=fields.count(key("context_length")),
            norm_eps=fields.positive(key("attention.layer_norm_rms_epsilon"), 1e-5),
        )

    def share_read(self, name: str, present: Collection[str]) -> float:
        if "_exps." not in name:  # the experts of a layer, stacked
            return super().share_read(name, present)
        used, experts = (self._fields.count(self._key(key)) for key in ("expert_used_count", "expert_count"))
        return used / experts

    def layout(self) -> TensorTable:
        fields, key, architecture = self._fields, self._key, self._architecture
        if architecture not in ARCHITECTURES:
            raise foreign(fields.name, f"has the architecture {brief(architecture)}")
        if fields.get(key("expert_count"), int, 0) > 1:
            raise foreign(fields.name, "is a mixture of experts")
        config = self.config()
        if fields.count(key("rope.dimension_count"), config.head_size) != config.head_size:
            raise foreign(fields.name, "turns only part of each head by RoPE")
        if (scaling := fields.get(key("rope.scaling.type"), str, "linear")) not in ("none", "linear"):
            raise foreign(fields.name, f"uses the RoPE scaling {brief(scaling)}")
        tensors = {name: stored for name, stored in self.tensors.items() if name != _ROPE_DIVISORS}
        tied = _NAMING["lm_head"] not in tensors
        # The converter reorders Llama's queries and keys into adjacent pairs, and leaves Qwen's alone.
        return TensorTable(fields.name, config, tensors, _NAMING, tied, architecture, architecture != "llama")

    def check(self) -> None:
        super().check()
        if gguf_text.holds_tokenizer(self._fields):
            gguf_text.splitting_of(self._fields)

    def _rope_frequencies(self, head_size: int) -> Floats:
        fields, key = self._fields, self._key
        frequencies = rope_frequencies(head_size, fields.positive(key("rope.freq_base"), 1e4))
        if fields.get(key("rope.scaling.type"), str, "linear") == "linear":
            for factor in map(key, ("rope.scaling.factor", "rope.scale_linear")):  # the second is older
                if fields.get(factor, float, 0.0):
                    frequencies /= np.float32(fields.positive(factor))
                    break
        if stored := self.tensors.get(_ROPE_DIVISORS):
            fits = stored.reader is float_tensor and stored.shape == frequencies.shape
            if not fits or not ((divisors := stored.tensor().floats()[0]) > 0).all():
                raise stored.file.damaged(f"{_ROPE_DIVISORS} is not {len(frequencies)} numbers above 0")
            frequencies /= divisors
        return frequencies

    def weights(self) -> tuple[Weights, list[str]]:
        layout = self.layout()
        converted = Counter(
            stored.kind for stored in self.tensors.values() if stored.reader is converted_tensor
        )
        return layout.weights(self._rope_frequencies(layout.config.head_size)), [
            f"{kind} has no kernel here, so {count} of the tensors run converted to q8_0, which is larger."
            for kind, count in sorted(converted.items())
        ]

    def text(self, path: Path, tokenizer: Path | None) -> Text:
        return gguf_text.HeaderText(self._fields).read(self.config().vocab, tokenizer)
