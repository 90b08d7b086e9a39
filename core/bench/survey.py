"""What must be known of a machine, this one or another, before a sweep on it can be planned."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..backend.registry import AUTO, LLAMA_BENCH, BackendRegistry
from ..results import llama_bench
from ..system.cores import usable_cores
from ..system.environment import cpu_info
from ..system.progress import Progress
from ..worker import jobs


@dataclass(frozen=True)
class Survey:
    cpu_info: str
    cores: int
    auto: str  # the backend that `auto` means
    unavailable_reasons: Mapping[str, str | None]  # for each backend, llama-bench too: why it cannot run
    llama_bench: str | None  # where that program is


def survey_job(registry: BackendRegistry, arguments: dict[str, Any], progress: Progress) -> Iterator[Any]:
    yield asdict(survey(registry, progress, None, arguments["llama_bench"]))


def survey(
    registry: BackendRegistry, progress: Progress, host: str | None = None, program: str | None = None
) -> Survey:
    """`program` is where to look for llama-bench, in place of the PATH."""
    if host:
        (fields,) = jobs.run("survey", {"llama_bench": program}, progress, host)
        return Survey(**fields)
    named = os.path.expanduser(program or LLAMA_BENCH)  # noqa: PTH111
    found = shutil.which(named) or shutil.which(LLAMA_BENCH, path=named)
    missing = f"{program} is not a program that can be run." if program else llama_bench.MISSING
    unavailable_reasons = {spec.id: spec.unavailable_reason() for spec in registry.every} | {
        LLAMA_BENCH: None if found else missing
    }
    path = found and str(Path(found).absolute())
    return Survey(cpu_info(), usable_cores(), registry.spec(AUTO).id, unavailable_reasons, path)
