"""From a file's named tensors to `Weights`. Kernels trust sizes and ranges, so all are checked here."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ..model.config import Config
from ..model.fields import brief
from ..model.quant import Floats
from ..model.tensors import Tensor
from ..model.weights import MATRICES, Layer, Weights
from ..system.errors import UserError
from .files import File
from .stored import Paired, StoredTensor, paired_order

ARCHITECTURES = ("llama", "qwen2", "qwen3")
MAX_LAYERS = 1024

_OPTIONAL = (("q_bias", "k_bias", "v_bias"), ("out_bias",), ("q_norm", "k_norm"))  # each group: all or none
_REQUIRED = {"qwen2": "q_bias", "qwen3": "q_norm"}


def foreign(name: str, what: str) -> UserError:
    return UserError(
        f"{name} {what}, which Llamascope cannot run. Choose a dense Llama, Qwen2 or Qwen3 model."
    )


def check_ranges(tensors: Mapping[str, StoredTensor]) -> None:
    """Every tensor lies in its file, and none overlaps another: a small file cannot pose as a huge model."""
    ends: dict[File, int] = {}
    for name, stored in sorted(tensors.items(), key=lambda item: (item[1].offset, item[1].nbytes)):
        if stored.offset < ends.get(stored.file, 0):
            raise stored.file.damaged(f"its tensor {brief(name)} overlaps another")
        ends[stored.file] = stored.offset + stored.nbytes
    for file, end in ends.items():
        file.require(end)


def main_kind(tensors: Mapping[str, StoredTensor]) -> str | None:
    """The type that holds the most weights."""
    counts: Counter[str] = Counter()
    for stored in tensors.values():
        counts[stored.kind] += stored.count
    return max(counts, key=counts.__getitem__, default=None)


def check_config(name: str, config: Config) -> None:
    rules = {
        f"its heads have an odd size, {config.head_size}": config.head_size % 2 == 0,
        f"{config.heads} heads cannot share {config.kv_heads} key heads": config.heads % config.kv_heads == 0,
        f"it has {config.layers:,} layers, and the limit is {MAX_LAYERS:,}": config.layers <= MAX_LAYERS,
        "its context has no room for two tokens": config.context >= 2,
        "its vocabulary has only one token": config.vocab >= 2,
    }
    for cause, holds in rules.items():
        if not holds:
            raise UserError(f"{name} cannot be run: {cause}. Choose another model.")


def shapes_of(config: Config) -> dict[str, tuple[int, ...]]:
    """The shape of the tensor in each role."""
    dim, hidden, q_dim, kv_dim = config.dim, config.ffn_dim, config.q_dim, config.kv_dim
    return {
        **dict.fromkeys(("embedding", "lm_head"), (config.vocab, dim)),
        **dict.fromkeys(("final_norm", "attention_norm", "ffn_norm", "out_bias"), (dim,)),
        **dict.fromkeys(("wk", "wv"), (kv_dim, dim)),
        **dict.fromkeys(("gate", "up"), (hidden, dim)),
        **dict.fromkeys(("k_bias", "v_bias"), (kv_dim,)),
        **dict.fromkeys(("q_norm", "k_norm"), (config.head_size,)),
        "wq": (q_dim, dim),
        "wo": (dim, q_dim),
        "down": (dim, hidden),
        "q_bias": (q_dim,),
    }


@dataclass(frozen=True)
class TensorTable:
    """The tensors of a model that can be run. Making one checks them, and reads none."""

    name: str
    config: Config
    tensors: Mapping[str, StoredTensor]
    naming: Mapping[str, str]  # role: the tensor's name, with {} for the layer
    tied: bool
    architecture: str = "llama"
    half_split: bool = False  # RoPE pairs element i of a head with i + head_size / 2
    allows_unused: bool = False  # the config says what the model is, so other tensors change nothing

    def __post_init__(self) -> None:
        check_config(self.name, self.config)
        shapes = shapes_of(self.config)
        for role, name in self._needed():
            if (stored := self.tensors.get(name)) is None:
                raise UserError(f"{self.name} lacks the tensor {name}. Choose a complete language model.")
            if stored.reader is None:
                raise UserError(
                    f"{self.name} holds {name} as {stored.kind}, a type that Llamascope cannot read. "
                    "Choose another version of the model."
                )
            if stored.shape != shapes[role]:
                raise UserError(
                    f"In {self.name}, {name} has the shape {stored.shape}, and the model's sizes call for "
                    f"{shapes[role]}. Correct its sizes, or choose another model."
                )
        if not self.allows_unused and (unused := self.unused()):
            raise foreign(self.name, f"has a part, {brief(min(unused))}")

    def unused(self) -> set[str]:
        return self.tensors.keys() - (name for _, name in self._needed())

    def _has(self, role: str) -> bool:
        return role in self.naming and self.naming[role].format(0) in self.tensors

    def _needed(self) -> Iterator[tuple[str, str]]:
        for role in ("embedding", "final_norm", *(() if self.tied else ("lm_head",))):
            yield role, self.naming[role]
        required = _REQUIRED.get(self.architecture)
        groups = [group for group in _OPTIONAL if required in group or self._has(group[0])]
        roles = ["attention_norm", "ffn_norm", *MATRICES, *(role for group in groups for role in group)]
        for layer in range(self.config.layers):
            yield from ((role, self.naming[role].format(layer)) for role in roles)

    def weights(self, rope_frequencies: Floats) -> Weights:
        embedding = self._matrix("embedding")
        lm_head = embedding if self.tied else self._matrix("lm_head")
        layers = tuple(map(self._layer, range(self.config.layers)))
        return Weights(self.config, embedding, layers, self._vector("final_norm"), lm_head, rope_frequencies)

    def _layer(self, index: int) -> Layer[Tensor]:
        def vectors(*roles: str) -> Floats | None:
            return (
                np.concatenate([self._vector(role, index) for role in roles]) if self._has(roles[0]) else None
            )

        qkv_bias, out_bias, qk_norm = (vectors(*group) for group in _OPTIONAL)
        return Layer(
            attention_norm=self._vector("attention_norm", index),
            ffn_norm=self._vector("ffn_norm", index),
            qkv_bias=qkv_bias,
            out_bias=out_bias,
            qk_norm=None if qk_norm is None else qk_norm.reshape(2, -1),
            **{role: self._matrix(role, index) for role in MATRICES},
        )

    def _matrix(self, role: str, layer: int = 0) -> Tensor:
        tensor = self.tensors[self.naming[role].format(layer)].tensor()
        return Paired(tensor, self.config.head_size) if self.half_split and role in ("wq", "wk") else tensor

    def _vector(self, role: str, layer: int = 0) -> Floats:
        vector = self._matrix(role, layer).floats()[0]
        if self.half_split and role in ("q_bias", "k_bias", "q_norm", "k_norm"):
            return vector[paired_order(np.arange(len(vector)), self.config.head_size)]
        return vector
