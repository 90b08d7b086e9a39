"""llama2.c's checkpoints: v0 (f32, no magic), v1 (f32) and v2 (int8 in groups)."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..model.config import Config, llama_config
from ..model.config_rules import check_config
from ..model.families.family import MAX_LAYERS
from ..model.ops import layer_shapes, outer_shapes
from ..model.quant import BLOCK, Codes
from ..model.tensors import Rows, Tensor
from ..model.weights import Weights
from ..system.errors import UserError
from .checkpoint import Checkpoint, ModelText, labelled
from .files import File
from .side_files import NotAModel
from .stored import StoredTensor, float_tensor
from .tensor_table import TensorTable
from .tokenizer_files import find_tokenizer, read_tokenizer

_MAGIC = b"24ka"
_BOS = 1  # These models have no EOS: they end a text by starting the next.

_ATTENTION, _FEED_FORWARD = ("wq", "wk", "wv", "wo"), ("gate", "down", "up")
_V0_ORDER = ("embedding", "attention_norm", *_ATTENTION, "ffn_norm", *_FEED_FORWARD, "final_norm", "rope")
_V1_ORDER = ("attention_norm", "ffn_norm", "final_norm", "embedding", *_ATTENTION, *_FEED_FORWARD)
_NAMING = {role: role + ".{}" for role in _V1_ORDER} | {
    role: role for role in ("embedding", "final_norm", "lm_head", "rope")
}


class GroupedInt8(Tensor):
    """All of a matrix's int8 values, then an f32 scale for each group of them. A group may span rows.

    That is q8_0 if no block of 32 straddles two groups. Otherwise only f32 holds the same weights.
    """

    def __init__(self, stored: StoredTensor) -> None:
        rows, columns = stored.shape
        self._stored, self._group = stored, 4 * stored.count // (stored.nbytes - stored.count)
        super().__init__(rows, columns, "f32" if columns % BLOCK or self._group % BLOCK else "q8_0")

    def read(self, start: int, stop: int) -> Rows:
        stored, group = self._stored, self._group
        first, last = start * self.columns, min(stop, self.rows) * self.columns
        values = stored.file.read(stored.offset + first, last - first).reshape(-1, self.columns)
        lowest, highest = first // group, -(-last // group)
        scales = stored.file.read(stored.offset + stored.count + 4 * lowest, 4 * (highest - lowest))
        step = BLOCK if self.encoding == "q8_0" else 1
        spread = scales.view(np.float32)[np.arange(first, last, step) // group - lowest]
        spread = spread.reshape(-1, self.columns // step)
        return (
            Codes("q8_0", values ^ np.uint8(0x80), spread) if step == BLOCK else values.view(np.int8) * spread
        )


class Llama2c(Checkpoint):
    naming = _NAMING

    def __init__(self, file: File) -> None:
        self._file, self._group = file, 0
        if versioned := file.head(4) == _MAGIC:
            version, *sizes, self._tied, group = struct.unpack_from("<4x8i?i", file.read(0, 256).data)
            if version not in (1, 2):
                raise UserError(
                    f"{file.name} is a llama2.c file of version {version}. Export it as 0, 1 or 2."
                )
            if version == 2 and group <= 0:
                raise file.damaged(f"its group size is {group}")
            self._group = group if version == 2 else 0
        else:
            version, sizes = 0, list(struct.unpack("<7i", file.head(28).ljust(28, b"\0")))
            self._tied, sizes[5] = sizes[5] > 0, abs(sizes[5])
        dim, ffn_dim, layers, heads, kv_heads, vocab, context = sizes
        if min(sizes) <= 0 or max(sizes) > 2**24 or dim % heads or layers > MAX_LAYERS:
            if versioned:
                raise file.damaged(f"its header gives the impossible sizes {sizes}")
            raise NotAModel(
                f"{file.name} is not a model that Llamascope knows. Choose a GGUF file, a llama2.c "
                "checkpoint or a Hugging Face folder."
            )
        self._config = llama_config(dim, ffn_dim, layers, heads, kv_heads, dim // heads, vocab, context)
        self._head_size = dim // heads
        check_config(file.name, self._config)
        self.tensors = dict(self._lay_out(_V1_ORDER, 256) if versioned else self._lay_out(_V0_ORDER, 28))
        self.format, self.precision = f"llama2.c v{version}", "q8_0" if self._group else "f32"
        stem = Path(file.name).stem
        self.name = labelled(stem, self.precision) if self._group else stem

    def _lay_out(self, order: tuple[str, ...], offset: int) -> Iterator[tuple[str, StoredTensor]]:
        config, file = self._config, self._file
        shapes = outer_shapes(config) | layer_shapes(config, 0)
        shapes["rope"] = (config.context * self._head_size,)
        for role in order if self._tied else (*order, "lm_head"):
            shape, count = shapes[role], math.prod(shapes[role])
            nbytes, kind, reader = 4 * count, "F32", float_tensor
            if self._group and len(shape) == 2:
                if count % self._group:
                    raise file.damaged(f"its groups of {self._group} do not divide a matrix of {count:,}")
                nbytes, kind, reader = count + 4 * count // self._group, "Q8", GroupedInt8
            for layer in range(len(config.layers) if "{}" in _NAMING[role] else 1):
                if role != "rope":  # the tables are computed afresh
                    yield _NAMING[role].format(layer), StoredTensor(file, offset, nbytes, shape, kind, reader)
                offset += nbytes
        file.require(offset)
        if offset < file.size:
            raise file.damaged(f"its header describes {offset:,} bytes and the file has {file.size:,}")

    def config(self) -> Config:
        return self._config

    def tensor_table(self) -> TensorTable:
        return TensorTable(self._file.name, self._config, self.tensors, _NAMING, self._tied)

    def weights(self) -> tuple[Weights, list[str]]:
        weights = self.tensor_table().weights()
        expanded = sum(tensor.encoding == "f32" for tensor in weights.matrices()) if self._group else 0
        note = f"{expanded} matrices run as f32, because their groups do not line up with blocks of 32."
        return weights, [note] if expanded else []

    def text(self, path: Path, tokenizer: Path | None) -> ModelText:
        vocab = self._config.vocab
        pieces = read_tokenizer(tokenizer, vocab) if tokenizer else find_tokenizer(path, vocab)
        return ModelText(pieces, frozenset({_BOS}))
