"""One study as the user works on it: their drafts beside its variants, and every run of each."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from . import storage
from .experiment import Mode
from .history import Conditions, KeptRun
from .rows import LabResult, verdict_of, with_speedups
from .sources import Source
from .studies import Study

_MOST_EARLIER = 3  # versions of one kernel that are shown beside its latest


class Version(NamedTuple):
    """A kernel as it was in one run."""

    source: Source
    rows: Sequence[LabResult] = ()
    run: KeptRun | None = None  # None if it has not been run

    @property
    def conditions(self) -> Conditions | None:
        return self.run and self.run.document.conditions

    @property
    def title(self) -> str:
        if not self.run:
            return self.source.name
        return f"{self.source.name} ({f'run {self.run.stored.id}' if self.run.stored else 'not stored'})"


def _distinct(versions: Iterable[Version]) -> list[Version]:
    found: dict[str, Version] = {}
    for version in versions:
        found.setdefault(version.source.digest, version)
    return list(found.values())


class StudyState:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.drafts = {source.name: source for source in storage.drafts(study.reference)}
        self.runs: list[KeptRun] = []  # the earliest first
        self.chosen = ""  # the name of the kernel in the editor
        self.revision = 0  # changes with the results
        self._unsaved: set[str] = set()
        self._history: dict[str, list[Version]] = {}  # each kernel's runs, the latest first
        self.conditions: Conditions | None = (
            None  # of the latest run. Only results that share them are shown.
        )

    @property
    def sources(self) -> dict[str, Source]:
        return {source.name: source for source in self.study.every_variant} | self.drafts

    def add(self, source: Source) -> Source:
        """Add `source` as a new draft, with a number after its name if that is taken."""
        names = itertools.chain([source.name], (f"{source.name}-{n}" for n in itertools.count(2)))
        free = next(name for name in names if name not in self.sources)
        return self.put(replace(source, name=free, built_in=False))

    def put(self, draft: Source) -> Source:
        is_new, self.drafts[draft.name] = draft.name not in self.drafts, draft
        self._unsaved.add(draft.name)
        if is_new:  # It may have the name of one that was run and deleted.
            self._index()
        return draft

    def edit(self, source: Source, text: str) -> Source:
        """A study's own variant is never changed: the first edit makes a draft of it."""
        if source.name in self.drafts:
            return self.put(replace(source, text=text))
        return self.add(replace(source, name=f"my-{source.name}", text=text))

    def save(self) -> None:
        """What could not be written is tried again the next time."""
        for name in sorted(self._unsaved):
            storage.save_draft(self.study.reference, self.drafts[name])
            self._unsaved.remove(name)

    def delete(self, name: str) -> None:
        """Its runs stay in the store, but are no longer shown."""
        storage.delete_draft(self.study.reference, name)
        del self.drafts[name]
        self._unsaved.discard(name)
        self._index()

    def go_back(self, now: Source, earlier: Source) -> tuple[Source, Source | None]:
        """Make the draft `now` what `earlier` was. Gives it, and a copy of `now` if no run keeps that."""
        spare = None if self.current_rows(now) else self.add(replace(now, name=f"{now.name}-untried"))
        return self.put(replace(earlier, name=now.name, built_in=False)), spare

    def begin(self, run: KeptRun) -> None:
        self.runs.append(run)
        self._index()

    def note(self, uid: str, row: LabResult) -> None:
        """Add `row` to the run that has begun under `uid`."""
        self.runs = [
            replace(run, document=run.document.with_row(row)) if run.uid == uid else run for run in self.runs
        ]
        self._index()

    def take_stored(self, stored: Sequence[KeptRun]) -> None:
        """Have the store's runs in place of those that came from it before. Any that it never had stay."""
        uids = {run.uid for run in stored}
        self.runs = [*stored, *(run for run in self.runs if not run.stored and run.uid not in uids)]
        self._index()

    def _index(self) -> None:
        self.revision += 1
        self._history, self.conditions, names = {}, None, self.sources.keys()
        for run in (run for run in reversed(self.runs) if run.document.mode == "run"):
            for source in run.document.sources:
                rows = [row for row in run.document.rows if row.variant == source.name]
                if rows and (source.name in names or run.document.from_terminal):
                    self._history.setdefault(source.name, []).append(Version(source, rows, run))
                    self.conditions = self.conditions or run.document.conditions

    def versions(self, name: str) -> list[Version]:
        """Each different source that was run under `name`, in its latest run. The latest comes first."""
        return _distinct(self._history.get(name, ()))

    def _comparable(self, name: str) -> list[Version]:
        """Its versions under the conditions that are shown. If the draft is one of them, that comes first."""
        found = _distinct(one for one in self._history.get(name, ()) if one.conditions == self.conditions)
        digest = name in self.drafts and self.drafts[name].digest
        return sorted(found, key=lambda one: one.source.digest != digest)

    def origin(self, draft: Source) -> Source | None:
        """The study's own variant that a draft was made from, going by its name."""
        own = {source.name: source for source in self.study.every_variant}
        name = re.sub(r"(-ptx|-patched|-untried|-\d+)+$", "", draft.name.removeprefix("my-"))
        return own.get(name) if draft.name in self.drafts else None

    def earlier(self, source: Source) -> list[Version]:
        """What `source` can be compared with: its other versions, the latest first, and then its origin."""
        found = self.versions(source.name)
        if origin := self.origin(source):
            found.append(self.version_of(origin))
        return [version for version in found if version.source.digest != source.digest]

    def version_of(self, source: Source) -> Version:
        """With no rows if it has not been run as it is now."""
        alike = (one for one in self._history.get(source.name, ()) if one.source.digest == source.digest)
        return next(alike, Version(source))._replace(source=source)

    def earlier_curves(self) -> list[Version]:
        """The chosen kernel's other versions that were timed under the same conditions."""
        before = self._comparable(self.chosen)[1:]
        return [one for one in before if any(row.us for row in one.rows)][:_MOST_EARLIER]

    def shown_run(self) -> str | None:
        """The uid of the run whose rows are shown for the chosen kernel. An edit can change it."""
        return next((one.run.uid for one in self._comparable(self.chosen) if one.run), None)

    def rows(self, mode: Mode = "run") -> list[LabResult]:
        """Each kernel's latest rows, with the chosen one's earlier curves under their own titles.

        For a search or a register sweep, the rows of the latest, at its last size.
        """
        if mode != "run":
            latest = next((run.document.rows for run in reversed(self.runs) if run.document.mode == mode), [])
            return [row for row in latest if row.size == latest[-1].size]
        rows = list[LabResult]()
        for name in dict.fromkeys([*self.sources, *self._history]):
            for version in self._comparable(name)[:1]:
                rows += version.rows
            for version in self.earlier_curves() if name == self.chosen else ():
                rows += (replace(row, variant=version.title) for row in version.rows)
        return with_speedups(rows, self.study.peers)

    def current_rows(self, source: Source) -> Sequence[LabResult]:
        """The rows of `source` as it is now; none if it has not been run like that."""
        return self.version_of(source).rows

    def verdict(self, source: Source) -> bool | None:
        return verdict_of(self.current_rows(source))
