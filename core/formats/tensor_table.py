"""From a file's named tensors to `Weights`. Kernels trust sizes and ranges, so all are checked here."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..model.config import Attention, Config
from ..model.families.registry import FAMILIES
from ..model.fields import brief
from ..model.ops import layer_shapes, outer_shapes
from ..model.quant import Floats
from ..model.tensors import Tensor
from ..model.weights import MATRICES, Layer, Weights
from ..system.errors import UserError
from .files import File
from .stored import InterleavedRope, StoredTensor, half_split_rows


def unsupported(name: str, what: object) -> UserError:
    *others, last = (family.name for family in FAMILIES)
    return UserError(
        f"{name} {what}, which Llamascope cannot run. Choose a dense {', '.join(others)} or {last} model."
    )


def require_tensor(model: str, tensors: Mapping[str, StoredTensor], name: str) -> StoredTensor:
    if name not in tensors:
        raise UserError(f"{model} lacks the tensor {name}. Choose a complete language model.")
    return tensors[name]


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
        "its context has no room for two tokens": config.context >= 2,
        "its vocabulary has only one token": config.vocab >= 2,
    }
    for mixer in {layer.mixer for layer in config.layers}:
        rules[f"its heads have an odd size, {mixer.head_size}"] = mixer.head_size % 2 == 0
        heads, kv_heads = mixer.heads, mixer.kv_heads
        rules[f"{heads} heads cannot share {kv_heads} key heads"] = heads % kv_heads == 0
    for cause, holds in rules.items():
        if not holds:
            raise UserError(f"{name} cannot be run: {cause}. Choose another model.")


def _file_tensors(mixer: Attention, weight: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The role and shape of each tensor in which a file keeps one of a layer's weights."""
    match weight:
        case "qkv_bias":
            return {"q_bias": (mixer.q_dim,), "k_bias": (mixer.kv_dim,), "v_bias": (mixer.kv_dim,)}
        case "qk_norm":
            return dict.fromkeys(("q_norm", "k_norm"), (mixer.head_size,))
    return {weight: shape}


@dataclass(frozen=True)
class TensorTable:
    """The tensors of a model that can be run. Their types and shapes are checked, but no data is read."""

    name: str
    config: Config
    tensors: Mapping[str, StoredTensor]
    naming: Mapping[str, str]  # role: the tensor's name, with {} for the layer
    tied: bool
    half_split: bool = False  # RoPE pairs element i of a head with i + head_size / 2
    allows_unused: bool = False  # config.json defines the model, so extra tensors can be ignored

    def __post_init__(self) -> None:
        check_config(self.name, self.config)
        for name, shape in self._needed():
            stored = require_tensor(self.name, self.tensors, name)
            if stored.reader is None:
                raise UserError(
                    f"{self.name} holds {name} as {stored.kind}, a type that Llamascope cannot read. "
                    "Choose another version of the model."
                )
            if stored.shape != shape:
                raise UserError(
                    f"In {self.name}, {name} has the shape {stored.shape}, and the model's sizes call for "
                    f"{shape}. Correct its sizes, or choose another model."
                )
        if not self.allows_unused and (unused := self.unused()):
            raise unsupported(self.name, f"has a part, {brief(min(unused))}")

    def unused(self) -> set[str]:
        return self.tensors.keys() - (name for name, _ in self._needed())

    def _needed(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The name and shape of each tensor."""
        for role, shape in outer_shapes(self.config).items():
            if not (self.tied and role == "lm_head"):
                yield self.naming[role], shape
        for layer, spec in enumerate(self.config.layers):
            for weight, whole in layer_shapes(self.config, layer).items():
                for role, shape in _file_tensors(spec.mixer, weight, whole).items():
                    yield self.naming[role].format(layer), shape

    def weights(self) -> Weights:
        embedding = self._matrix("embedding")
        lm_head = embedding if self.tied else self._matrix("lm_head")
        layers = tuple(map(self._layer, range(len(self.config.layers))))
        return Weights(self.config, embedding, layers, self._vector("final_norm"), lm_head)

    def _layer(self, layer: int) -> Layer[Tensor]:
        weights: dict[str, Any] = {}
        for weight, shape in layer_shapes(self.config, layer).items():
            if weight in MATRICES:
                weights[weight] = self._matrix(weight, layer)
            else:
                roles = _file_tensors(self.config.layers[layer].mixer, weight, shape)
                weights[weight] = np.concatenate([self._vector(role, layer) for role in roles]).reshape(shape)
        return Layer(**weights)

    def _matrix(self, role: str, layer: int = 0) -> Tensor:
        tensor = self.tensors[self.naming[role].format(layer)].tensor()
        if self.half_split and role in ("wq", "wk"):
            return InterleavedRope(tensor, self.config.layers[layer].mixer.head_size)
        return tensor

    def _vector(self, role: str, layer: int = 0) -> Floats:
        vector = self._matrix(role, layer).floats()[0]
        if self.half_split and role in ("q_bias", "k_bias", "q_norm", "k_norm"):
            return vector[half_split_rows(np.arange(len(vector)), self.config.layers[layer].mixer.head_size)]
        return vector
