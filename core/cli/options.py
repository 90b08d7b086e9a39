"""Options and output that several commands share."""

import contextlib
import dataclasses
import functools
import inspect
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from ..backend.loader import COMPILING
from ..backend.options import Tunables
from ..model.quant import PRECISIONS
from ..results.tables import to_json
from ..system.errors import UserError
from ..system.figures import printable
from ..system.progress import Progress

MODEL_HELP = "A file, a folder, a catalogue name, owner/name[:file] on Hugging Face, or shape:110M."

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Prompt = Annotated[str, typer.Option(help="The text to start from.")]
Chat = Annotated[
    bool, typer.Option("--chat", help="Send the prompt as a user's turn, in the model's template.")
]
TokenizerFile = Annotated[Path | None, typer.Option(help="The tokenizer, if it is not beside the model.")]
BackendId = Annotated[str, typer.Option(help="A backend's id; `doctor` lists them.")]
Host = Annotated[
    str | None, typer.Option(metavar="USER@BOX", help="Run on this machine, through ssh and your own keys.")
]
Device = Annotated[int, typer.Option(min=0, help="CUDA's number for the GPU.")]
Threads = Annotated[int | None, typer.Option(min=1, max=1024, help="By default, one for each usable core.")]
Precisions = Annotated[str, typer.Option(help=f"Any of {', '.join(PRECISIONS)}, with commas between.")]


def with_tunables(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` an option for each field of `Tunables`, in place of its parameter `tunables`."""
    signature, options = inspect.signature(command), []
    for one in dataclasses.fields(Tunables):
        option = typer.Option(f"--{one.name.replace('_', '-')}", help=one.metadata["description"])
        kind = inspect.Parameter.KEYWORD_ONLY
        options.append(
            inspect.Parameter(one.name, kind, default=one.default, annotation=Annotated[one.type, option])
        )

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        tunables = Tunables(**{option.name: arguments.pop(option.name) for option in options})
        command(**arguments, tunables=tunables)

    parameters = [*(one for one in signature.parameters.values() if one.name != "tunables"), *options]
    run.__signature__ = signature.replace(parameters=parameters)  # pyright: ignore[reportAttributeAccessIssue]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


def words(option: str, text: str) -> list[str]:
    """The items of a list with commas between them."""
    if items := [item.strip() for item in text.split(",") if item.strip()]:
        return list(dict.fromkeys(items))
    raise UserError(f"{option} is empty. Give it one value, or several with commas between.")


def counts(option: str, text: str, most: int = 1 << 24) -> list[int]:
    items = words(option, text)
    if not all(item.isdecimal() and len(item) < 10 and int(item) <= most for item in items):
        raise UserError(f"{option} takes whole numbers up to {most:,} with commas between, not '{text}'.")
    return [int(item) for item in items]


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


def print_json(value: object) -> None:
    print(to_json(value), flush=True)


@contextlib.contextmanager
def terminal_progress() -> Iterator[Progress]:
    """A bar on a terminal; anywhere else, a line for each thing that takes over a second."""
    if not sys.stderr.isatty():
        yield _SlowLines()
        return
    from rich import console, progress

    words = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.TimeElapsedColumn(), words
    terminal = console.Console(stderr=True)
    # It redraws only when told to: a thread of its own would disturb what is being timed.
    with progress.Progress(
        *columns, console=terminal, transient=True, auto_refresh=False, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=1)

        @functools.lru_cache(maxsize=1)  # A child's progress is repeated ten times a second.
        def show(message: str, fraction: float | None) -> None:
            bar.update(task, description=printable(message), completed=fraction or 0, refresh=True)

        yield show


class _SlowLines:
    """Prints each message once, when its work has lasted a second."""

    def __init__(self) -> None:
        self._since: dict[str, float | None] = {}

    def __call__(self, message: str, fraction: float | None) -> None:
        since = self._since.setdefault(message, time.monotonic())
        if since is not None and (message == COMPILING or time.monotonic() - since > 1):
            self._since[message] = None
            warn(message)
