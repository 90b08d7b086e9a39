"""Runs a job's cells in a child process, so that a crash or a hang costs only the cell that caused it.

The child announces each risky `Step`, and reports each cell's `Outcome`. If it dies, the cells of its last
step are marked as failed, and a new child does the rest.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ..system.decoding import decode
from ..system.progress import Progress
from .child import SILENCE_S, Child, ChildDied, ChildQuit

R = TypeVar("R")  # a cell's result


@dataclass(frozen=True)
class Step(Generic[R]):
    at_stake: dict[int, R]  # by cell: the result to mark as failed if the child dies now
    limit_s: float  # a longer silence is a hang


@dataclass(frozen=True)
class Outcome(Generic[R]):
    cell: int
    result: R
    spoiled: bool = False  # its failure has left the child unusable, as an illegal address on a GPU does
    fatal: bool = False  # cells like it would fail too


@dataclass(frozen=True)
class Notice:
    """Something that the user should know, which is not a result."""

    words: str


Message = Step[R] | Outcome[R] | Notice


def supervise(
    job: str,
    arguments: Callable[[list[Outcome[R]]], Any],
    kind: type[R],
    failed: Callable[[R, ChildDied], R],
    progress: Progress,
    host: str | None,
) -> Generator[Message[R], None, None]:
    """Yield the children's messages, and an outcome made by `failed` for each cell that killed one.

    `arguments` makes a child's arguments from the outcomes so far. The death of a child that finished no
    cell and had none at stake is raised, since the next would die in the same way.
    """
    outcomes: dict[int, Outcome[R]] = {}
    while True:
        child = Child(job, arguments(list(outcomes.values())), SILENCE_S, host)
        at_stake: Mapping[int, R] = {}
        before = len(outcomes)
        try:
            for parsed in child.results(progress):
                message = decode(Message[kind], parsed)  # pyright: ignore
                yield message
                if isinstance(message, Step):
                    at_stake, child.limit_s = message.at_stake, message.limit_s
                elif isinstance(message, Outcome):
                    outcomes[message.cell] = message
                    if message.spoiled:
                        break
            else:
                if at_stake.keys() <= outcomes.keys():
                    return
                raise ChildQuit
        except ChildDied as error:
            for cell in sorted(at_stake.keys() - outcomes.keys()):
                outcomes[cell] = Outcome(cell, failed(at_stake[cell], error), spoiled=True, fatal=True)
                yield outcomes[cell]
            if len(outcomes) == before:
                raise
        finally:
            child.kill()
