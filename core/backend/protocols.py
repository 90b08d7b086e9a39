"""What a backend is. Only plain data crosses this interface."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from ..model.model import Weights, at_precision
from ..model.quant import Floats
from ..model.tensors import Tensor
from ..system.progress import Progress
from .traces import Stamps


@dataclass(frozen=True)
class Setup:
    """Which backend runs a model, and how."""

    backend: str = "auto"
    precision: str = "file"
    threads: int = 1
    device: int = 0  # CUDA's number for the GPU
    block_threads: int = 16  # cuda-naive: threads a block
    resident: bool = False  # cuda-naive: keep the weights on the GPU
    revision: str = ""  # of a kernel from the lab, which can change under one name


class Detail(IntEnum):
    """How closely a request is timed."""

    TOTALS = 0  # each kernel's time, summed over a batch
    TIMELINES = 1  # and for each token, the stamps that cost next to nothing
    EVERYTHING = 2  # and those that change how busy the GPU looks


@dataclass(frozen=True)
class Request:
    """Feed `token`, sample the next, feed that, and so on: one new token for each of `draws`."""

    token: int
    draws: Floats  # uniform in [0, 1); unused at temperature 0
    temperature: float = 0.0
    top_p: float = 1.0  # a value that f32 holds exactly
    stop_tokens: frozenset[int] = frozenset()  # one of these is delivered, and ends the request
    detail: Detail = Detail.TOTALS


@dataclass(frozen=True)
class Batch:
    """One or more consecutive new tokens."""

    tokens: NDArray[np.int32]
    probabilities: Floats  # of each token, at the request's temperature (1 when greedy), before top-p
    elapsed_ns: NDArray[np.int64]  # since the previous token ended; for the first, since the request began
    kernel_ns: Mapping[str, int]  # summed over the batch, named as in `stages`; empty if it was not timed
    stamps: Stamps | None = None  # if the request asked for them


@dataclass(frozen=True)
class Cache:
    """Keys (after RoPE, in adjacent pairs) and values: (layers, kv_heads, length, head_size).

    They are f32 or f16, as the backend kept them, so that two backends of one kind convert nothing.
    """

    keys: NDArray[np.float32 | np.float16]
    values: NDArray[np.float32 | np.float16]

    @property
    def length(self) -> int:
        return self.keys.shape[2]


@dataclass(frozen=True)
class Resources:
    """What a CUDA kernel takes of a multiprocessor. None is what the driver would not say."""

    function: str
    stage: str | None  # None if it does them all
    blocks: int | None  # None if that depends on the matrix
    block_threads: int
    registers: int | None  # a thread
    shared_bytes: int | None  # a block
    spilled_bytes: int | None  # a thread, in local memory
    occupancy: float | None  # the share of a multiprocessor's warps that its blocks could fill


@dataclass(frozen=True)
class Inspection:
    """What a profile needs to know of a backend, besides times."""

    threads: Mapping[str, int] = field(default_factory=dict)  # a worker's lane: the system's id for it
    copied_bytes: Mapping[str, int] = field(default_factory=dict)  # a token, by `copy_in` and `copy_out`
    resources: Sequence[Resources] = ()
    timer_tick_ns: int | None = None  # the step of the GPU clock that stamps the stages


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

    def inspect(self) -> Inspection: ...

    def close(self) -> None:
        """Free memory and end threads."""
        ...


@dataclass(frozen=True)
class Compiler:
    """A compile that holds the GIL, so the window has a child process do it and fill the disk cache."""

    is_warm: Callable[[], bool]  # cheap: it imports nothing heavy
    warm: Callable[[], None]


@dataclass(frozen=True)
class Roof:
    """One measured limit of the machine."""

    name: str
    kind: Literal["cache", "memory", "bus", "arithmetic"]
    rate: float  # GFLOP/s for arithmetic, and otherwise GB/s


@dataclass(frozen=True)
class Probe:
    """Measures the processor or the GPU that a rung runs on."""

    roofs: Callable[[Setup, Progress], list[Roof]] = lambda setup, progress: []
    chain_gflop_s: Callable[[], float | None] = lambda: None  # of one dependent scalar chain, on one core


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
    rounds: bool = False  # holds its weights in fewer bits than it was given
    # If it rounds a quantised matrix's inputs (tokens, columns) to 8 bits: that kernel, on the first rows.
    int8_matmul: Callable[[Tensor, Floats], Floats] | None = None
    repacks: Callable[[Weights], Weights] = lambda weights: weights  # those that it holds in another type
    shares: str | None = None  # backends that name the same pool hold one copy of a model's weights
    revision: str = ""  # as in `Setup`
    probe: Probe = field(default_factory=Probe)

    def as_held(self, weights: Weights) -> Weights:
        """`weights` in the types in which this backend holds and reads them."""
        return at_precision(weights, "f32") if self.expands else self.repacks(weights)
