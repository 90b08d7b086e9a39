"""Parses the command line, and turns a user's mistake into one message."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from .. import log
from ..errors import EXPECTED, explain
from .bench import bench
from .doctor import doctor
from .experiment import experiment
from .generate import generate
from .lab import lab
from .options import MODEL_HELP
from .profile import profile
from .quality import quality
from .runs import runs
from .services import Services
from .setup_host import setup_host
from .tokenize import tokenize
from .worker import worker


def window(
    context: typer.Context, model: Annotated[str | None, typer.Argument(help=MODEL_HELP)] = None
) -> None:
    """Open the window. This is what runs when no command is named."""
    services: Services = context.obj
    raise typer.Exit(services.gui().run_window(services.ladder, model))


_COMMANDS = (window, generate, tokenize, bench, experiment, profile, quality, lab, doctor, setup_host, worker)


def run(services: Services, arguments: Sequence[str]) -> NoReturn:
    app = typer.Typer(
        help="Shows where the time of every generated token goes. `llamascope [MODEL]` opens the window.",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in _COMMANDS:
        app.command(hidden=command is worker)(command)
    app.add_typer(runs, name="runs")
    names = ["runs", *(command.__name__.replace("_", "-") for command in _COMMANDS)]
    if not arguments or arguments[0] not in ("-h", "--help", *names):
        arguments = ["window", *arguments]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(arguments, prog_name="llamascope", obj=services)
    except EXPECTED as error:
        print(explain(error), file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        if not log.write(error):
            raise
        print(f"Llamascope ran into a fault of its own. {explain(error)}", file=sys.stderr)
        print(f"The details are in {log.path()}", file=sys.stderr)
        sys.exit(1)
    sys.exit(0)
