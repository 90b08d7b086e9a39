"""Every family that Llamascope runs."""

from .family import Family
from .llama import Llama
from .qwen2 import Qwen2
from .qwen3 import Qwen3

FAMILIES: tuple[Family, ...] = (
    Llama(),
    Qwen2(),
    Qwen3(),
)
