"""The pip commands that messages suggest. They name this Python, whose pip may be off the PATH."""

import re
import shlex
import sys

from . import paths


def command(words: str) -> str:
    if sys.platform != "win32":
        return f"`{shlex.quote(sys.executable)} -m pip {words}`"
    if re.fullmatch(r"[\w:\\.-]+", sys.executable):
        return f"`{sys.executable} -m pip {words}`"
    # PowerShell takes a quoted path for text unless & comes before it, and cmd refuses that &.
    return f'`& "{sys.executable}" -m pip {words}` (in cmd, without the &)'


def install_extra(extra: str) -> str:
    in_checkout = (paths.PACKAGE / "pyproject.toml").exists()
    return command(
        f'install -e "{paths.PACKAGE}[{extra}]"' if in_checkout else f'install "llamascope[{extra}]"'
    )
