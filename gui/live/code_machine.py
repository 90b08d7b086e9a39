"""The Code view's machine code. A child process compiles it, and a job's thread lays it out."""

from collections.abc import Generator
from dataclasses import dataclass, field
from functools import partial

from PySide6.QtCore import Signal

from ...core.backend.code import MachineCode
from ...core.backend.instructions import classify, inner_loops, is_label
from ...core.lab.backend_code import CodeRequest, machine_code
from ...core.system.progress import Progress
from ..bridge import Bridge
from ..job import Job
from ..language import tr
from ..widgets.highlighting import Span
from ..widgets.listing import Line, Listing, Note, assembly_lines

_KEPT = 8  # listings
_MANY_PRODUCTS = 8  # more than the loop that finishes an unrolled one has


@dataclass
class _Layout:
    code: MachineCode
    lines: list[Line] = field(default_factory=list)
    counts: dict[int, tuple[int, int, int]] = field(default_factory=dict)  # instructions, vector, loads
    starts: dict[str, int] = field(default_factory=dict)  # the line at which to open each function


def _opening_line(lines: list[str], language: str) -> int | None:
    """Where the work is: the last inner loop of many products, or else in SASS the first wide load.

    A matmul's earlier loops serve several tokens of a prompt, and its last one decodes.
    """
    traits = [classify(line, language) for line in lines]
    for loop in reversed(inner_loops(lines, language)):
        if sum(traits[at].multiply for at in loop) >= _MANY_PRODUCTS:
            return loop.start
    return next((at for at, one in enumerate(traits) if language == "sass" and one.load and one.vector), None)


def _lay_out(code: MachineCode) -> _Layout:
    layout = _Layout(code)
    for name, lines in code.functions.items():
        heading, opening = len(layout.lines), _opening_line(lines, code.language)
        traits = [classify(line, code.language) for line in lines if not is_label(line)]
        layout.counts[heading] = len(traits), sum(t.vector for t in traits), sum(t.load for t in traits)
        layout.starts[name] = heading if opening is None else heading + 1 + opening
        layout.lines += [Line([Span(name)], "heading"), *assembly_lines(lines, code.language), Line()]
    return layout


def _count_note(count: int, vector: int, loads: int) -> Note:
    return Note(
        tr(
            "{count:,} instructions: {vector:,} vector, {loads:,} loads",
            count=count,
            vector=vector,
            loads=loads,
        )
    )


def _work(request: CodeRequest, progress: Progress) -> Generator[_Layout, None, None]:
    for code in machine_code(request, progress):
        yield _lay_out(code)


class MachineListing(Listing):
    changed = Signal()

    def __init__(self, bridge: Bridge) -> None:
        super().__init__()
        self.code: MachineCode | None = None
        self._job = Job(bridge.threads, self._ended)
        self._request: CodeRequest | None = None
        self._stage = ""
        self._kept: dict[CodeRequest, _Layout] = {}

    def explain(self, words: str) -> None:
        """Show `words` in place of any code."""
        self._job.cancel()
        self._request = self.code = None
        self.show_lines([], words)
        self.changed.emit()

    @property
    def compiling(self) -> bool:
        return self._request is not None and self.code is None

    def list_code(self, request: CodeRequest, stage: str) -> None:
        """If a function is named after `stage`, it is brought into view."""
        if (request, stage) == (self._request, self._stage):
            return
        self._stage = stage
        if request in self._kept:
            self._job.cancel()
            self._show(request, self._kept[request])
        elif request != self._request:
            self.explain(tr("Compiling… The first time can take half a minute."))
            self._request = request
            self._job.stream(partial(_work, request), partial(self._show, request))

    def _show(self, request: CodeRequest, layout: _Layout) -> None:
        self._kept = dict([*self._kept.items(), (request, layout)][-_KEPT:])
        self._request, self.code = request, layout.code
        self.show_lines(layout.lines)
        self.set_notes({line: [_count_note(*counts)] for line, counts in layout.counts.items()})
        named = (line for name, line in layout.starts.items() if name.startswith(f"{self._stage}_"))
        self.scroll_to(next(named, min(layout.starts.values(), default=0)))
        self.changed.emit()

    def _ended(self, problem: str | None) -> None:
        if problem and self._request:
            self.explain(problem)
