"""Adds the lab to the backend registry: its job, and the kernels that the user has kept as backends."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ...core.backend.protocols import Backend
from ...core.backend.registry import BackendRegistry
from ...core.backend.spec import BackendSpec
from ...core.lab import storage
from ...core.lab.sources import Source
from ...core.system.progress import Progress
from ..cuda.runtime import driver
from .explaining import kept_code, kept_idea


def _job(arguments: dict[str, Any], progress: Progress) -> Iterator[Any]:
    from .job import lab_job

    return lab_job(arguments, progress)


def _load(source: Source, *arguments: Any) -> Backend:
    from .proxy import Proxy

    return Proxy(source, *arguments)


def with_lab(registry: BackendRegistry) -> BackendRegistry:
    def spec(source: Source) -> BackendSpec:
        like = registry.spec("cuda-cublas" if source.on_gpu else "numpy")
        return BackendSpec(
            source.name,
            f"The reference pass of {like.id} in a child process, with your kernel for each matmul",
            "What your kernel does for a whole token",
            partial(_load, source),
            driver.unavailable_reason if source.on_gpu else like.unavailable_reason,
            on_gpu=source.on_gpu,
            threaded=not source.on_gpu,
            dequantises=True,
            probe=like.probe,
            rounds=bool(source.launch_spec.word("format")),
            revision=source.digest,
            builds_on=like.id,
            idea=kept_idea(source, like),
            code=kept_code(source, like),
        )

    return replace(registry, kept=lambda: list(map(spec, storage.backends())), lab=_job)
