"""The pip commands that messages offer as a cure. They name this Python, whose pip may be off the PATH."""

import sys

from . import paths


def command(words: str) -> str:
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f"`{python} -m pip {words}`"


def install_extra(extra: str) -> str:
    in_checkout = (paths.PACKAGE / "pyproject.toml").exists()
    return command(
        f'install -e "{paths.PACKAGE}[{extra}]"' if in_checkout else f'install "llamascope[{extra}]"'
    )
