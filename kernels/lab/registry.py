"""Adds the lab to the ladder: its job, and the kernels that the user has kept as backends."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ...core.backend.protocols import Backend
from ...core.backend.registry import Ladder
from ...core.backend.spec import Rung
from ...core.lab import storage
from ...core.lab.sources import Source
from ...core.system.progress import Progress
from ..cuda.runtime import driver


def _job(arguments: dict[str, Any], progress: Progress) -> Iterator[Any]:
    from .job import lab_job

    return lab_job(arguments, progress)


def _load(source: Source, *arguments: Any) -> Backend:
    from .proxy import Proxy

    return Proxy(source, *arguments)


def with_lab(ladder: Ladder) -> Ladder:
    def rung(source: Source) -> Rung:
        like = ladder.rung("cuda-cublas" if source.on_gpu else "numpy")
        return Rung(
            source.name,
            f"The reference pass of {like.id} in a child process, with your kernel for each matmul",
            "What your kernel does for a whole token",
            partial(_load, source),
            driver.obstacle if source.on_gpu else like.obstacle,
            on_gpu=source.on_gpu,
            threaded=not source.on_gpu,
            expands=True,
            probe=like.probe,
            rounds=bool(source.recipe.word("format")),
            revision=source.digest,
        )

    return replace(ladder, kept=lambda: list(map(rung, storage.backends())), lab=_job)
