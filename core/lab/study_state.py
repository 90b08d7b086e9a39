"""One study as the user works on it: their drafts beside its variants, and the latest results of each."""

import itertools
from collections.abc import Hashable, Iterable
from dataclasses import replace

from . import storage
from .experiment import Mode
from .rows import LabResult, verdict_of, with_speedups
from .sources import Source
from .studies import Study


class StudyState:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.drafts = {source.name: source for source in storage.drafts(study.reference)}
        self.revision = 0  # changes with the results
        self._unsaved: set[str] = set()
        self._rows: dict[Mode, dict[Hashable, LabResult]] = {"run": {}, "tune": {}, "registers": {}}
        self._ran: dict[str, str] = {}  # the digest of each source as it was last run

    @property
    def sources(self) -> dict[str, Source]:
        return {source.name: source for source in self.study.every_variant} | self.drafts

    def add(self, source: Source) -> Source:
        """Add `source` as a new draft, with a number after its name if that is taken."""
        names = itertools.chain([source.name], (f"{source.name}-{n}" for n in itertools.count(2)))
        free = next(name for name in names if name not in self.sources)
        return self.put(replace(source, name=free, built_in=False))

    def put(self, draft: Source) -> Source:
        self.drafts[draft.name] = draft
        self._unsaved.add(draft.name)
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
        storage.delete_draft(self.study.reference, name)
        del self.drafts[name]
        self._unsaved.discard(name)
        for mode in self._rows:
            self._drop(mode, {name})

    def _drop(self, mode: Mode, names: set[str]) -> None:
        self._rows[mode] = {key: row for key, row in self._rows[mode].items() if row.variant not in names}
        self.revision += 1

    def begin(self, mode: Mode, sources: Iterable[Source], afresh: bool) -> None:
        """Make room for the results of `sources`; with `afresh`, drop all the others too."""
        digests = {source.name: source.digest for source in sources}
        self._drop(mode, {row.variant for row in self._rows[mode].values()} if afresh else set(digests))
        if mode == "run":
            self._ran |= digests

    def note(self, mode: Mode, row: LabResult) -> None:
        self._rows[mode][row.key] = row
        self.revision += 1

    def rows(self, mode: Mode = "run") -> list[LabResult]:
        rows = list(self._rows[mode].values())
        return with_speedups(rows, self.study.peers) if mode == "run" else rows

    def current_rows(self, source: Source) -> list[LabResult]:
        """The rows of `source`; none if it has been edited since it was run."""
        fresh = self._ran.get(source.name) == source.digest
        return [row for row in self._rows["run"].values() if fresh and row.variant == source.name]

    def verdict(self, source: Source) -> bool | None:
        return verdict_of(self.current_rows(source))
