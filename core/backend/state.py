"""The state of a sequence, as one backend hands it to the next."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class SequenceState:
    """Keys (after RoPE, in adjacent pairs) and values: (layers, kv_heads, length, head_size).

    They are f32 or f16, as the backend kept them, so that two backends of one kind convert nothing.
    """

    keys: NDArray[np.float32 | np.float16]
    values: NDArray[np.float32 | np.float16]

    @property
    def length(self) -> int:
        return self.keys.shape[2]
