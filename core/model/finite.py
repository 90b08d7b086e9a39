"""Is the file sound? Every weight is checked as it is read, and every token's logits as it is made.

The logits alone would not do: rounding an activation to an integer turns NaN into an ordinary number, and a
row of the embedding is read only when its token comes up.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..system.errors import UserError
from .model import Model
from .quant import Codes, Floats
from .tensors import Nibbles, Rows, Tensor
from .weights import Weights


class DamagedWeights(UserError):
    """No other backend would do any better."""


def _all_finite(numbers: NDArray[Any]) -> bool:
    """By their bits, since `np.isfinite` has no vector loop for the 16-bit types.

    Of either sign, infinity and NaN have the largest bit patterns.
    """
    infinities = np.array([np.inf, -np.inf], numbers.dtype)
    signed, unsigned = f"i{numbers.itemsize}", f"u{numbers.itemsize}"
    return bool(
        numbers.view(signed).max(initial=0) < infinities.view(signed)[0]
        and numbers.view(unsigned).max(initial=0) < infinities.view(unsigned)[1]
    )


def _require_finite(model: Model, weights: Rows) -> None:
    arrays = (weights.scales, weights.minimums) if isinstance(weights, Codes) else (weights,)
    if not all(array is None or _all_finite(array) for array in arrays):
        raise DamagedWeights(
            f"{model.name} has weights that are NaN or infinite, so the file is damaged or was converted "
            f"wrongly. Delete {model.source} and download it again, or choose another file of this model."
        )


class _Checked(Tensor):
    def __init__(self, source: Tensor, model: Model) -> None:
        super().__init__(source.rows, source.columns, source.encoding)
        self._source, self._model = source, model

    def read(self, start: int, stop: int) -> Rows:
        _require_finite(self._model, rows := self._source.read(start, stop))
        return rows

    def nibbles(self, start: int, stop: int) -> Nibbles | None:
        if found := self._source.nibbles(start, stop):
            _require_finite(self._model, found.scales)
        return found


def checked_weights(model: Model) -> Weights:
    """The model's weights, which refuse to be read where they are not finite."""
    for vector in model.weights.vectors():
        _require_finite(model, vector)
    return model.weights.map(lambda tensor: _Checked(tensor, model))


def require_finite_output(model: Model, numbers: Floats) -> None:
    """`numbers` are logits, or the probabilities of tokens, which are NaN where any logit is not finite."""
    if not np.isfinite(numbers).all():
        raise UserError(
            f"{model.name} gives logits that are NaN or infinite: its numbers overflow. Choose the precision "
            f"f32 or bf16. If that gives the same, {model.source} is damaged."
        )
