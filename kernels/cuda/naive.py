"""The `cuda-naive` rung: the host runs the reference pass, and ships each matmul to the GPU and back."""

import time
from dataclasses import replace
from typing import Any

import cupy as cp
import numpy as np

from ...core.backend import Backend, Setup
from ...core.encodings import Floats
from ...core.model import Weights
from ...core.progress import Progress
from ..blas import one_blas_thread
from ..teaching import Stopwatch, TeachingBackend, expand
from .bandwidth import bus_gb_s
from .guard import guarded
from .launch import Program
from .resident import upload_f32


class ShippedMatmul:
    """Takes weights that are on the host, or already on the GPU."""

    def __init__(self, weights: Weights, setup: Setup, watch: Stopwatch) -> None:
        self._watch, self._block_threads = watch, setup.block_threads
        self._stream = cp.cuda.Stream(non_blocking=True)
        self._kernel = Program("naive.cu").kernel("matvec", self._stream, setup.block_threads)
        self._marks = [cp.cuda.Event() for _ in range(4)]
        tensors = list(weights.multiplied())
        self._x = cp.empty(max(tensor.columns for tensor in tensors), np.float32)
        self._y = cp.empty(max(tensor.rows for tensor in tensors), np.float32)
        self._weights = cp.empty(
            0 if setup.resident else max(t.rows * t.columns for t in tensors), np.float32
        )

    def __call__(self, matrix: Any, x: Floats) -> Floats:
        y = np.empty((len(x), len(matrix)), np.float32)
        for token in range(len(x)):
            self._multiply(y[token], matrix, np.ascontiguousarray(x[token]))
        return y

    def _multiply(self, y: Floats, matrix: Any, x: Floats) -> None:
        start_ns, stream = time.perf_counter_ns(), self._stream
        began, copied, multiplied, returned = self._marks
        began.record(stream)
        on_gpu = matrix
        if isinstance(matrix, np.ndarray):
            on_gpu = self._weights
            on_gpu.data.copy_from_host_async(matrix.ctypes.data, matrix.nbytes, stream)
        self._x.data.copy_from_host_async(x.ctypes.data, x.nbytes, stream)
        copied.record(stream)
        self._kernel(-(-len(y) // self._block_threads), self._y, on_gpu, self._x, *matrix.shape)
        multiplied.record(stream)
        self._y.data.copy_to_host_async(y.ctypes.data, y.nbytes, stream)
        returned.record(stream)
        returned.synchronize()

        # The lap keeps the kernel's time by the GPU's clock, and the rest goes under its own names.
        spans = (began, copied), (copied, multiplied), (multiplied, returned)
        copy_in, kernel, copy_out = (round(1e6 * cp.cuda.get_elapsed_time(*span)) for span in spans)
        self._watch.set_aside("copy_in", copy_in)
        self._watch.set_aside("copy_out", copy_out)
        self._watch.set_aside(
            "launch", max(0, time.perf_counter_ns() - start_ns - copy_in - kernel - copy_out)
        )


def _load(weights: Weights, setup: Setup, context: int, progress: Progress) -> Backend:
    watch = Stopwatch()
    if setup.resident:
        arrays, reader = upload_f32(weights, progress)
        network = replace(weights.map(arrays.__getitem__), embedding=weights.embedding)
        read_gb_s = reader.gb_s
    else:
        network, read_gb_s = expand(weights, progress), bus_gb_s
    one_blas_thread()
    return TeachingBackend(network, context, ShippedMatmul(weights, setup, watch), watch, read_gb_s=read_gb_s)


def load(weights: Weights, setup: Setup, context: int, progress: Progress) -> Backend:
    return guarded(setup.device, lambda: _load(weights, setup, context, progress))
