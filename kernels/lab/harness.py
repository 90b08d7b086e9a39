"""The one harness: it checks a kernel, warms it up, times it, and checks it again."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .cases import GUARD_WORDS, POISON, StudyCase, Wrong
from .devices import Call, Device, Runner, to_host

_WARM_UP_S, _BUDGET_S, _SLOW_S = 0.02, 0.1, 1.0
_FEWEST = 3  # repetitions, unless a call is slow


class _GuardedArray:
    """An array between two stretches of poison. Reading them gives NaN, and writing them shows."""

    def __init__(self, device: Device, like: np.ndarray) -> None:
        self._nbytes = like.nbytes
        self.words = device.words(2 * GUARD_WORDS + -(-like.nbytes // 4), POISON)
        self._bytes = self.words.view(np.uint8)
        self.array = self._bytes[4 * GUARD_WORDS :][: like.nbytes].view(like.dtype).reshape(like.shape)

    def require_intact(self, name: str) -> None:
        poison = np.full(GUARD_WORDS + 1, POISON, np.uint32).view(np.uint8)
        end = 4 * GUARD_WORDS + self._nbytes
        for where, first, last in (("past the end", end, None), ("before the start", 0, 4 * GUARD_WORDS)):
            guard = to_host(self._bytes[first:last])
            if (guard != poison[first % 4 :][: len(guard)]).any():
                raise Wrong(f"It wrote {where} of {name}.")


class Trial:
    """One kernel on its own copy of a case."""

    def __init__(self, device: Device, runner: Runner, case: StudyCase) -> None:
        self._device, self._case = device, case
        self._out = _GuardedArray(device, case.expected)
        self._inputs = [_GuardedArray(device, array) for array in case.inputs]
        for guarded, array in zip(self._inputs, case.inputs, strict=True):
            device.put(guarded.array, array)
        self.call: Call = runner.bind(self._out.array, [one.array for one in self._inputs])

    def _check(self) -> float:
        self._require_guards()
        self._device.fill(self._out.words, POISON)
        own = self.call()
        out = to_host(self._out.array if own is None else own)
        self._require_guards()
        return self._case.error_of(out)

    def _require_guards(self) -> None:
        self._out.require_intact("its output")
        for number, one in enumerate(self._inputs, 1):
            one.require_intact(f"input {number}")

    def _times_us(self, alive: Callable[[], None]) -> list[float]:
        def repeat(seconds: float, fewest: int, most: int) -> list[float]:
            times_us, start = list[float](), time.perf_counter()
            while len(times_us) < fewest or (len(times_us) < most and time.perf_counter() - start < seconds):
                alive()
                times_us.append(self._device.time_us(self.call))
            return times_us

        warming = repeat(_WARM_UP_S, 1, self._device.most_repetitions)
        if warming[-1] > _SLOW_S * 1e6:
            return warming[-1:]  # The check has warmed it.
        return repeat(_BUDGET_S, _FEWEST, self._device.most_repetitions)

    def measure(self, alive: Callable[[], None]) -> dict[str, Any]:
        """Gives fields of a `LabResult`. `alive` is called between any two calls of the kernel."""
        error = self._check()
        times_us = self._times_us(alive)
        alive()
        try:
            error = max(error, self._check())
        except Wrong as wrong:
            raise Wrong(f"It was right at first, but not when run again. {wrong}") from None
        low, us, high = map(float, np.percentile(times_us, (25, 50, 75)))
        return {
            "correct": True,
            "relative_error": error,
            "us": us,
            "spread_us": (high - low) / 2 if len(times_us) > 1 else None,
            "gb_s": self._case.nbytes / us / 1e3,
            "tflops": self._case.flops / us / 1e6,
        }
