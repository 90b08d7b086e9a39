"""The named values of a config or a header, checked as they are taken out."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

from ..system.errors import UserError

Kind = TypeVar("Kind")

_KINDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    list: "a list",
    dict: "an object",
}


def brief(value: object) -> str:
    """`value` quoted for a message, however long it is."""
    style = reprlib.Repr()
    style.maxstring, style.maxlevel = 80, 1
    return style.repr(value)


class Fields:
    """A null counts as absent. Without a default, a value is required."""

    def __init__(self, name: str, values: Mapping[str, Any], prefix: str = "") -> None:
        """The file has `prefix` before each of these keys."""
        self.name, self.values, self._prefix = name, values, prefix

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, kind: type[Kind], default: Kind | None = None) -> Kind:
        value = self.values.get(key)
        if value is None:
            if default is None:
                raise UserError(f"{self.name} lacks {self._prefix}{key}. Add it, or choose another file.")
            return default
        if kind is float and type(value) is int and abs(value) < 1e300:
            value = float(value)
        elif kind is int and type(value) is float and value.is_integer():
            value = int(value)
        elif kind is bool and type(value) is int and value in (0, 1):
            value = bool(value)
        if type(value) is not kind:
            raise self.wrong(key, _KINDS[kind])
        return value  # pyright: ignore[reportReturnType]

    def count(self, key: str, default: int | None = None, most: int = 2**31 - 1) -> int:
        if not 0 < (value := self.get(key, int, default)) <= most:
            raise self.wrong(key, f"a whole number from 1 to {most:,}")
        return value

    def whole(self, key: str, default: int | None = None, most: int = 2**31 - 1) -> int:
        if not 0 <= (value := self.get(key, int, default)) <= most:
            raise self.wrong(key, f"a whole number from 0 to {most:,}")
        return value

    def each_layer(self, key: str, layers: int, default: int | None = None) -> list[int]:
        """A whole number or a flag for each layer, from one for all or from a list, which may be longer."""
        value = self.values.get(key)
        if not isinstance(value, list):
            return [int(value) if isinstance(value, bool) else self.whole(key, default)] * layers
        if len(value) < layers or not all(isinstance(item, int) and 0 <= item < 2**31 for item in value):
            raise self.wrong(key, f"a list of {layers:,} whole numbers, one for each layer")
        return [int(item) for item in value[:layers]]

    def positive(self, key: str, default: float | None = None) -> float:
        if not math.isfinite(value := self.get(key, float, default)) or not 1e-30 < value < 1e30:
            raise self.wrong(key, "a number above 0")
        return value

    def optional(self, key: str) -> float | None:
        """A number above 0, or None if it is absent or 0."""
        return self.positive(key) if self.get(key, float, 0.0) else None

    def positives(self, key: str) -> tuple[float, ...]:
        items = self.get(key, list)
        if not items or not all(type(item) in (int, float) and 1e-30 < item < 1e30 for item in items):
            raise self.wrong(key, "a list of numbers above 0")
        return tuple(map(float, items))

    def first(self, *keys: str) -> str:
        """Of several names for one value, the first that is present, or else the first."""
        return next((key for key in keys if key in self), keys[0])

    def list_of(self, key: str, kind: type, default: list[Any] | None = None) -> list[Any]:
        items = self.get(key, list, default)
        if kind is int and float in map(type, items):
            items = [int(item) if type(item) is float and item.is_integer() else item for item in items]
        if not set(map(type, items)) <= {kind}:
            raise self.wrong(key, f"a list in which each item is {_KINDS[kind]}")
        return items

    def section(self, key: str) -> "Fields":
        return Fields(self.name, self.get(key, dict, {}))

    def under(self, prefix: str) -> "Fields":
        """Those whose keys start with `prefix`, by the rest of their keys."""
        values = {key.removeprefix(prefix): one for key, one in self.values.items() if key.startswith(prefix)}
        return Fields(self.name, values, self._prefix + prefix)

    def overlaid(self, values: Mapping[str, Any]) -> "Fields":
        return Fields(self.name, {**self.values, **values}, self._prefix)

    def with_defaults(self, values: Mapping[str, Any]) -> "Fields":
        return self.overlaid({key: value for key, value in values.items() if key not in self})

    def wrong(self, key: str, expected: str) -> UserError:
        found = brief(self.values.get(key))
        return UserError(
            f"In {self.name}, {self._prefix}{key} must be {expected}, not {found}. "
            "Correct it, or choose another file."
        )
