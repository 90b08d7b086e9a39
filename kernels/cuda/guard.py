"""What every CUDA backend needs around its calls: the right GPU, and care after an error that sticks."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, cast

import cupy as cp

from ...core.backend import Backend, Batch, Request
from . import driver

_NOT_READY = 600
_abandoned: list[object] = []  # Freeing these would be a CUDA call, so they are kept until the process ends.


@contextlib.contextmanager
def _on(device: int) -> Iterator[None]:
    if driver.poisoned():
        raise RuntimeError(driver.obstacle())
    try:
        cp.cuda.runtime.setDevice(device)
        yield
    except Exception as error:
        # Asking about the default stream fails only if the error has spoiled the whole context.
        if (library := driver.library()) and library.cuStreamQuery(None) not in (0, _NOT_READY):
            driver.poison(str(error).partition(":")[0])
            _abandoned.append(error)
        raise


class _Guarded:
    def __init__(self, backend: Backend, device: int) -> None:
        self._backend, self._device = backend, device

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._backend, name)
        return _on(self._device)(member) if callable(member) and name != "truncate" else member

    def generate(self, request: Request) -> Generator[Batch, None, None]:
        with _on(self._device):
            yield from self._backend.generate(request)

    def close(self) -> None:
        if driver.poisoned():
            _abandoned.append(self._backend)
            return
        with _on(self._device):
            self._backend.close()
            cp.get_default_memory_pool().free_all_blocks()


def guarded(device: int, load: Callable[[], Backend]) -> Backend:
    with _on(device):
        return cast(Backend, _Guarded(load(), device))
