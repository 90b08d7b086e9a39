"""The two ways in which work ends early without it being a bug."""


class UserError(Exception):
    """Something the user can mend. The message names the cause and the way out, and is shown as it is."""


class Cancelled(Exception):
    """Raised by a progress callback to abandon the work that called it."""


def explain(error: Exception) -> str:
    """A `UserError`'s own words; for anything else, its kind as well."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
