"""Every backend, in the order of the window's ladder. Nothing heavy is imported until one is loaded."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from ..core.backend.code import BackendCode
from ..core.backend.registry import BackendRegistry
from ..core.backend.spec import BackendSpec, HardwareProbe
from .code.ideas import IDEAS
from .code.parts import PARTS
from .cpu.codegen.build import COMPILER
from .cuda.fused.layout import with_fusable_gate_up
from .cuda.fused.limits import graph_unsupported_reason, persistent_unsupported_reason
from .cuda.runtime import driver


def _lazy(module: str, function: str = "load") -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(module, __package__), function)(*arguments)


def _explained(backend: str, *arguments: Any, **fields: Any) -> BackendSpec:
    code = BackendCode(PARTS[backend], _lazy(".code.machine_code", "disassemble"))
    return BackendSpec(backend, *arguments, idea=IDEAS[backend], code=code, **fields)


_CPU = HardwareProbe(_lazy(".cpu.roofs", "measure_roofs"), _lazy(".cpu.roofs", "chain_gflop_s"))
_GPU = HardwareProbe(_lazy(".cuda.runtime.roofs", "measure_roofs"))

# A simple backend is the reference pass with another matmul. A fused one runs the model's ops.
_cpu = partial(_explained, group="cpu", probe=_CPU)
_simple_cpu = partial(_cpu, dequantises=True, shares="f32")
_INT8_MATMUL = _lazy(".cpu.fused.strip_product", "multiply")
_fused_cpu = partial(_cpu, compiler=COMPILER, int8_matmul=_INT8_MATMUL, shares="strips")
_cuda = partial(
    _explained, group="cuda", unavailable_reason=driver.unavailable_reason, on_gpu=True, probe=_GPU
)
_simple_cuda = partial(_cuda, dequantises=True)
_fused_cuda = partial(_cuda, repacks=with_fusable_gate_up, shares="rows")

BACKENDS = (
    _simple_cpu(
        "numpy",
        "The reference pass, with BLAS on one thread",
        "The definition of correct",
        _lazy(".reference.blas"),
    ),
    _simple_cpu(
        "cpu-naive",
        "The reference pass, with a compiled scalar loop for each matmul",
        "The baseline: matmul is nearly all of the time",
        _lazy(".cpu.simple.naive"),
        compiler=COMPILER,
        builds_on="numpy",
    ),
    _simple_cpu(
        "threads-condvar",
        "The same loop on a pool of threads that sleep on a condition variable",
        "What threads buy, and what waking them costs",
        _lazy(".cpu.simple.condvar"),
        compiler=COMPILER,
        threaded=True,
        group="threads",
        builds_on="cpu-naive",
    ),
    _fused_cpu(
        "cpu",
        "The whole token compiled, with vector instructions, on one thread",
        "SIMD and fewer bytes",
        _lazy(".cpu.fused.backend"),
        builds_on="cpu-naive",
    ),
    _fused_cpu(
        "threads",
        "The compiled token on a pool of threads that never leave compiled code",
        "The memory wall",
        _lazy(".cpu.fused.backend"),
        threaded=True,
        group="threads",
        builds_on="cpu",
    ),
    _simple_cuda(
        "cuda-naive",
        "The reference pass on the host; each matmul copies its weights to the GPU and runs a thread a row",
        "The bus is the bottleneck",
        _lazy(".cuda.simple.naive"),
        offloads_matmul=True,
        tunables=("block_threads", "resident"),
        shares="f32",
        builds_on="cpu-naive",
    ),
    _simple_cuda(
        "cuda-cublas",
        "The reference pass on the GPU, with resident weights and one library call an operation",
        "Launch cost",
        _lazy(".cuda.simple.cublas"),
        builds_on="cuda-naive",
    ),
    _fused_cuda(
        "cuda",
        "A graph of fused kernels, with position and sampling on the GPU and many tokens a host call",
        "Close to the limit",
        _lazy(".cuda.fused.graph"),
        unsupported_reason=graph_unsupported_reason,
        builds_on="cuda-cublas",
    ),
    _fused_cuda(
        "cuda-persistent",
        "One kernel for many tokens, which fetches the next weights while it waits",
        "No launches left",
        _lazy(".cuda.fused.persistent"),
        unsupported_reason=persistent_unsupported_reason,
        builds_on="cuda",
    ),
)

REGISTRY = BackendRegistry(
    BACKENDS,
    _lazy(".reference.oracle", "reference_pass"),
    driver.gpu,
    driver.free_bytes,
    _lazy(".cpu.codegen.isa", "describe"),
)
