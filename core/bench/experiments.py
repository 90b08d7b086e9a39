"""The classic questions, each as a sweep that suits the machine."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..model.model import DEFAULT_CONTEXT
from .jobs import SIZES
from .survey import Survey
from .sweep import BUDGET_S, Sweep

_LENGTH = 128
_CLASSIC = ("cpu-naive", "threads-condvar", "threads", "cuda-naive", "cuda", "cuda-persistent")


def thread_counts(cores: int) -> list[int]:
    """The powers of two below `cores`, and `cores`."""
    return [*(1 << power for power in range((cores - 1).bit_length())), cores]


def _size(base: Sweep, machine: Survey, context: int) -> Sweep:
    usable = [backend for backend in _CLASSIC if not machine.unavailable_reasons[backend]]
    return replace(base, backends=usable, precisions=["f32"], repetitions=4)


def _threads(base: Sweep, machine: Survey, context: int) -> Sweep:
    return replace(
        base, backends=["threads-condvar", "threads"], threads=thread_counts(max(2, machine.cores))
    )


def _classic(base: Sweep, machine: Survey, context: int) -> Sweep:
    return replace(_size(base, machine, context), threads=thread_counts(max(2, machine.cores)))


def _precision(base: Sweep, machine: Survey, context: int) -> Sweep:
    return replace(base, precisions=["f32", "f16", "q8_0", "q4_0"], prompts=[min(512, context)])


def _depth(base: Sweep, machine: Survey, context: int) -> Sweep:
    deepest = max(0, min(DEFAULT_CONTEXT, context - _LENGTH))
    return replace(base, depths=sorted({deepest * eighths // 8 for eighths in (0, 1, 2, 4, 8)}))


class Experiment(NamedTuple):
    title: str
    question: str
    shape: Callable[[Sweep, Survey, int], Sweep]
    models: Sequence[str] = ()  # its default models, if it needs more than one

    def sweep(self, models: Sequence[str], machine: Survey, context: int | None) -> Sweep:
        """`context` is the shortest among `models`, if any has a limit that is known."""
        base = Sweep(models=models, prompts=[], lengths=[_LENGTH], budget_s=BUDGET_S, sample_text=True)
        return self.shape(base, machine, context or 2 * DEFAULT_CONTEXT)


EXPERIMENTS = {
    "size": Experiment(
        "Model size", "How does speed fall as the model grows, naive and tuned?", _size, SIZES
    ),
    "threads": Experiment("Threads", "What does each further thread buy?", _threads),
    "precision": Experiment("Precision", "What does a lower precision buy?", _precision),
    "depth": Experiment("Depth", "How much does a long context slow generation?", _depth),
    "classic": Experiment(
        "Size and threads",
        "How do a naive loop, threads and any GPU compare, at three sizes?",
        _classic,
        SIZES,
    ),
}
QUESTIONS = {one.title: one.question for one in EXPERIMENTS.values()}
