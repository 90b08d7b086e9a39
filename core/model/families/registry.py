"""Every family that Llamascope runs."""

from importlib import import_module

from .family import Family

# Each is the name of a class, in the file of that name in lower case.
_NAMES = (
    "Llama",
    "Mistral",
    "Ministral3",
    "Qwen2",
    "Qwen3",
    "Qwen3Moe",
    "Qwen35",
    "Qwen35Moe",
    "Granite",
    "GraniteMoe",
    "Gemma3",
    "Gemma4",
    "Gemma4Unified",
    "GptOss",
    "Lfm2",
    "Lfm2Moe",
    "Phi3",
)

FAMILIES: list[Family] = [getattr(import_module(f".{name.lower()}", __package__), name)() for name in _NAMES]
