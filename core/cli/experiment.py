"""`llamascope experiment`"""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..bench import isolation
from ..bench.experiments import EXPERIMENTS, QUESTIONS
from ..bench.survey import survey
from ..bench.sweep import RunWriter
from ..hub.catalogue import DEFAULT_MODEL
from ..hub.library import describe
from ..results.exports import Result, to_text
from ..results.report import require_room, write_report
from ..results.store import Store
from ..system.errors import UserError
from . import options
from .services import Services


def _shortest_context(models: Sequence[str]) -> int | None:
    contexts = []
    for model in models:
        with contextlib.suppress(UserError):  # It may be a file on the host. If not, the sweep reports it.
            contexts.append(describe(model).max_context)
    return min(filter(None, contexts), default=None)


def experiment(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(EXPERIMENTS)}.")],
    models: Annotated[list[str] | None, typer.Argument(help=options.MODEL_HELP)] = None,
    report: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Also write a report here.")] = None,
    host: options.Host = None,
) -> None:
    """Run the sweep that answers a classic question: model size, threads, precision or depth."""
    services: Services = context.obj
    if name not in EXPERIMENTS:
        raise UserError(f"There is no experiment '{name}'. Choose one of {', '.join(EXPERIMENTS)}.")
    preset, registry = EXPERIMENTS[name], services.registry
    chosen = models or preset.models or [DEFAULT_MODEL]
    if report:
        require_room(report)
    records = []
    try:
        with options.terminal_progress() as progress:
            machine = survey(registry, progress, host)
            sweep = preset.sweep(chosen, machine, _shortest_context(chosen))
            writer = RunWriter(Store(), options.warn, preset.title, host, sweep.command(host))
            for record in writer.keep(isolation.sweep(sweep.plan(registry, machine), progress, host)):
                records.append(record)
        if all(record.error for record in records):
            raise UserError(records[0].error)
        if report:
            results = [Result(record, writer.run) for record in records]
            pictures = services.gui().report_pictures(results)
            options.warn(f"Wrote {write_report(report, results, pictures, QUESTIONS)}")
    finally:  # Printing comes last, because standard output may have gone.
        if records:
            print(to_text([Result(record) for record in records], "md"), end="")
