"""What every CUDA backend needs around its calls: the right GPU, and care after an error that sticks."""

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any, cast

import cupy as cp
from cupy.cuda.compiler import CompileException

from ....core.backend.protocols import Backend, Request, TokenChunk
from ....core.system.errors import UserError
from . import driver

_NOT_READY = 600
_open: "weakref.WeakSet[_GuardedBackend]" = weakref.WeakSet()


def _abandon(held: object) -> None:
    """Freeing `held` would be a CUDA call, so it is never freed, not even when Python ends."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))


@contextlib.contextmanager
def _on(device: int) -> Iterator[None]:
    if driver.poisoned():
        raise RuntimeError(driver.unavailable_reason())
    try:
        cp.cuda.runtime.setDevice(device)
        yield
    except Exception as error:
        # Asking about the default stream fails only if the error has spoiled the whole context.
        if (library := driver.library()) and library.cuStreamQuery(None) not in (0, _NOT_READY):
            driver.poison(str(error).partition(":")[0])
            _abandon(error)
            _abandon(list(_open))
        if driver.is_out_of_memory(error):
            raise MemoryError("the GPU has none left") from error
        if isinstance(error, CompileException) and not driver.nvrtc_can_open(lambda: cp.__file__):
            raise UserError(
                f"NVRTC cannot read CuPy's headers beside {cp.__file__}, since that path is not ASCII. "
                "Put Python's environment in a folder such as C:\\llamascope."
            ) from error
        raise


class _GuardedBackend:
    def __init__(self, backend: Backend, device: int) -> None:
        self._backend, self._device = backend, device
        _open.add(self)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._backend, name)
        if callable(member) and name != "truncate":  # Wrapping at every call would slow a short step.
            setattr(self, name, member := _on(self._device)(member))
        return member

    def generate(self, request: Request) -> Generator[TokenChunk, None, None]:
        with _on(self._device):
            yield from self._backend.generate(request)

    def close(self) -> None:
        if driver.poisoned():
            return
        with _on(self._device):
            self._backend.close()
            cp.get_default_memory_pool().free_all_blocks()


def guarded(device: int, load: Callable[[], Backend]) -> Backend:
    with _on(device):
        return cast(Backend, _GuardedBackend(load(), device))
