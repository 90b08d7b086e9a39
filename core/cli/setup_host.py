"""`llamascope setup-host`"""

import base64
import inspect
import io
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from typing import Annotated

import typer

from ..bench.survey import survey
from ..system import paths
from ..system.errors import UserError
from ..worker import hosts, installer
from . import options
from .services import Services

_ONLY_FOR_THE_WINDOW = re.compile("pyside6|pyqtgraph", re.IGNORECASE)
_RUN_PYTHON = (
    "for python in python3 python3.14 python3.13 python3.12 python3.11; do "
    '$python -c "import sys; sys.exit(sys.version_info < (3, 11))" </dev/null 2>/dev/null && exec $python -; '
    f"done; exit {hosts.NOT_FOUND}"
)


def _requirements(extra: str | None) -> list[str]:
    """Of an extra, or with None of Llamascope itself. A checkout need not be installed."""
    if (file := paths.PACKAGE / "pyproject.toml").exists():
        project = tomllib.loads(file.read_text(encoding="utf-8"))["project"]
        return project["optional-dependencies"][extra] if extra else project["dependencies"]
    parts = (line.partition(";") for line in metadata.requires("llamascope") or ())
    return [name for name, _, marker in parts if (f'"{extra}"' in marker if extra else not marker)]


def _program() -> str:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
        for path in hosts.sources():
            zipped.write(path, path.relative_to(paths.PACKAGE))
    needs = [name for name in _requirements(None) if not _ONLY_FOR_THE_WINDOW.match(name)]
    extras = {extra: _requirements(extra) for extra in ("cuda12", "cuda13")}
    arguments = hosts.FOLDER, base64.b64encode(archive.getvalue()).decode(), needs, extras
    return f"{inspect.getsource(installer)}\ninstall(*{arguments!r})\n"


def setup_host(context: typer.Context, host: Annotated[str, typer.Argument(metavar="USER@BOX")]) -> None:
    """Put this Llamascope in ~/.llamascope on another machine, so that --host can use it."""
    services: Services = context.obj
    command, program = hosts.ssh(host, _RUN_PYTHON), _program().encode()
    match subprocess.run(command, input=program, stdout=sys.__stderr__, check=False).returncode:
        case 0:
            with options.terminal_progress() as progress:
                machine = survey(services.registry, progress, host)
            print(f"{host} is ready: {machine.cpu_info}; auto is {machine.auto}.")
        case hosts.SSH_FAILED:
            raise hosts.unreachable(host, "see above")
        case hosts.NOT_FOUND:
            raise UserError(
                f"{host} has no Python 3.11 or later on its PATH. Install one, and run this again."
            )
        case _:
            raise UserError(f"The install on {host} failed. Mend what is said above, and run this again.")
