"""The ways in which work ends early without it being a bug."""


class UserError(Exception):
    """Something the user can mend. The message names the cause and the way out, and is shown as it is."""


class Cancelled(Exception):
    """Raised by a progress callback to abandon the work that called it."""


EXPECTED = UserError, Cancelled, MemoryError


def explain(error: BaseException) -> str:
    """The message to show: a `UserError`'s own, and for other errors their type as well."""
    if isinstance(error, MemoryError):
        cause = str(error).rstrip(".") or "there is none left"
        return (
            f"Out of memory: {cause}. Close other programs, or choose a smaller model or a shorter context."
        )
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
