"""`llamascope runs`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..bench.experiments import QUESTIONS
from ..results import difference, exports
from ..results.imports import import_file
from ..results.report import PICTURE_FORMATS, require_room, write_report
from ..results.store import RUN_COLUMNS, Run, Store
from ..results.tables import to_markdown
from ..system import paths
from ..system.errors import UserError
from ..system.figures import printable
from . import options, run_tables
from .services import Services

runs = typer.Typer(help="List, compare, import and export the stored runs.", no_args_is_help=True)

Ids = Annotated[list[int] | None, typer.Argument(metavar="[ID]...", help="By default, every run.")]


def _fields(run: Run) -> dict[str, Any]:
    return run._asdict() | {
        name: getattr(run, name).splitlines() for name in ("models", "backends", "machine")
    }


def _results(ids: list[int] | None) -> list[exports.Result]:
    if results := exports.stored(Store(), ids):
        return results
    raise UserError("There are no stored results. Run `llamascope bench`, or import some.")


def _table(ids: list[int] | None, form: str) -> str:
    """Runs of the lab and of `quality` have columns of their own."""
    return run_tables.to_text(Store(), ids, form) or exports.to_text(_results(ids), form)


@runs.command("list")
def list_runs(
    words: Annotated[list[str] | None, typer.Argument(help="Only runs that have all of these.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the runs, the latest first."""
    found = [run for run in Store().runs(every_kind=True) if run.matches(words or [])]
    if as_json:
        return options.print_json(list(map(_fields, found)))
    print(to_markdown(RUN_COLUMNS, map(Run.cells, found), right=("id", "results")), end="")


@runs.command()
def show(run: Annotated[int, typer.Argument(metavar="ID")], as_json: options.Json = False) -> None:
    """Print a run's results."""
    print(_table([run], "json" if as_json else "md"), end="")


@runs.command("import")
def import_runs(files: Annotated[list[Path], typer.Argument(metavar="FILE...")]) -> None:
    """Add llama-bench's table, CSV, JSON or JSONL, or an export of ours. What is there is skipped."""
    store, outcomes, refusals = Store(), [], []
    for path in files:
        try:
            outcomes.append(import_file(store, path))
        except UserError as error:
            refusals.append(str(error))
    for outcome in outcomes:  # Printing comes last, because standard output may have gone.
        print(printable(str(outcome)))
    if refusals:
        raise UserError("\n".join(dict.fromkeys(refusals)))


@runs.command()
def export(context: typer.Context, file: Path, ids: Ids = None) -> None:
    """Write results as .csv, .json, .jsonl or .md, or their charts as .png, .svg or .pdf."""
    services: Services = context.obj
    form = file.suffix.lower().removeprefix(".")
    if form in exports.FORMATS:
        paths.write_text(file, _table(ids, form))
    elif form in PICTURE_FORMATS:
        results = _results(ids)
        services.gui().save_overview(results, file)
    else:
        raise UserError(f"{file} must end in .csv, .json, .jsonl, .md, .png, .svg or .pdf.")


@runs.command()
def report(
    context: typer.Context, folder: Path, ids: Annotated[list[int], typer.Argument(metavar="ID...")]
) -> None:
    """Write a folder with an HTML page, its charts and its figures."""
    services: Services = context.obj
    results = _results(ids)
    require_room(folder)
    print(printable(str(write_report(folder, results, services.gui().report_pictures(results), QUESTIONS))))


@runs.command()
def compare(first: int, second: int, as_json: options.Json = False) -> None:
    """Say how much faster the second run is than the first, and whether that is within noise."""
    store = Store()
    found = difference.differences(store.records(first), store.records(second))
    if not found:
        raise UserError(difference.NO_PAIRS)
    if as_json:
        return options.print_json([one.fields() for one in found])
    print(to_markdown(difference.COLUMNS, (one.cells() for one in found), difference.FIGURES), end="")


@runs.command()
def name(run: Annotated[int, typer.Argument(metavar="ID")], name: str) -> None:
    """Give a run a name."""
    Store().rename(run, name)


@runs.command()
def delete(ids: Annotated[list[int], typer.Argument(metavar="ID...")]) -> None:
    """Delete runs, for good."""
    Store().delete(ids)
