"""GGUF, in one file or split over several."""

import contextlib
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import gguf

from ..model.config import Config
from ..model.families.family import Unsupported
from ..model.families.llama import GGUF_TENSORS, gguf_sizes
from ..model.families.registry import FAMILIES
from ..model.fields import brief
from ..model.quant import Floats
from ..model.weights import Weights
from ..system.errors import UserError
from . import gguf_text
from .checkpoint import Checkpoint, ModelText, labelled
from .files import Folder
from .gguf_blocks import converted_tensor
from .gguf_header import read_header, refuse_side_file
from .gguf_names import gguf_parts, gguf_stem
from .stored import float_tensor
from .tensor_table import TensorTable, check_ranges, main_kind, require_tensor, unsupported

_ROPE_DIVISORS = "rope_freqs.weight"


class Gguf(Checkpoint):
    format = "GGUF"

    def __init__(self, folder: Folder, name: str) -> None:
        first, *others = gguf_parts(name)
        file = folder.open(first)
        refuse_side_file(file)
        fields, tensors = read_header(file)
        self._fields = fields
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
        self._family = next((one for one in FAMILIES if one.gguf_architecture == self._architecture), None)
        self.naming = self._family.gguf_tensors if self._family else GGUF_TENSORS
        stem = gguf_stem(fields.name)
        if stem.startswith("sha256-"):  # Ollama names a file for its hash
            stem = " ".join(fields.get("general.name", str, self._architecture).split())[:60]
        self.name = labelled(stem, self.precision or "")

    def _file_type(self) -> str | None:
        with contextlib.suppress(ValueError):
            name = gguf.LlamaFileType(self._fields.get("general.file_type", int, -1)).name
            return name.partition("_")[2]  # MOSTLY_Q4_K_M
        return None

    def _vocab(self) -> int:
        return require_tensor(self._fields.name, self.tensors, self.naming["embedding"]).shape[0]

    def config(self) -> Config:
        return gguf_sizes(self._fields, self._vocab())

    def share_read(self, name: str, present: Collection[str]) -> float:
        if "_exps." not in name:  # the experts of a layer, stacked
            return super().share_read(name, present)
        keys = (f"{self._architecture}.{key}" for key in ("expert_used_count", "expert_count"))
        used, experts = map(self._fields.count, keys)
        return used / experts

    def tensor_table(self) -> TensorTable:
        fields, family = self._fields, self._family
        if family is None:
            raise unsupported(fields.name, f"has the architecture {brief(self._architecture)}")
        tensors = {name: stored for name, stored in self.tensors.items() if name != _ROPE_DIVISORS}
        try:
            config = family.from_gguf(fields, self._vocab(), tensors)
        except Unsupported as what:
            raise unsupported(fields.name, what) from None
        tied = self.naming["lm_head"] not in tensors
        return TensorTable(fields.name, config, tensors, self.naming, tied, family.gguf_half_split)

    def check_tokenizer(self) -> None:
        if gguf_text.holds_tokenizer(self._fields):
            gguf_text.pre_tokenizer_of(self._fields)

    def _rope_divisors(self, config: Config) -> Floats | None:
        if (stored := self.tensors.get(_ROPE_DIVISORS)) is None:
            return None
        pairs = config.layers[0].mixer.head_size // 2
        fits = stored.reader is float_tensor and stored.shape == (pairs,)
        if not fits or not ((divisors := stored.tensor().floats()[0]) > 0).all():
            raise stored.file.damaged(f"{_ROPE_DIVISORS} is not {pairs} numbers above 0")
        return divisors

    def weights(self) -> tuple[Weights, list[str]]:
        table = self.tensor_table()
        converted = Counter(
            stored.kind for stored in self.tensors.values() if stored.reader is converted_tensor
        )
        weights = table.weights()
        if (divisors := self._rope_divisors(table.config)) is not None:
            rope = replace(table.config.layers[0].mixer.rope, divisors=tuple(divisors.tolist()))
            weights = replace(weights, config=table.config.with_attention(rope=rope))
        return weights, [
            f"{kind} has no kernel here, so {count} of the tensors run converted to q8_0, which is larger."
            for kind, count in sorted(converted.items())
        ]

    def text(self, path: Path, tokenizer: Path | None) -> ModelText:
        return gguf_text.HeaderText(self._fields).read(self._vocab(), tokenizer)
