"""The callback through which a long job reports progress and is cancelled."""

from collections.abc import Callable

Progress = Callable[[str, float | None], None]
"""Called with what is being done and the fraction finished, if known. It may raise `Cancelled`."""


def quiet(message: str, fraction: float | None) -> None:
    """The `Progress` of a caller who is not watching."""
