"""The ladder: every backend, slowest idea first. Nothing heavy is imported until a backend is loaded."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..core.backend.registry import BackendRegistry
from ..core.backend.spec import BackendSpec, HardwareProbe
from .cpu.codegen.build import COMPILER
from .cuda.fused.layout import with_fusable_gate_up
from .cuda.fused.limits import graph_unsupported_reason, persistent_unsupported_reason
from .cuda.runtime import driver


def _lazy(module: str, function: str = "load") -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(module, __package__), function)(*arguments)


_CPU = HardwareProbe(_lazy(".cpu.roofs", "measure_roofs"), _lazy(".cpu.roofs", "chain_gflop_s"))
_GPU = HardwareProbe(_lazy(".cuda.runtime.roofs", "measure_roofs"))

BACKENDS = (
    BackendSpec(
        "numpy",
        "The reference pass, with BLAS on one thread",
        "The definition of correct",
        _lazy(".reference.blas"),
        dequantises=True,
        shares="f32",
        probe=_CPU,
    ),
    BackendSpec(
        "cpu-naive",
        "The reference pass, with a compiled scalar loop for each matmul",
        "The baseline: matmul is nearly all of the time",
        _lazy(".cpu.simple.naive"),
        compiler=COMPILER,
        dequantises=True,
        shares="f32",
        probe=_CPU,
    ),
    BackendSpec(
        "threads-condvar",
        "The same loop on a pool of threads that sleep on a condition variable",
        "What threads buy, and what waking them costs",
        _lazy(".cpu.simple.condvar"),
        compiler=COMPILER,
        threaded=True,
        dequantises=True,
        shares="f32",
        probe=_CPU,
    ),
    BackendSpec(
        "cpu",
        "The whole token compiled, with vector instructions, on one thread",
        "SIMD and fewer bytes",
        _lazy(".cpu.fused.backend"),
        compiler=COMPILER,
        int8_matmul=_lazy(".cpu.fused.strip_product", "multiply"),
        shares="strips",
        probe=_CPU,
    ),
    BackendSpec(
        "threads",
        "The compiled token on a pool of threads that never leave compiled code",
        "The memory wall",
        _lazy(".cpu.fused.backend"),
        compiler=COMPILER,
        threaded=True,
        int8_matmul=_lazy(".cpu.fused.strip_product", "multiply"),
        shares="strips",
        probe=_CPU,
    ),
    BackendSpec(
        "cuda-naive",
        "The reference pass on the host; each matmul copies its weights to the GPU and runs a thread a row",
        "The bus is the bottleneck",
        _lazy(".cuda.simple.naive"),
        driver.unavailable_reason,
        on_gpu=True,
        offloads_matmul=True,
        tunables=("block_threads", "resident"),
        dequantises=True,
        shares="f32",
        probe=_GPU,
    ),
    BackendSpec(
        "cuda-cublas",
        "The reference pass on the GPU, with resident weights and one library call an operation",
        "Launch cost",
        _lazy(".cuda.simple.cublas"),
        driver.unavailable_reason,
        on_gpu=True,
        dequantises=True,
        probe=_GPU,
    ),
    BackendSpec(
        "cuda",
        "A graph of fused kernels, with position and sampling on the GPU and many tokens a host call",
        "Close to the limit",
        _lazy(".cuda.fused.graph"),
        driver.unavailable_reason,
        graph_unsupported_reason,
        on_gpu=True,
        repacks=with_fusable_gate_up,
        shares="rows",
        probe=_GPU,
    ),
    BackendSpec(
        "cuda-persistent",
        "One kernel for many tokens, which fetches the next weights while it waits",
        "No launches left",
        _lazy(".cuda.fused.persistent"),
        driver.unavailable_reason,
        persistent_unsupported_reason,
        on_gpu=True,
        repacks=with_fusable_gate_up,
        shares="rows",
        probe=_GPU,
    ),
)

REGISTRY = BackendRegistry(
    BACKENDS,
    _lazy(".reference.oracle", "reference_pass"),
    driver.gpu,
    driver.free_bytes,
    _lazy(".cpu.codegen.isa", "describe"),
)
