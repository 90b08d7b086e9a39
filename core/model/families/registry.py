"""Every family that Llamascope runs."""

from importlib import import_module

from .family import Family

# Each is the name of a class, in the file of that name in lower case.
_NAMES = (
    "Llama",
    "Mistral",
    "Qwen2",
    "Qwen3",
)

FAMILIES: list[Family] = [getattr(import_module(f".{name.lower()}", __package__), name)() for name in _NAMES]
