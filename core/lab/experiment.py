"""Has a child process run kernels. One that kills or hangs it is marked, and a new child does the rest."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from ..backend.registry import BackendRegistry
from ..system.errors import UserError
from ..system.progress import Progress
from ..worker import jobs
from ..worker.child import Child, ChildDied
from . import storage
from .listing import CodeListing
from .rows import LabResult
from .sources import Source
from .studies import Size, Study

TIMEOUT_S = 30.0
_PREPARING_S = 600  # for inputs, references and compiles
_LOADING_S = 90  # for a kernel's imports, and copies of its inputs

Mode = Literal["run", "tune", "registers"]


@dataclass(frozen=True)
class LabMachine:
    """The machine that kernels are run on."""

    hardware: str
    architecture: int | None  # None without a GPU that can be used
    no_gpu: str | None  # why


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

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "LabRun":
        sources = [Source(**one) for one in fields["sources"]]
        return cls(**{**fields, "study": Source(**fields["study"]), "sources": sources})


@dataclass(frozen=True)
class Notice:
    """Something that the user should know, which is not a result."""

    words: str


def lab_job(registry: BackendRegistry, arguments: dict[str, Any], progress: Progress) -> Iterator[Any]:
    yield from registry.lab(arguments, progress)


def survey(progress: Progress, host: str | None = None, device: int = 0) -> LabMachine:
    (fields,) = jobs.run("lab", {"task": "survey", "device": device}, progress, host)
    return LabMachine(**fields)


def ladder_for(study: Study, has_gpu: bool) -> list[Source]:
    return list(study.variants if has_gpu else study.cpu_variants)


def inspect(
    experiment: LabRun, architecture: int | None, progress: Progress, host: str | None = None
) -> CodeListing:
    """Compile the first source at the first size that suits it, for `architecture` or else the GPU."""
    arguments = {"task": "inspect", "experiment": asdict(experiment), "architecture": architecture}
    (fields,) = jobs.run("lab", arguments, progress, host)
    return CodeListing.of(fields)


class _Supervisor:
    def __init__(self, experiment: LabRun, progress: Progress, host: str | None) -> None:
        self._experiment, self._progress, self._host = experiment, progress, host
        self._done: set[int] = set()
        self._dropped: set[str] = set()  # variants that are not tried at another size
        self.rows: dict[int, LabResult] = {}
        self.finished = False

    def _note(self, cell: int, row: LabResult, fatal: bool) -> LabResult:
        self._done.add(cell)
        self.rows[cell] = row
        if fatal and self._experiment.mode == "run":
            self._dropped.add(row.variant)
        return row

    def run_one_child(self) -> Iterator[LabResult | Notice]:
        """It finishes at least one cell, or the experiment, or raises."""
        experiment, at_stake = self._experiment, None
        arguments = {"experiment": asdict(experiment), "done": [*self._done], "dropped": [*self._dropped]}
        arguments["passed"] = [(cell, asdict(row)) for cell, row in self.rows.items() if row.us]
        child = Child("lab", {"task": "run", **arguments}, _PREPARING_S, self._host)
        try:
            for news in child.results(self._progress):
                match news:
                    case {"began": cell, "row": fields}:
                        at_stake, child.limit_s = (
                            (cell, LabResult(**fields)),
                            max(experiment.timeout_s, _LOADING_S),
                        )
                    case {"calling": _}:
                        child.limit_s = experiment.timeout_s
                    case {"ended": cell, "row": fields, "fatal": fatal, "spoiled": spoiled}:
                        at_stake, child.limit_s = None, _PREPARING_S
                        yield self._note(cell, LabResult(**fields), fatal)
                        if spoiled:
                            return
                    case {"notice": words}:
                        yield Notice(words)
            if at_stake:
                raise ChildDied("The kernel ended its process.")
            self.finished = True
        except ChildDied as error:
            if at_stake is None:
                raise
            words = str(error).replace("The work gave no sign for", "It timed out: one call took over")
            yield self._note(at_stake[0], replace(at_stake[1], correct=False, error=words), True)
        finally:
            child.kill()


def run(
    experiment: LabRun, progress: Progress, host: str | None = None
) -> Generator[LabResult | Notice, None, None]:
    """A row comes again, under the same `key`, when more is known of it."""
    if experiment.mode != "run" and any(source.kind != "cu" for source in experiment.sources):
        raise UserError(
            "Auto-tuning and the register sweep compile a kernel again, so they need its .cu file."
        )
    supervisor = _Supervisor(experiment, progress, host)
    while not supervisor.finished:
        yield from supervisor.run_one_child()
    if experiment.mode == "tune":
        for source in experiment.sources:
            storage.remember_winners(
                source, (r for r in supervisor.rows.values() if r.variant == source.name)
            )
