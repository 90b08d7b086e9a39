"""Keeps the PTX and SASS in step with the kernel in the editor, and makes drafts of them."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QObject, QTimer, Signal

from ...core.lab import experiment
from ...core.lab.listing import Control, Fault, Instruction, Listing, patched
from ...core.lab.sources import Source, encoded
from ..bridge import Bridge
from ..language import tr
from .editor_pane import Desk
from .latest_job import Errand
from .study_bar import StudyBar
from .views import Views

_AFTER_TYPING_MS = 700


class Compiler(QObject):
    listed = Signal()

    def __init__(self, bridge: Bridge, bar: StudyBar, desk: Desk, views: Views) -> None:
        super().__init__(views)
        self._bridge, self._bar, self._desk, self._views = bridge, bar, desk, views
        self._inspecting = Errand(bridge)
        self._compiled: Source | None = None  # what the listing is of
        self._timer = QTimer(self, singleShot=True)

        self._timer.timeout.connect(self._compile)
        bar.resized.connect(lambda: self._timer.start(0))
        desk.changed.connect(lambda: self._timer.start(_AFTER_TYPING_MS * desk.editor.hasFocus()))
        desk.editor.moved.connect(self._link)
        views.line_picked.connect(lambda line: desk.editor.link([line]))
        views.edit_ptx.clicked.connect(lambda: desk.adopt(self._derived("ptx")))
        views.save_cubin.clicked.connect(lambda: desk.save_as(self._derived("cubin")))
        views.sass.patch_asked.connect(self._patch)
        for box in (views.size_box, views.architecture):
            box.activated.connect(self._compile)

    def faults(self) -> tuple[Fault, ...]:
        """Of the source as it is now."""
        return tuple(self._views.listing.faults) if self._compiled == self._desk.source else ()

    def _inspect(self, source: Source, found: Callable[[Listing], None]) -> None:
        wanted = self._bar.experiment([source], "run", self._views.size_box.currentIndex())
        architecture, host = self._views.architecture.currentData(), self._bar.host.host
        self._inspecting.start(
            lambda progress: experiment.inspect(wanted, architecture, progress, host), found
        )

    def _compile(self) -> None:
        source = self._desk.source
        if self._bridge.measuring:
            self._timer.start(_AFTER_TYPING_MS)
        elif source is None or source.kind == "py":
            self._show(source, Listing(), tr("Python has no PTX or SASS. Choose a CUDA kernel."))
        elif self._bar.bench:
            if not self._compiled or self._compiled.name != source.name:
                self._show(None, Listing(), tr("Compiling…"))
            self._inspect(source, lambda found: self._show(source, found, tr("It did not compile.")))

    def _show(self, source: Source | None, listing: Listing, empty: str) -> None:
        if source in (None, self._desk.source):
            self._compiled = source
            self._views.show_listing(listing, empty)
            self.listed.emit()

    def _link(self, line: int) -> None:
        self._desk.editor.mark(linked=())
        if self._compiled == self._desk.source:
            self._views.link(line)

    def _derived(self, kind: str) -> Source:
        assert self._compiled
        made = self._views.listing.as_source(self._compiled, kind)
        return replace(made, name=f"{made.name}-ptx") if kind == "ptx" else made

    def _patch(self, instruction: Instruction, control: Control) -> None:
        book, before, architecture = self._bar.book, self._derived("cubin"), self._views.listing.architecture
        again = self._compiled is not None and self._compiled.kind == "cubin" and before.name in book.drafts
        after = replace(
            before, cubin=encoded(patched(before.machine_code, architecture, instruction, control))
        )

        def found(listing: Listing) -> None:
            if failure := listing.failure(tr("The patch was not made")):
                return self._bridge.complain(failure)
            if book is self._desk.book:
                kept = replace(book.drafts[after.name], cubin=after.cubin) if again else after
                draft = book.put(kept) if again else book.add(replace(after, name=f"{after.name}-patched"))
                self._desk.choose(draft)
                self._desk.save()
                self._show(draft, listing, "")

        self._inspect(after, found)
