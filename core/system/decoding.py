"""Dataclasses to JSON, and back through pydantic, which checks each value against its annotation."""

import functools
import json
from dataclasses import asdict
from typing import Any, TypeVar

T = TypeVar("T")


def encode(value: object) -> str:
    """Unlike pydantic's writer, this takes a file name that is not UTF-8."""
    return json.dumps(value, default=asdict)


def decode(kind: type[T], parsed: object) -> T:
    """Build a `kind` from parsed JSON, or raise `ValueError`. Keys that it has no field for are ignored."""
    return _adapter(kind).validate_python(parsed)


@functools.cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter  # It takes 0.1 s, and many commands decode nothing.

    return TypeAdapter(kind)
