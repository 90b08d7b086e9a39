"""The state of a sequence, as one backend hands it to the next: one entry for each layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..model.config import Config


class KvCache(NamedTuple):
    """One attention layer's keys (after RoPE, in adjacent pairs) and values: (kv_heads, length, head_size).

    They are f32 or f16, as the backend kept them, so that two backends of one kind convert nothing.
    """

    keys: NDArray[Any]
    values: NDArray[Any]


@dataclass(frozen=True)
class SequenceState:
    layers: Sequence[KvCache]

    @property
    def length(self) -> int:
        """The positions that it covers."""
        return self.layers[0].keys.shape[1]

    @staticmethod
    def filled(config: Config, length: int, fill: Callable[..., NDArray[Any]] = np.zeros) -> "SequenceState":
        """A state whose arrays are made by `fill(shape)`."""
        shapes = ((2, layer.mixer.kv_heads, length, layer.mixer.head_size) for layer in config.layers)
        return SequenceState([KvCache(*fill(shape)) for shape in shapes])

    def map(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> "SequenceState":
        """The same, with `change` applied to each layer's keys and to its values."""
        return SequenceState([KvCache(*map(change, layer)) for layer in self.layers])
