"""The lab's runs in the run store. Each keeps its sources, so any edit that was run can come back."""

import contextlib
import platform
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..results.store import Contents, Heading, Run, Store, new_uid
from ..system.errors import UserError
from ..worker.supervisor import Notice
from .experiment import LabRun, Mode
from .rows import LabResult, with_speedups
from .sources import Source
from .studies import Size, Study

KIND = "lab"
_MOST_LOADED = 200  # of one study's runs


@dataclass(frozen=True)
class Conditions:
    """Results can stand side by side while these stay the same."""

    sizes: Sequence[Size]
    study_digest: str
    data: str
    machine: str
    device: int


@dataclass(frozen=True)
class LabDocument:
    mode: Mode
    conditions: Conditions
    sources: Sequence[Source]
    rows: Sequence[LabResult] = ()
    from_terminal: bool = False  # Its kernels may be files that the window has no draft of.

    def with_row(self, row: LabResult) -> "LabDocument":
        """A row replaces an earlier one with its `key`."""
        rows: dict[Hashable, LabResult] = {one.key: one for one in (*self.rows, row)}
        return replace(self, rows=list(rows.values()))


@dataclass(frozen=True)
class KeptRun:
    document: LabDocument
    uid: str = field(default_factory=new_uid)
    stored: Run | None = None  # None while it runs, or if the store refused it


def begin(wanted: LabRun, host: str | None, from_terminal: bool = False) -> KeptRun:
    """A run with no rows yet."""
    machine = host or platform.node()
    conditions = Conditions(list(wanted.sizes), wanted.study.digest, wanted.data, machine, wanted.device)
    return KeptRun(LabDocument(wanted.mode, conditions, wanted.sources, (), from_terminal))


def recorded(
    messages: Generator[LabResult | Notice, None, None],
    run: KeptRun,
    study: Study,
    store: Store,
    complain: Callable[[str], None],
    host: str | None = None,
) -> Generator[LabResult | Notice, None, None]:
    """Pass `messages` on, and store their rows as `run` however they end."""
    document = run.document
    try:
        with contextlib.closing(messages):
            for message in messages:
                if isinstance(message, LabResult):
                    document = document.with_row(message)
                yield message
    finally:
        if rows := with_speedups(document.rows, study.peers):
            name = {"run": "", "tune": "Tuning", "registers": "Register sweep"}[document.mode]
            kernels, machine = [row.variant for row in rows], [row.hardware for row in rows]
            try:
                store.keep_document(
                    Heading(run.uid, name, KIND, host, ""),
                    study.reference,
                    replace(document, rows=rows),
                    Contents([study.name] * len(rows), kernels, machine),
                )
            except UserError as error:
                complain(f"These results are not stored. {error}")


def load(store: Store, study: str, known: Mapping[str, LabDocument]) -> list[KeptRun]:
    """The latest runs of a study, the earliest first. `known` has documents by uid that need no reading."""
    runs = reversed(store.document_runs(KIND, study)[:_MOST_LOADED])
    return [KeptRun(known.get(run.uid) or store.document(run.id, LabDocument), run.uid, run) for run in runs]
