"""The ladder: every backend, slowest idea first. Nothing heavy is imported until a rung is loaded."""

from collections.abc import Callable
from importlib import import_module

from ..core.backend import Backend, Rung, Setup
from ..core.model import Weights
from ..core.progress import Progress
from .cpu.build import COMPILER


def _lazy(module: str) -> Callable[[Weights, Setup, int, Progress], Backend]:
    """The `load` function of `module`."""
    return lambda *arguments: import_module(module, __package__).load(*arguments)


RUNGS = (
    Rung(
        "numpy",
        "The reference pass, with BLAS on one thread",
        "The definition of correct",
        _lazy(".blas"),
        expands=True,
    ),
    Rung(
        "cpu-naive",
        "The reference pass, with a compiled scalar loop for each matmul",
        "The baseline: matmul is nearly all of the time",
        _lazy(".cpu.naive"),
        compiler=COMPILER,
        expands=True,
    ),
    Rung(
        "threads-condvar",
        "The same loop on a pool of threads that sleep on a condition variable",
        "What threads buy, and what waking them costs",
        _lazy(".cpu.condvar"),
        compiler=COMPILER,
        threaded=True,
        expands=True,
    ),
    Rung(
        "cpu",
        "The whole token compiled, with vector instructions, on one thread",
        "SIMD and fewer bytes",
        _lazy(".cpu.tuned"),
        compiler=COMPILER,
    ),
    Rung(
        "threads",
        "The compiled token on a pool of threads that never leave compiled code",
        "The memory wall",
        _lazy(".cpu.tuned"),
        compiler=COMPILER,
        threaded=True,
    ),
)
