"""The JSON files of a model."""

import json

from ..model.fields import Fields
from ..system.errors import UserError
from .files import File


def parse_json(file: File, text: str | bytes | None = None) -> Fields:
    """The JSON object in `file`, or in `text` taken from it."""
    try:
        # Calling back into Python for each number lets other threads run during a large vocabulary.
        values = json.loads(file.text() if text is None else text, parse_int=lambda digits: int(digits))
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{file.name} is not valid JSON: {error}. Correct it, or download it again."
        ) from error
    if not isinstance(values, dict):
        raise UserError(f"{file.name} does not hold a JSON object. Correct it, or choose another file.")
    return Fields(file.name, values)
