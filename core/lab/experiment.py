"""Has a child process compile, check and time kernels. Its side is in `kernels/lab/job.py`."""

import contextlib
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..system.errors import UserError
from ..system.progress import Progress
from ..worker import jobs
from ..worker.child import ChildDied, ChildHung, ChildQuit
from ..worker.supervisor import Notice, Outcome, supervise
from . import storage
from .listing import CodeListing
from .rows import LabResult
from .sources import Source
from .studies import Size, Study

TIMEOUT_S = 30.0

Mode = Literal["run", "tune", "registers"]


@dataclass(frozen=True)
class LabMachine:
    """The machine that kernels are run on."""

    hardware: str
    architecture: int | None  # None without a GPU that can be used
    no_gpu: str | None  # the reason, if there is none
    cuda_major: int | None = None  # the latest CUDA that its GPU's driver supports


@dataclass(frozen=True)
class LabRun:
    study: Source
    sources: Sequence[Source]
    sizes: Sequence[Size]
    mode: Mode = "run"
    data: str = ""  # the user's input file, on the machine that runs
    device: int = 0
    timeout_s: float = TIMEOUT_S
    counters: bool = True  # ask ncu, where there is one
    tuned: Mapping[str, Mapping[str, int]] = field(default_factory=storage.tuned)


def survey(progress: Progress, host: str | None = None, device: int = 0) -> LabMachine:
    (machine,) = jobs.run("lab", {"task": "survey", "device": device}, progress, host, LabMachine)
    return machine


def variants_for(study: Study, has_gpu: bool) -> list[Source]:
    return list(study.variants if has_gpu else study.cpu_variants)


def inspect(
    experiment: LabRun, architecture: int | None, progress: Progress, host: str | None = None
) -> CodeListing:
    """Compile the first source at the first size that suits it, for `architecture` or else the GPU."""
    arguments = {"task": "inspect", "experiment": experiment, "architecture": architecture}
    (listing,) = jobs.run("lab", arguments, progress, host, CodeListing)
    return listing


def assemble(experiment: LabRun, progress: Progress, host: str | None = None) -> CodeListing:
    """The assembly of the first source, a CPU kernel. Unlike `inspect`, this runs the kernel's file."""
    try:
        (listing,) = jobs.run(
            "lab", {"task": "assemble", "experiment": experiment}, progress, host, CodeListing
        )
    except ChildDied as error:
        return CodeListing(no_assembly=f"It could not be compiled. {error}")
    return listing


def _failed(row: LabResult, error: ChildDied) -> LabResult:
    words = "The kernel ended its process." if isinstance(error, ChildQuit) else str(error)
    if isinstance(error, ChildHung):
        words = f"It timed out: one call took over {error.limit_s:.0f} s, and was stopped."
    return replace(row, correct=False, error=words)


def run(
    experiment: LabRun, progress: Progress, host: str | None = None
) -> Generator[LabResult | Notice, None, None]:
    """A row comes again, under the same `key`, when more is known of it."""
    if experiment.mode != "run" and any(source.kind != "cu" for source in experiment.sources):
        raise UserError(
            "Auto-tuning and the register sweep compile a kernel again, so they need its .cu file."
        )
    task, rows = {"task": "run", "experiment": experiment}, dict[int, LabResult]()
    messages = supervise("lab", lambda done: {**task, "done": done}, LabResult, _failed, progress, host)
    with contextlib.closing(messages):
        for message in messages:
            match message:
                case Outcome(cell, row):
                    rows[cell] = row
                    yield row
                case Notice():
                    yield message
    if experiment.mode == "tune":
        for source in experiment.sources:
            storage.remember_winners(source, (row for row in rows.values() if row.variant == source.name))
