"""The two ways in which work ends early without it being a bug."""


class UserError(Exception):
    """Something the user can mend. The message names the cause and the way out, and is shown as it is."""


class Cancelled(Exception):
    """Raised by a progress callback to abandon the work that called it."""
