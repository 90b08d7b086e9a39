"""The backends as the rest of the program sees them: which exist, which can run, and which is meant."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import psutil

from ..model.config import cache_bytes
from ..model.quant import Floats
from ..model.weights import Weights, is_f32, weight_bytes
from ..system.environment import Gpu
from ..system.errors import UserError
from ..system.figures import size
from ..system.progress import Progress
from .options import Setup
from .spec import Rung
from .state import Cache

AUTO, AUTO_ON_GPU, AUTO_ON_CPU = "auto", "cuda", "threads"


@dataclass(frozen=True)
class Need:
    """The memory that a backend takes."""

    on_gpu: bool
    weight_bytes: int
    cache_bytes: int
    sharing: Hashable = field(default_factory=object)  # equal for backends that hold one copy of the weights

    @property
    def nbytes(self) -> int:
        return self.weight_bytes + self.cache_bytes

    def beside(self, others: Iterable["Need"]) -> "Need":
        """What it adds to `others`."""
        return replace(self, weight_bytes=0) if any(one.sharing == self.sharing for one in others) else self


@dataclass(frozen=True)
class Ladder:
    rungs: tuple[Rung, ...]
    reference_pass: Callable[[Weights, Cache, Sequence[int], int], tuple[Floats, Cache]]
    gpu: Callable[[int], Gpu | None]  # by CUDA's number; the first call can take a second
    free_gpu_bytes: Callable[[int], int]
    cpu_features: Callable[[], str]
    kept: Callable[[], Sequence[Rung]] = tuple  # the user's kernels from the lab, as they are now
    lab: Callable[[dict[str, Any], Progress], Iterable[Any]] = lambda *_: ()  # its child's job

    @property
    def every(self) -> tuple[Rung, ...]:
        return *self.rungs, *self.kept()

    def reference_logits(self, weights: Weights, tokens: Sequence[int]) -> Floats:
        """The f32 logits after each of `tokens`."""
        config = weights.config
        nothing = np.empty((config.layers, config.kv_heads, 0, config.head_size), np.float32)
        return self.reference_pass(weights, Cache(nothing, nothing), tokens, len(tokens))[0]

    def rung(self, backend: str) -> Rung:
        """The rung called `backend`. `auto` is `cuda` where that works, else `threads`."""
        if backend == AUTO:
            works = any(rung.id == AUTO_ON_GPU for rung in self.available())
            backend = AUTO_ON_GPU if works else AUTO_ON_CPU
        for rungs in (lambda: self.rungs, self.kept):
            for rung in rungs():
                if rung.id == backend:
                    return rung
        known = ", ".join([AUTO, *(rung.id for rung in self.every)])
        raise UserError(f"There is no backend '{backend}'. Choose one of {known}.")

    def reserved(self) -> list[str]:
        """The names that a user's kernel cannot take."""
        return [AUTO, LLAMA_BENCH, *(rung.id for rung in self.rungs)]

    def available(self) -> list[Rung]:
        return [rung for rung in self.every if rung.obstacle() is None]

    def settle(self, setup: Setup) -> Setup:
        """`setup` with `auto` resolved, and without what its rung ignores: equal ones compare equal."""
        rung = self.rung(setup.backend)
        if setup.threads < 1:
            raise UserError(f"The thread count must be at least 1, not {setup.threads}.")
        if not 1 <= setup.block_threads <= 1024:
            raise UserError(f"A CUDA block has 1 to 1,024 threads, not {setup.block_threads}.")
        settled = Setup(
            rung.id, setup.precision, setup.threads if rung.threaded else 1, revision=rung.revision
        )
        if rung.on_gpu:
            settled = replace(settled, device=setup.device)
        if rung.streams:
            settled = replace(settled, block_threads=setup.block_threads, resident=setup.resident)
        return settled

    def need(self, setup: Setup, weights: Weights, context: int) -> Need:
        """What `setup` takes to hold `weights`, which are at its precision, and a full cache."""
        rung = self.rung(setup.backend)
        held = rung.as_held(weights)
        if rung.streams and setup.resident:  # Its KV cache stays on the host.
            return Need(True, weight_bytes(held), 0)
        cache = cache_bytes(weights.config, context, is_f32(held))
        need = Need(rung.on_gpu and not rung.streams, weight_bytes(held), cache)
        return replace(need, sharing=(rung.shares, setup.precision, setup.device)) if rung.shares else need

    def free_bytes(self, need: Need, device: int) -> int:
        """What is free now, of the memory that `need` is for."""
        return self.free_gpu_bytes(device) if need.on_gpu else psutil.virtual_memory().available

    def total_bytes(self, need: Need, device: int) -> int:
        gpu = self.gpu(device) if need.on_gpu else None
        return gpu.memory_bytes if gpu else psutil.virtual_memory().total

    def obstacle(self, setup: Setup, weights: Weights, context: int) -> str | None:
        """Why `setup` could not run `weights` even with the machine to itself, and the cure."""
        rung = self.rung(setup.backend)
        if reason := rung.obstacle():
            return reason
        if rung.on_gpu and self.gpu(setup.device) is None:
            return f"There is no CUDA device {setup.device}. They are numbered from 0."
        need = self.need(setup, weights, context)
        total = self.total_bytes(need, setup.device)
        return shortage(rung, need, total, "in all") if need.nbytes > total else rung.objection(weights)


def shortage(rung: Rung, need: Need, have_bytes: int, which: str) -> str:
    memory = "GPU memory" if need.on_gpu else "memory"
    cure = "a tuned backend" if rung.expands else "a lower precision"
    return (
        f"{rung.id} needs {size(need.nbytes)} of {memory} for this model"
        f"{' as f32' if rung.expands else ''}, and there is {size(have_bytes)} {which}. "
        f"Choose {cure}, a shorter context or a smaller model."
    )


LLAMA_BENCH = "llama-bench"  # where a backend's id would stand
