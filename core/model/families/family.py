"""What a family tells the readers of files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..config import Attention, Config
from ..fields import Fields
from .sources import Naming, Shape

MAX_LAYERS = 1024

Tensors = Mapping[str, Shape]
"""Those that a file holds."""


class Unsupported(Exception):
    """The model has something that no kernel computes. The message follows the model's name."""


class Family(ABC):
    """A GGUF's `header` has the keys of its architecture, without that prefix."""

    name: str  # for people

    model_types: tuple[str, ...]  # in a Hugging Face config.json
    hf_wrappers: tuple[str, ...] = ()  # the model types of multimodal folders whose text_config it is
    hf_defaults: Mapping[str, object]  # what transformers takes for a value that the config leaves out
    hf_tensors: Naming

    gguf_architectures: tuple[str, ...]  # none if llama.cpp's converter writes it as another family
    gguf_tensors: Naming
    gguf_half_split: bool  # RoPE pairs element i of a head with i + head_size / 2, as in transformers

    @abstractmethod
    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        """It may raise `Unsupported`."""

    @abstractmethod
    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config: ...

    def hf_naming(self, config: Fields) -> Naming:
        """For a family whose sources depend on the config."""
        return self.hf_tensors

    def gguf_naming(self, header: Fields) -> Naming:
        return self.gguf_tensors


def with_each(model: Config, **changes: Iterable[Any]) -> Config:
    """`model` with these fields of `LayerSpec` changed. Each has a value for every layer."""
    layers = (
        replace(layer, **dict(zip(changes, values, strict=True)))
        for layer, *values in zip(model.layers, *changes.values(), strict=True)
    )
    return replace(model, layers=tuple(layers))


def with_all(model: Config, **changes: Any) -> Config:
    """`model` with these fields of `LayerSpec` changed alike in every layer."""
    return replace(model, layers=tuple(replace(layer, **changes) for layer in model.layers))


def attentions(model: Config) -> list[Attention]:
    return [layer.mixer for layer in model.layers if isinstance(layer.mixer, Attention)]


def with_windows(model: Config, window: int | None, slides: Iterable[bool] | None = None) -> Config:
    """A window on the layers for which `slides` holds, or on all. One as long as the context is none."""
    if not window or window >= model.context:
        return model
    if slides is None:
        return model.with_attention(window=window)
    pairs = zip(attentions(model), slides, strict=True)
    return with_each(model, mixer=(replace(one, window=window) if slid else one for one, slid in pairs))


def all_but_every(period: int, model: Config) -> list[bool]:
    """For each layer, true unless it is the last of a run of `period`."""
    return [(number + 1) % period != 0 for number in range(len(model.layers))]
