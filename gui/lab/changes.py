"""The Changes view: how the kernel in the editor differs from an earlier version of it, and the way back."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ...core.backend.instructions import classify
from ...core.lab import tables
from ...core.lab.changes import Change, changes, instruction_count, machine_changes, machine_lines
from ...core.lab.listing import CodeListing
from ...core.lab.rows import mean_speedup, verdict_of
from ...core.lab.study_state import Version
from ..language import tr
from ..widgets.basics import button, choice, column, holding, label, row, tab_bar
from ..widgets.highlighting import VECTOR, Ink, Span
from ..widgets.listing import Line, Listing, assembly_lines

_LINES_ABOVE = 8
_INKS: dict[str, Ink] = {"+": VECTOR, "-": ("#c2371f", "#ff8a70")}


def _title(version: Version, now: Version | None) -> str:
    if now and version.source.name != now.source.name:
        return tr("the original, {kernel}", kernel=version.source.name)
    if not (version.run and version.run.stored):
        return version.title
    when = datetime.fromisoformat(version.run.stored.started_at).astimezone()
    words = tr("run {id}, {time}", id=version.run.stored.id, time=f"{when:%Y-%m-%d %H:%M}")
    return tr("{run}, failed", run=words) if verdict_of(version.rows) is False else words


def _marked(found: Sequence[Change], before: Sequence[Line], after: Sequence[Line]) -> list[Line]:
    """The lines of a diff, with each change in one colour."""
    lines = []
    for mark, index in found:
        if mark == "…":
            lines.append(Line([Span("…")], "caption"))
            continue
        line, ink = (before if mark == "-" else after)[index], _INKS.get(mark)
        marks = [Span(mark, ink), *line.marks]
        lines.append(replace(line, spans=[Span(line.text, ink)], marks=marks, bar=ink))
    return lines


def _focus(found: Sequence[Change], code: Sequence[str], language: str) -> int:
    """Where a diff of machine code opens: above the first new multiplication, of vectors if there is one."""
    added = {at: code[line] for at, (mark, line) in enumerate(found) if mark == "+"}
    traits = {at: classify(text, language) for at, text in added.items() if not text.startswith("imul")}
    products = [at for at, one in traits.items() if one.multiply]
    return max(0, min(products, key=lambda at: not traits[at].vector, default=0) - _LINES_ABOVE)


def _speed(now: Version, earlier: Version) -> str:
    if not now.rows:
        return tr("Run it, to see what the change does to its speed.")
    if verdict_of(now.rows) is False:
        return tr("It fails its check now.")
    if verdict_of(earlier.rows) is False:
        return tr("That version failed its check.")
    if now.conditions != earlier.conditions or not (ratio := mean_speedup(now.rows, earlier.rows)):
        return tr("That version was not timed at the same sizes.")
    return tr(
        "It is now {times} as fast as that version, averaged over the sizes.", times=tables.times(ratio)
    )


class ChangesView(QWidget):
    asked = Signal()  # the user wants another version, or the other kind of code

    def __init__(self) -> None:
        super().__init__()
        self._earlier: list[Version] = []
        self._picked: tuple[str, str] | None = None  # a kernel's name, and the digest of the user's choice
        self._now: Version | None = None
        self.versions = choice(
            {}, tip=tr("An earlier run of this kernel, or the variant that it was made from")
        )
        self.versions.setFixedWidth(250)
        self.go_back = button(
            tr("Go back to it"), tip=tr("Put that version in the editor. This one is kept.")
        )
        self.kind = tab_bar((tr("Source"), tr("Machine code")), "small")
        self.finding, self.listing = label("", "small", wrap=True), Listing()
        head = row(label(tr("Since"), "muted"), self.versions, self.go_back, None, spacing=6)
        self._controls = holding(column(head, row(self.kind, None), spacing=2))
        self.setLayout(layout := column(self._controls, self.listing, self.finding, spacing=4))
        layout.setStretch(1, 1)
        self.versions.activated.connect(self._pick)
        self.kind.currentChanged.connect(self.asked)

    @property
    def earlier(self) -> Version | None:
        """The version that is compared with."""
        return self._earlier[self.versions.currentIndex()] if self._earlier else None

    @property
    def wants_machine_code(self) -> bool:
        return self.kind.currentIndex() == 1

    def _pick(self) -> None:
        if self._now and self.earlier:
            self._picked = self._now.source.name, self.earlier.source.digest
        self.asked.emit()

    def offer(self, now: Version | None, earlier: Sequence[Version]) -> None:
        """The latest is compared with, unless the user has picked another for this kernel."""
        titles = [_title(version, now) for version in earlier]
        if titles != list(map(self.versions.itemText, range(self.versions.count()))):
            self.versions.clear()
            self.versions.addItems(titles)
        self._now, self._earlier = now, list(earlier)
        keys = [(now and now.source.name, version.source.digest) for version in earlier]
        self.versions.setCurrentIndex(next((at for at, key in enumerate(keys) if key == self._picked), 0))
        self._controls.setVisible(bool(earlier))
        self.finding.setVisible(bool(earlier))

    def show_changes(self, before: CodeListing | None, after: CodeListing | None) -> None:
        """The listings are of `earlier` and of the kernel in the editor, or None until they are compiled."""
        now, earlier, counted = self._now, self.earlier, ""
        if not (now and earlier):
            nothing = tr("Edit this kernel and run it. Each run is kept, and what it changed is shown here.")
            return self._show([], nothing)
        if not self.wants_machine_code:
            old, new = (version.source.text.split("\n") for version in (earlier, now))
            lines = ([Line([Span(text.expandtabs(4))]) for text in some] for some in (old, new))
            self._show(_marked(changes(old, new), *lines), tr("The source is the same."))
        elif not (before and after):
            self._show([], tr("Compiling…"))
        else:
            counted = self._show_machine_code(before, after, now.source.kind == "cubin")
        self.finding.setText(f"{_speed(now, earlier)} {counted}".strip())

    def _show_machine_code(self, before: CodeListing, after: CodeListing, with_controls: bool) -> str:
        """Gives a sentence on their lengths."""
        old, new = (machine_lines(listing, with_controls) for listing in (before, after))
        if not (old and new):
            lacking = before if new else after
            failed = tr("That version did not compile.") if new else tr("It did not compile.")
            self._show([], lacking.no_assembly or lacking.no_sass or failed)
            return ""
        found = changes(old, new) if with_controls else machine_changes(old, new)
        lines = _marked(found, assembly_lines(old, before.language), assembly_lines(new, after.language))
        self._show(
            lines,
            tr("The instructions are the same, apart from the numbering of registers."),
            _focus(found, new, after.language),
        )
        counts = {"before": instruction_count(old), "after": instruction_count(new)}
        return tr("It had {before:,} instructions, and has {after:,}.", **counts)

    def _show(self, lines: list[Line], empty: str, top: int = 0) -> None:
        if (lines, empty) != (self.listing.lines, self.listing.empty):
            self.listing.show_lines(lines, empty)
            self.listing.scroll_to(top)
