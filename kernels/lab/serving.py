"""The child's side of `Proxy`: the reference pass, with a user's matvec kernel for each of its matmuls."""

import contextlib
import functools
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Listener
from typing import Any

import numpy as np

from ...core.backend.protocols import Request, TokenChunk
from ...core.lab import storage
from ...core.lab.sources import Source
from ...core.lab.studies import Size, open_study
from ...core.model.quant import Floats
from ...core.model.weights import Network
from ...core.system.errors import UserError
from ..reference.backend import ReferenceBackend
from . import scripts
from .cases import StudyCases
from .devices import Device, Runner, to_host


@dataclass(frozen=True, eq=False)
class _KernelMatrix:
    """A weight matrix in the kernel's format, on the kernel's device."""

    arrays: Sequence[Any]
    rows: int
    runner: Runner

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)


@dataclass(frozen=True)
class _Experts:
    """Gives one expert's matrix for its rows, as a slice of the stacked weights would."""

    matrices: Sequence[_KernelMatrix]

    @property
    def nbytes(self) -> int:
        return sum(matrix.nbytes for matrix in self.matrices)

    def __getitem__(self, rows: slice) -> _KernelMatrix:
        return self.matrices[rows.start // self.matrices[0].rows]


class _Server:
    def __init__(self, source: Source, device: Device) -> None:
        self._source, self._device, self._xp = source, device, np
        if source.on_gpu:
            import cupy

            self._xp: Any = cupy
        self._study, self._tuned = StudyCases(open_study("matvec").source), storage.tuned()
        self._runner = functools.cache(self._make_runner)
        self._matrices: list[Any] = []
        self._tables: dict[int, Any] = {}
        self.backend: ReferenceBackend | None = None

    def _make_runner(self, rows: int, columns: int) -> Runner:
        size: Size = {"rows": rows, "columns": columns}
        chosen = self._tuned.get(storage.tuning_key(self._device.hardware, self._source, size))
        plan = self._source.launch_spec.plan({**size, **self._device.values}, chosen)
        return self._device.runner(self._source, plan, size)

    def _encoded(self, floats: Floats) -> _KernelMatrix:
        (*arrays, _), _ = self._study.encode(self._source.launch_spec.word("format"), (floats, None))
        return _KernelMatrix(list(map(self._xp.asarray, arrays)), len(floats), self._runner(*floats.shape))

    def add(self, floats: Floats, stacked: int, looked_up: bool) -> int:
        """`stacked` is how many matrices it holds to multiply by: 0 for a table, and 1 for each expert."""
        parts = [self._encoded(part) for part in np.split(floats, stacked)] if stacked else []
        if looked_up:  # A tied embedding is held once, if the kernel takes it as it is.
            as_it_is = parts and not self._source.launch_spec.word("format")
            self._tables[len(self._matrices)] = parts[0].arrays[0] if as_it_is else self._xp.asarray(floats)
        self._matrices.append(_Experts(parts) if stacked > 1 else next(iter(parts), None))
        return len(self._matrices) - 1

    def _matmul(self, matrix: _KernelMatrix, inputs: Any) -> Any:
        """`Proxy` feeds one token at a time."""
        out = self._xp.empty(matrix.rows, np.float32)
        own = matrix.runner.bind(out, (*matrix.arrays, self._xp.ascontiguousarray(inputs[0], np.float32)))()
        return (out if own is None else self._xp.asarray(to_host(own)))[None]

    def begin(self, outline: Network[int], context: int) -> int:
        network = replace(
            outline.map(self._matrices.__getitem__, self._xp.asarray),
            embedding=self._tables[outline.embedding],
            layer_embedding=self._tables.get(outline.layer_embedding),
        )
        nbytes = sum(matrix.nbytes for matrix in network.multiplied())
        if self._source.on_gpu:
            from ..cuda.simple.cublas import GatedStopwatch

            watch = GatedStopwatch(network.config)
            backend = ReferenceBackend(
                network, context, self._matmul, watch, read_gb_s=_reader(nbytes), xp=self._xp
            )
            backend.to_host = watch.return_to_host
        else:
            limit = functools.partial(self._device.limits, nbytes)
            backend = ReferenceBackend(network, context, self._matmul, read_gb_s=lambda seconds: limit()[0])
        backend.logits([0])  # whatever compiles on first use
        scripts.record_compiled()
        backend.restore(None)
        self.backend = backend
        return backend.bytes_per_token

    def token(self, request: Request) -> TokenChunk:
        assert self.backend
        (chunk,) = self.backend.generate(request)
        if not np.isfinite(chunk.probabilities).all():
            raise UserError("Its logits are NaN.")
        return chunk


def _reader(nbytes: int) -> Any:
    import cupy as cp

    from ..cuda.runtime.bandwidth import Reader

    def gb_s(seconds: float) -> float:
        memory = cp.zeros(min(nbytes, 512 << 20), np.uint8)
        cp.cuda.Stream.null.synchronize()
        return Reader(memory, memory.size).gb_s(seconds)

    return gb_s


def serve(source: Source, device: Device, key: bytes) -> Iterator[str]:
    """Gives the address of a local pipe that only the holder of `key` can use, and then answers on it."""
    with tempfile.TemporaryDirectory() as folder:  # Listener's own would outlive a child that is killed.
        address = None if sys.platform == "win32" else f"{folder}/line"
        with Listener(address, authkey=key) as listener:
            yield str(listener.address)
            pipe = listener.accept()
    try:
        server = _Server(source, device)
        with contextlib.suppress(EOFError):
            while True:
                method, arguments, length = pipe.recv()
                if server.backend:
                    server.backend.truncate(length)
                answer = getattr(server if hasattr(server, method) else server.backend, method)(*arguments)
                pipe.send((server.backend.length if server.backend else 0, answer))
    except (Exception, SystemExit) as error:
        raise UserError(scripts.blame(source, error)) from error
    finally:
        pipe.close()
