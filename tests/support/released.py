"""What release 258e38a wrote and printed, and how to take the same names from today's output."""

import csv
import io
import json
import re
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "released"


def public_names():
    return json.loads((FOLDER / "public.json").read_text("utf-8"))


def require_public_names(found):
    """Fail if an output in `found` lacks a name that it had in the release. New names are allowed."""
    public = public_names()
    gone = {output: sorted(set(public[output].split()) - set(names)) for output, names in found.items()}
    assert not {output: names for output, names in gone.items() if names}


def json_fields(value, prefix=""):
    """The path of every key, such as `diagnosis.cause`. The items of a list share the list's path."""
    if isinstance(value, list):
        return {field for item in value for field in json_fields(item, prefix)}
    if not isinstance(value, dict):
        return set()
    inner = (json_fields(item, f"{prefix}{key}.") for key, item in value.items())
    return {prefix + key for key in value}.union(*inner)


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def options_in(help_text):
    columns = re.findall(r"^  (-\S+(?: -\S+)*)", help_text, re.M)
    return {option for column in columns for option in re.findall(r"(?<![\w-])--?[a-z][\w-]*", column)}


def commands_in(help_text):
    return set(re.findall(r"^  ([a-z][\w-]*)", help_text.partition("Commands:")[2], re.M))
