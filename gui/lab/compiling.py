"""Keeps the PTX and SASS in step with the kernel in the editor, and makes drafts of them."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QObject, QTimer, Signal

from ...core.lab import experiment
from ...core.lab.listing import CodeListing, Control, Fault, Instruction, patched
from ...core.lab.sources import Source, encoded
from ..bridge import Bridge
from ..job import Job
from ..language import tr
from .editor_pane import EditorPane
from .study_bar import StudyBar
from .views import Views

_AFTER_TYPING_MS = 700


class ListingUpdater(QObject):
    listed = Signal()

    def __init__(self, bridge: Bridge, bar: StudyBar, editor_pane: EditorPane, views: Views) -> None:
        super().__init__(views)
        self._bridge, self._bar, self._editor_pane, self._views = bridge, bar, editor_pane, views
        self._inspecting = Job(bridge.threads)
        self._compiled: Source | None = None  # the source that the listing was compiled from
        self._timer = QTimer(self, singleShot=True)

        self._timer.timeout.connect(self._compile)
        bar.resized.connect(lambda: self._timer.start(0))
        editor_pane.changed.connect(
            lambda: self._timer.start(_AFTER_TYPING_MS * editor_pane.editor.hasFocus())
        )
        editor_pane.editor.moved.connect(self._link)
        views.line_picked.connect(lambda line: editor_pane.editor.link([line]))
        views.edit_ptx.clicked.connect(lambda: editor_pane.adopt(self._derived("ptx")))
        views.save_cubin.clicked.connect(lambda: editor_pane.save_as(self._derived("cubin")))
        views.sass.patch_asked.connect(self._patch)
        for box in (views.size_box, views.architecture):
            box.activated.connect(self._compile)

    def faults(self) -> tuple[Fault, ...]:
        """The compiler's errors and warnings, unless the source has changed since."""
        return tuple(self._views.listing.faults) if self._compiled == self._editor_pane.source else ()

    def _inspect(self, source: Source, found: Callable[[CodeListing], None]) -> None:
        wanted = self._bar.experiment([source], "run", self._views.size_box.currentIndex())
        architecture, host = self._views.architecture.currentData(), self._bar.host.host
        self._inspecting.call(
            lambda progress: experiment.inspect(wanted, architecture, progress, host), found
        )

    def _compile(self) -> None:
        source = self._editor_pane.source
        if self._bridge.measuring:
            self._timer.start(_AFTER_TYPING_MS)
        elif source is None or source.kind == "py":
            self._show(source, CodeListing(), tr("Python has no PTX or SASS. Choose a CUDA kernel."))
        elif self._bar.bench:
            if not self._compiled or self._compiled.name != source.name:
                self._show(None, CodeListing(), tr("Compiling…"))
            self._inspect(source, lambda found: self._show(source, found, tr("It did not compile.")))

    def _show(self, source: Source | None, listing: CodeListing, empty: str) -> None:
        if source in (None, self._editor_pane.source):
            self._compiled = source
            self._views.show_listing(listing, empty)
            self.listed.emit()

    def _link(self, line: int) -> None:
        self._editor_pane.editor.mark(linked=())
        if self._compiled == self._editor_pane.source:
            self._views.link(line)

    def _derived(self, kind: str) -> Source:
        assert self._compiled
        made = self._views.listing.as_source(self._compiled, kind)
        return replace(made, name=f"{made.name}-ptx") if kind == "ptx" else made

    def _patch(self, instruction: Instruction, control: Control) -> None:
        assert self._compiled
        state, before = self._bar.study_state, self._derived("cubin")
        in_place = self._compiled.kind == "cubin" and before.name in state.drafts
        code = patched(before.machine_code, self._views.listing.architecture, instruction, control)
        after = replace(before, cubin=encoded(code))

        def found(listing: CodeListing) -> None:
            if failure := listing.failure(tr("The patch was not made")):
                return self._bridge.complain(failure)
            if state is self._editor_pane.study_state:
                if in_place:
                    draft = state.put(replace(state.drafts[after.name], cubin=after.cubin))
                else:
                    draft = state.add(replace(after, name=f"{after.name}-patched"))
                self._editor_pane.choose(draft)
                self._editor_pane.save()
                self._show(draft, listing, "")

        self._inspect(after, found)
