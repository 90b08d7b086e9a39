"""What the latest tour measured, step by step, and the sentences that say so. It has no widgets."""

from dataclasses import dataclass, replace

from ...core.backend.registry import BackendRegistry
from ...core.backend.spec import BackendSpec
from ...core.bench.live_log import LiveLog
from ...core.engine import events
from ...core.profile.diagnosis import Diagnosis, diagnose
from ...core.results.records import Record
from ...core.system import figures
from ..language import tr

BASELINE = "cpu-naive"
_NOISE = 1.1  # Two seconds of tokens cannot tell apart speeds that are within this factor.


def times(factor: float) -> str:
    decimals = 2 if factor < 2 else 1 if factor < 10 else 0
    return f"{factor:,.{decimals}f}×"


@dataclass(frozen=True)
class Step:
    """A backend that was measured."""

    spec: BackendSpec
    record: Record
    diagnosis: Diagnosis | None
    before: "Step | None" = None  # to compare with: the backend that it builds on, or else the baseline

    @property
    def tok_s(self) -> float:
        return self.record.avg_ts or 0

    @property
    def precision(self) -> str:
        """Of the weights as the backend reads them."""
        return "f32" if self.spec.dequantises else self.record.precision

    @property
    def limit_tok_s(self) -> float | None:
        return self.tok_s / share if (share := self.record.share_of_limit) else None

    @property
    def factor(self) -> float | None:
        return self.tok_s / self.before.tok_s if self.before else None

    @property
    def gained(self) -> bool:
        return self.factor is not None and self.factor >= _NOISE

    @property
    def unshared(self) -> bool:
        """Whether its idea is threads and it had only one, so that no gain can be the idea's."""
        return self.spec.threaded and self.record.n_threads == 1

    def verdict(self) -> str:
        speed = figures.number(self.tok_s)
        if self.before is None or self.factor is None:
            return tr("{speed} tok/s", speed=speed)
        values = {"speed": speed, "factor": times(self.factor), "before": self.before.spec.id}
        if self.gained:
            return tr("{speed} tok/s, {factor} as fast as {before}", **values)
        if self.factor > 1 / _NOISE:
            return tr("{speed} tok/s, about the same as {before} ({factor})", **values)
        return tr("{speed} tok/s, slower than {before} ({factor})", **values)

    def setback(self) -> str:
        """Why the idea gained nothing here, if it did not."""
        if self.unshared:
            return tr("It had one thread, so no work was shared. Give it more, and tour again.")
        if self.factor is None or self.gained:
            return ""
        return f"{self.diagnosis.finding}." if self.diagnosis else self.spec.idea.caveat

    def reason(self) -> str:
        if setback := self.setback():
            return setback
        if self.before and self.before.precision != self.precision:
            return tr(
                "{why} It reads {precision} weights, not {before}.",
                why=self.spec.idea.why,
                precision=self.precision,
                before=self.before.precision,
            )
        return self.spec.idea.why


class TourLog:
    def __init__(self, registry: BackendRegistry) -> None:
        self.touring = self.complete = False
        self.visited: list[str] = []
        self.ahead: tuple[str, ...] = ()
        self.revision = 0  # rises with each change
        self._registry, self._log = registry, LiveLog()
        self._specs: dict[str, BackendSpec] = {}  # kept, since a lab kernel may be removed afterwards
        self._steps: list[Step] = []  # of the last tour that has ended

    def hear(self, event: object) -> None:
        match event:
            case events.StateChanged(touring=True) if not self.touring:
                self.touring, self.complete, self.visited, self.ahead = True, False, [], ()
                self._log.clear()
                self.revision += 1
            case events.StateChanged(touring=False) if self.touring:
                self._steps = self.steps()
                self.touring, self.complete = False, event.reason == "tour"
                self._log.clear()
                self.revision += 1
            case events.TourStepBegan():
                self._specs |= {spec.id: spec for spec in self._registry.every}
                self.visited.append(event.backend)
                self.ahead = event.ahead
                self.revision += 1
            case events.Tokens():
                if not self.touring:
                    return
                self.revision += 1
        self._log.hear(event)

    def spec(self, backend: str) -> BackendSpec | None:
        return self._specs.get(backend)

    def steps(self) -> list[Step]:
        """In the order in which they ran."""
        if not self.touring:
            return self._steps
        runs = {run.record.backend: run for run in self._log.runs()}
        alone = {
            backend: Step(self._specs[backend], run.result(), diagnose(run.recorder.evidence()))
            for backend in self.visited
            if (run := runs.get(backend)) and backend in self._specs
        }
        return [
            step
            if backend == BASELINE
            else replace(step, before=alone.get(step.spec.builds_on or BASELINE) or alone.get(BASELINE))
            for backend, step in alone.items()
        ]

    def conclusion(self) -> str:
        if not (steps := self.steps()):
            return ""
        fastest = max(steps, key=lambda step: step.tok_s)
        sentences = [
            "" if self.complete else tr("The tour was stopped early."),
            _overall_gain(steps, fastest),
            _room_left(fastest),
            _largest_step(steps),
        ]
        if busy := sum(bool(step.record.busy) for step in steps):
            warning = tr(
                "Other programs slowed {busy} of the {all} steps, so tour again without them.",
                busy=busy,
                all=len(steps),
            )
            sentences.append(warning)
        return " ".join(filter(None, sentences))


def _overall_gain(steps: list[Step], fastest: Step) -> str:
    naive = next((step for step in steps if step.spec.id == BASELINE), None)
    values = {"backend": fastest.spec.id, "speed": figures.number(fastest.tok_s)}
    if naive is None or naive is fastest:
        return tr("The fastest backend was {backend}, at {speed} tok/s.", **values)
    return tr(
        "From the naive loop to {backend}, the same model ran {factor} as fast: {naive} to {speed} tok/s.",
        factor=times(fastest.tok_s / naive.tok_s),
        naive=figures.number(naive.tok_s),
        **values,
    )


def _largest_step(steps: list[Step]) -> str:
    gains = [step for step in steps if step.gained and step.spec.builds_on and not step.unshared]
    if len(gains) < 2:
        return ""
    best = max(gains, key=lambda step: step.factor or 0)
    return tr(
        "The largest step was “{idea}”, at {factor}.",
        idea=best.spec.idea.title,
        factor=times(best.factor or 0),
    )


def _room_left(fastest: Step) -> str:
    if (share := fastest.record.share_of_limit) is None:
        return ""
    if fastest.diagnosis and fastest.diagnosis.cause == "memory":
        return tr(
            "That is {share} of its memory limit, so the next gain must come from fewer bytes or more "
            "bandwidth.",
            share=figures.percent(share),
        )
    return tr("That is {share} of its memory limit.", share=figures.percent(share))
