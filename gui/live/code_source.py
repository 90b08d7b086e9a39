"""Lays out a backend's source as lines, with the places for its stages' shares. A job's thread may do it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...core.backend.code import BackendCode, CodePart, Symbol
from ...core.backend.symbols import MissingSymbol, excerpt
from ...core.model.config import Config
from ...core.model.op_types import Gemv
from ...core.model.ops import ops
from ...core.model.stages import MATMULS, main_stage, stage_us
from ..widgets.highlighting import COMMENT, VECTOR, Span, source_spans
from ..widgets.listing import Line

_LAP = re.compile(r'\blap\("(\w+)"\)')
_OF_SOME_MODELS = {*MATMULS, "attention", "delta_net", "conv", "swiglu", "geglu"}
_NEW, _OLD = [Span("+", VECTOR)], [Span(" ")]


@dataclass
class SourceLayout:
    parts: Sequence[CodePart] = ()
    lines: list[Line] = field(default_factory=list)
    headings: list[int] = field(default_factory=list)  # each part's line
    laps: dict[int, str] = field(default_factory=dict)  # the lines that end a stage of the reference pass

    def part_at(self, line: int) -> int:
        return max(0, sum(heading <= line for heading in self.headings) - 1)

    def lines_of(self, stage: str) -> range | None:
        """The stage's own part, or one that it shares, or else the lines that lead up to its first lap."""
        extents = zip(self.parts, self.headings, [*self.headings[1:], len(self.lines)], strict=False)
        for part, start, end in sorted(extents, key=lambda extent: len(extent[0].stages) > 1):
            if stage in part.stages:
                return range(start, end)
        last = next((line for line, name in self.laps.items() if name == stage), None)
        if last is None:
            return None
        first = last
        while first - 1 not in self.laps and self.lines[first - 1].role == "code":
            first -= 1
        return range(first, last + 1)

    def add(self, symbol: Symbol, is_new: bool) -> None:
        try:
            found = excerpt(symbol)
        except MissingSymbol as error:
            return self.lines.append(Line([Span(str(error), COMMENT)]))
        captions = (line.text for line in reversed(self.lines[self.headings[-1] :]) if line.role == "caption")
        if next(captions, None) != found.path:
            self.lines.append(Line([Span(found.path)], "caption"))
        for spans in source_spans(found.text.expandtabs(4), found.kind):
            line = Line(spans, marks=_NEW if is_new else _OLD, bar=VECTOR if is_new else None)
            if lap := _LAP.search(line.text):
                self.laps[len(self.lines)] = lap[1]
            self.lines.append(line)


def for_model(code: BackendCode, config: Config) -> BackendCode:
    """Without the stages that the model lacks, or the parts that have no others."""
    present = {op.stage for op in ops(config)}
    present |= {op.glu.name for op in ops(config) if isinstance(op, Gemv) and op.glu}
    absent = _OF_SOME_MODELS - present
    parts = [
        replace(part, stages=[stage for stage in part.stages if stage not in absent])
        for part in code.parts
        if not (part.stages and absent.issuperset(part.stages))
    ]
    return replace(code, parts=parts)


def lay_out(code: BackendCode, before: BackendCode | None) -> SourceLayout:
    """What `before` does not run is marked as new. A part of several stages has a line for their shares."""
    layout, old = SourceLayout(code.parts), (before or code).symbols()
    for part in code.parts:
        layout.headings.append(len(layout.lines))
        layout.lines += [Line([Span(part.title)], "heading")] + [Line()] * (len(part.stages) > 1)
        for symbol in part.symbols:
            layout.add(symbol, symbol not in old)
            layout.lines.append(Line())
    return layout


class Shares:
    """Each stage's share of a token. A stage that is fused into another's kernel has none of its own."""

    def __init__(self, kernel_us: Mapping[str, float]) -> None:
        total = sum(kernel_us.values())
        self.of = {stage: us / total for stage, us in stage_us(kernel_us).items()} if total else {}
        self._kernels = list(kernel_us)

    def total(self, stages: Sequence[str]) -> float | None:
        own = [self.of[stage] for stage in stages if stage in self.of]
        return sum(own) if own else None

    def hosts(self, stages: Sequence[str]) -> list[str]:
        """The stages whose kernels also do one of `stages`."""
        fused = (kernel for kernel in self._kernels if set(stages) & set(kernel.split("+")))
        return list(dict.fromkeys(map(main_stage, fused)))
