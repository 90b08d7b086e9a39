"""The backend behind both fused CUDA backends, which differ only in how they queue a run of tokens."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import cupy as cp
import numpy as np

from ....core.backend.inspection import Inspection, Resources
from ....core.backend.protocols import Backend, Detail, Request, TokenChunk
from ....core.backend.state import KvCache, SequenceState
from ....core.backend.traces import COPY_IN, LAUNCH_KERNEL
from ....core.model.quant import Floats, within_range
from ....core.model.weights import Weights, is_f32
from ....core.system.errors import UserError
from ....core.system.progress import Progress
from ..runtime.bandwidth import Reader
from ..runtime.calls import CallLog
from ..runtime.clock import timer_tick_ns
from ..runtime.launch import Kernel, Program, call, pinned
from .buffers import Buffers
from .header import decoding_source
from .layout import Layout
from .pipeline import WAIT_RAN_OUT, DecodePipeline
from .prefill import Prefill
from .structs import CONTROL
from .tuning import Hardware, Tuning, tuning_for
from .upload import Uploaded, upload

_FAILED = CONTROL.offset("failed")
_FEWEST_FOR_MATMUL = 5  # A shorter prompt is quicker token by token.


class Stages:
    """The compiled stages of one model, and what they run on."""

    def __init__(self, uploaded: Uploaded, context: int, hardware: Hardware, tuning: Tuning) -> None:
        self.uploaded, self.tuning, self._hardware = uploaded, tuning, hardware
        self.program = Program(*decoding_source(uploaded.layout, tuning))
        self.stream = cp.cuda.Stream(non_blocking=True)
        self.buffers = Buffers(uploaded, context, tuning)

    def kernel(self, name: str, attribute: int | None) -> Kernel:
        shared_bytes, most = self.program.shared_bytes(name), self._hardware.shared_bytes
        if shared_bytes > most:
            raise UserError(
                f"This model's rows need {shared_bytes // 1024} KB of shared memory, and the GPU has "
                f"{most // 1024} KB a block. Choose q8_0 or q4_0, which need half as much."
            )
        return self.program.kernel(name, self.stream, self.tuning.threads, shared_bytes, attribute)


class Schedule(Protocol):
    unit: int  # tokens that are cheapest queued together
    gap: str  # what the time between two tokens is, as in `core.stages`
    call: str  # what queues them, as in `core.profile.spans`

    def queue(self, tokens: int, sampled: bool) -> int:
        """Gives the number of calls that it took."""
        ...

    def resources(self) -> list[Resources]: ...


class FusedCudaBackend:
    def __init__(self, stages: Stages, schedule: Schedule) -> None:
        self._schedule, self._buffers, self._stream = schedule, stages.buffers, stages.stream
        layout = stages.uploaded.layout
        self._head_size = layout.weights.config.layers[0].mixer.head_size
        self._begin = stages.program.kernel("begin", self._stream, stages.tuning.threads)
        self._pipeline = DecodePipeline(
            self._buffers, self._stream, layout.weights.config, schedule.gap if stages.tuning.stamps else None
        )
        self._prefill = Prefill(stages.uploaded, self._buffers, self._stream)
        self._reader = Reader(stages.uploaded.memory, layout.read_bytes)
        self._tick_ns = timer_tick_ns()
        self._draws = pinned(self._buffers.draws.shape, np.float32)
        self.length, self.prefill_chunk = 0, self._prefill.capacity
        self.bytes_per_token = layout.read_bytes
        self.f32_cache = is_f32(layout.weights)
        cp.cuda.Stream.null.synchronize()  # on which the buffers were zeroed
        self._prefill.read([0] * min(16, self._prefill.capacity), 0)  # cuBLAS loads its kernels on first use
        self._stream.synchronize()

    def _feed(self, token: int) -> None:
        self._begin(1, self._buffers.model, int(token), self.length, 0.0, 1.0)
        self._schedule.queue(1, False)
        self.length += 1

    def _require_no_wait_ran_out(self) -> None:
        """Waits for the stream. A kernel whose wait ran out has gone on with whatever it found."""
        control = np.empty(CONTROL.nbytes, np.uint8)
        self._buffers.control.get(self._stream, out=control)
        if control[_FAILED]:
            raise RuntimeError(WAIT_RAN_OUT)

    def prefill(self, tokens: Sequence[int]) -> None:
        for start in range(0, len(tokens), self.prefill_chunk):
            piece = tokens[start : start + self.prefill_chunk]
            if len(piece) >= _FEWEST_FOR_MATMUL:
                self._prefill.read(piece, self.length)
                self.length += len(piece)
            else:
                for token in piece:
                    self._feed(token)
        self._require_no_wait_ran_out()

    def logits(self, tokens: Sequence[int]) -> Floats:
        logits = np.empty((len(tokens), len(self._buffers.logits)), np.float32)
        for token, row in zip(tokens, logits, strict=True):
            self._feed(token)
            self._buffers.logits.get(self._stream, out=row)
        self._require_no_wait_ran_out()
        return logits

    def generate(self, request: Request) -> Generator[TokenChunk, None, None]:
        total, sampled, stops = len(request.draws), request.temperature > 0, list(request.stop_tokens)
        calls, schedule = CallLog(), self._schedule
        calls.begin()
        if sampled:
            self._draws[:total] = request.draws
            addresses = self._buffers.draws.data.ptr, self._draws.ctypes.data
            call("cuMemcpyHtoDAsync_v2", *addresses, 4 * total, self._stream.ptr)
            calls.lap(COPY_IN)
        sampling = float(request.temperature), float(request.top_p)
        self._begin(1, self._buffers.model, int(request.token), self.length, *sampling)
        calls.lap(LAUNCH_KERNEL)

        def queue(count: int) -> None:
            calls.begin()
            calls.lap(schedule.call, schedule.queue(count, sampled))

        chunks = self._pipeline.deliver(total, queue, schedule.unit, calls, request.detail > Detail.TOTALS)
        with contextlib.closing(chunks):
            for chunk in chunks:
                self.length += len(chunk.tokens)
                if stops and len(stopped := np.flatnonzero(np.isin(chunk.tokens, stops))):
                    yield _until(chunk, int(stopped[0]) + 1)
                    return
                yield chunk

    def truncate(self, length: int) -> None:
        self.length = min(self.length, length)

    def export_state(self) -> SequenceState:
        layers, heads, _, head_row = self._buffers.keys.shape
        host = [np.empty((layers, heads, self.length, head_row), self._buffers.cache_type) for _ in range(2)]
        for own, rows in zip((self._buffers.keys, self._buffers.values), host, strict=True):
            self._copy_heads(own.data.ptr, rows.reshape(layers * heads, self.length, head_row), to_gpu=False)
        self._stream.synchronize()
        return SequenceState(list(map(KvCache, *(rows[..., : self._head_size] for rows in host))))

    def import_state(self, state: SequenceState) -> None:
        self.length, buffers = state.length, self._buffers
        padding = (0, 0), (0, 0), (0, buffers.keys.shape[3] - self._head_size)
        for number, layer in enumerate(state.layers):
            for own, given in zip((buffers.keys, buffers.values), layer, strict=True):
                host = within_range(given, own.dtype)
                host = np.ascontiguousarray(np.pad(host, padding) if padding[2][1] else host, own.dtype)
                self._copy_heads(own.data.ptr + number * own.strides[0], host, to_gpu=True)
        self._stream.synchronize()

    def _copy_heads(self, address: int, host: np.ndarray, to_gpu: bool) -> None:
        """Copy `host` (heads, length, head_row) to or from the start of as many heads of the KV cache.

        The driver has finished with pageable memory when it returns, so `host` may then be freed.
        """
        if host.size:
            runtime, ends = (
                cp.cuda.runtime,
                [(address, self._buffers.keys.strides[1]), (host.ctypes.data, host[0].nbytes)],
            )
            (target, source), kind = (
                (ends, runtime.memcpyHostToDevice) if to_gpu else (ends[::-1], runtime.memcpyDeviceToHost)
            )
            runtime.memcpy2DAsync(*target, *source, host[0].nbytes, len(host), kind, self._stream.ptr)

    def measure_read_gb_s(self, seconds: float) -> float:
        return self._reader.gb_s(seconds)

    def inspect(self) -> Inspection:
        return Inspection(resources=self._schedule.resources(), timer_tick_ns=self._tick_ns)

    def close(self) -> None:
        self._stream.synchronize()
        self._prefill.close()
        del self._schedule, self._buffers, self._pipeline, self._prefill, self._reader


def _until(chunk: TokenChunk, count: int) -> TokenChunk:
    """The first `count` tokens. The kernel times were summed over more, so they are scaled to these."""
    share = chunk.elapsed_ns[:count].sum() / chunk.elapsed_ns.sum()
    kernel_ns = {name: int(ns * share) for name, ns in chunk.kernel_ns.items()}
    arrays = chunk.tokens[:count], chunk.probabilities[:count], chunk.elapsed_ns[:count]
    return TokenChunk(*arrays, kernel_ns, chunk.stamps and chunk.stamps.first(count))


def this_hardware() -> Hardware:
    device = cp.cuda.Device()
    facts = device.attributes
    sizes = facts["MultiProcessorCount"], facts["L2CacheSize"], facts["MaxSharedMemoryPerBlockOptin"]
    return Hardware(int(device.compute_capability), *sizes)


def load_decoder(
    weights: Weights,
    context: int,
    progress: Progress,
    schedule: Callable[[Stages], Schedule],
    persistent: bool,
    hardware: Hardware | None = None,
    **changes: Any,
) -> Backend:
    """`hardware` may describe a smaller GPU than this one, and `changes` override the tuning."""
    hardware, uploaded = hardware or this_hardware(), upload(weights, progress)
    progress("Compiling the CUDA kernels for this model", None)
    tuning = tuning_for(hardware, Layout(weights.tuned_like or weights), persistent)
    stages = Stages(uploaded, context, hardware, replace(tuning, **changes))
    return FusedCudaBackend(stages, schedule(stages))
