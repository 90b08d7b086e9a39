"""What a backend is. Only plain data crosses this interface."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .encodings import Floats
from .model import Weights
from .progress import Progress


@dataclass(frozen=True)
class Setup:
    """Which backend runs a model, and how."""

    backend: str = "auto"
    precision: str = "file"
    threads: int = 1
    device: int = 0  # CUDA's number for the GPU
    block_threads: int = 16  # cuda-naive: threads a block
    resident: bool = False  # cuda-naive: keep the weights on the GPU


@dataclass(frozen=True)
class Request:
    """Feed `token`, sample the next, feed that, and so on: one new token for each of `draws`."""

    token: int
    draws: Floats  # uniform in [0, 1); unused at temperature 0
    temperature: float = 0.0
    top_p: float = 1.0  # a value that f32 holds exactly
    stop_tokens: frozenset[int] = frozenset()  # one of these is delivered, and ends the request


@dataclass(frozen=True)
class Batch:
    """One or more consecutive new tokens."""

    tokens: NDArray[np.int32]
    probabilities: Floats  # of each token, at the request's temperature (1 when greedy), before top-p
    elapsed_ns: NDArray[np.int64]  # since the previous token ended; for the first, since the request began
    kernel_ns: Mapping[str, int]  # summed over the batch, named as in `stages`; empty if it was not timed


@dataclass(frozen=True)
class Cache:
    """Keys (after RoPE, in adjacent pairs) and values: f32 (layers, kv_heads, length, head_size)."""

    keys: Floats
    values: Floats

    @property
    def length(self) -> int:
        return self.keys.shape[2]


class Backend(Protocol):
    """A loaded model and its KV cache.

    It may be loaded on one thread and used on another, but never on two at once. Callers keep
    tokens within the vocabulary and positions within the context.
    """

    length: int  # positions in the cache
    prefill_chunk: int  # prompt tokens worth feeding in one call; commands are heard between calls
    bytes_per_token: int  # of weights read
    bytes_per_position: int  # of KV cache read, for each position so far

    def prefill(self, tokens: Sequence[int]) -> None:
        """Add any number of `tokens` to the cache, and return when that is done."""
        ...

    def logits(self, tokens: Sequence[int]) -> Floats:
        """Add `tokens` to the cache by the path that `generate` takes; give (len(tokens), vocab) logits."""
        ...

    def generate(self, request: Request) -> Generator[Batch, None, None]:
        """Yield new tokens, at least every 20 ms or every token.

        A backend may run ahead of its caller. Closing the generator stops it; the cache may then
        hold positions that were never delivered, which the caller drops with `truncate`.
        """
        ...

    def truncate(self, length: int) -> None:
        """Forget every position from `length` on."""
        ...

    def export_cache(self) -> Cache: ...

    def import_cache(self, cache: Cache) -> None: ...

    def measure_read_gb_s(self, seconds: float) -> float:
        """The best rate, over about `seconds`, of plainly reading these weights where this backend does."""
        ...

    def close(self) -> None:
        """Free memory and end threads."""
        ...


@dataclass(frozen=True)
class Compiler:
    """A compile that holds the GIL, so the window has a child process do it and fill the disk cache."""

    is_warm: Callable[[], bool]  # cheap: it imports nothing heavy
    warm: Callable[[], None]


@dataclass(frozen=True)
class Rung:
    """A backend's entry in the ladder."""

    id: str
    summary: str  # what it does
    lesson: str
    load: Callable[[Weights, Setup, int, Progress], Backend]  # weights at their precision, setup, context
    obstacle: Callable[[], str | None] = lambda: None  # why it cannot run here, and the cure
    objection: Callable[[Weights], str | None] = lambda weights: None  # or not these weights
    compiler: Compiler | None = None
    on_gpu: bool = False
    streams: bool = False  # runs on the host, and sends only its matmuls to the GPU
    threaded: bool = False  # follows `Setup.threads`
    expands: bool = False  # holds its weights as f32, whatever the precision
