"""Small things that every backend needs around its load."""

import time
from collections.abc import Callable
from typing import TypeVar

from ..core.model.tensors import Tensor
from ..core.model.weights import Weights
from ..core.system.progress import Progress

Packed = TypeVar("Packed")


class LoadProgress:
    """Reports the share of a model's weights that a load has got through."""

    def __init__(self, weights: Weights, progress: Progress) -> None:
        self._total = sum(tensor.rows * tensor.columns for tensor in weights.matrices())
        self._done, self._progress = 0, progress

    def begin(self, *tensors: Tensor) -> None:
        self._progress("Loading weights", self._done / self._total)
        self._done += sum(tensor.rows * tensor.columns for tensor in tensors)


def with_progress(
    weights: Weights, progress: Progress, pack: Callable[[Tensor], Packed]
) -> Callable[[Tensor], Packed]:
    """`pack`, reporting as it is called on each matrix of `weights`."""
    meter = LoadProgress(weights, progress)

    def reporting(tensor: Tensor) -> Packed:
        meter.begin(tensor)
        return pack(tensor)

    return reporting


def best_gb_s(read: Callable[[], object], nbytes: int, seconds: float) -> float:
    """The rate of the quickest call of `read`, which is repeated for `seconds` and at least twice."""
    times_ns: list[int] = []
    while len(times_ns) < 2 or sum(times_ns) < seconds * 1e9:
        start = time.perf_counter_ns()
        read()
        times_ns.append(time.perf_counter_ns() - start)
    return nbytes / min(times_ns)
