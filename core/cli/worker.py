"""`llamascope worker`: the child process behind the window's long jobs. It is not for people to run."""

from dataclasses import asdict

import typer

from ..backend import Setup
from ..child import receive_job, say
from ..errors import explain
from ..loading import warm
from ..measure.bench import Plan, Work, bench
from ..measure.quality import QualityPlan, measure_quality
from .services import Services


def _progress(message: str, fraction: float | None) -> None:
    say(progress=[message, fraction])


def worker(context: typer.Context) -> None:
    services: Services = context.obj
    ladder = services.ladder
    job, arguments = receive_job()
    try:
        if job == "compile":
            warm(ladder.rung(arguments["backend"]), _progress)
        elif job == "sweep":
            setups = [Setup(**fields) for fields in arguments["setups"]]
            plan = Plan(arguments["models"], setups, [Work(n_gen=128)], repetitions=3, budget_s=0.25)
            for record in bench(ladder, plan, _progress):
                say(result=asdict(record))
        else:
            for result in measure_quality(ladder, QualityPlan(**arguments), _progress):
                say(result=asdict(result))
    except Exception as error:
        say(error=explain(error))
