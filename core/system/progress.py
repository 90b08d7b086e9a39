"""How long work says where it is, and is told to stop."""

from collections.abc import Callable

Progress = Callable[[str, float | None], None]
"""Called with what is being done and the fraction finished, if known. It may raise `Cancelled`."""


def quiet(message: str, fraction: float | None) -> None:
    """The `Progress` of a caller who is not watching."""
