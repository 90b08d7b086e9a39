"""`llamascope worker`: the child process behind long jobs, here or over ssh. It is not for people to run."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any

import typer

from ..backend import Setup
from ..child import receive_job, say
from ..errors import explain
from ..ladder import Ladder
from ..loading import warm
from ..measure.bench import Plan, Work, bench
from ..measure.quality import QualityPlan, measure_quality
from ..progress import Progress
from .services import Services


def _compile(ladder: Ladder, arguments: dict[str, Any], progress: Progress) -> Iterable[Any]:
    warm(ladder.rung(arguments["backend"]), progress)
    return ()


def _sweep(ladder: Ladder, arguments: dict[str, Any], progress: Progress) -> Iterator[Any]:
    setups = [Setup(**fields) for fields in arguments["setups"]]
    plan = Plan(arguments["models"], setups, [Work(n_gen=128)], repetitions=3, budget_s=0.25)
    return map(asdict, bench(ladder, plan, progress))


def _quality(ladder: Ladder, arguments: dict[str, Any], progress: Progress) -> Iterator[Any]:
    return map(asdict, measure_quality(ladder, QualityPlan(**arguments), progress))


# A job takes JSON and yields JSON.
_JOBS: dict[str, Callable[[Ladder, dict[str, Any], Progress], Iterable[Any]]] = {
    "compile": _compile,
    "sweep": _sweep,
    "quality": _quality,
}


def worker(context: typer.Context) -> None:
    services: Services = context.obj
    job, arguments = receive_job()
    try:
        for result in _JOBS[job](services.ladder, arguments, lambda *doing: say(progress=doing)):
            say(result=result)
    except Exception as error:
        say(error=explain(error))
