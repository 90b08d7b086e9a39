"""What a family tells the readers of files."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping

from ..config import Config
from ..fields import Fields


class Unsupported(Exception):
    """The model has something that no kernel computes. The message follows the model's name."""


class Family(ABC):
    """Tensor names are given by role, with {} for the layer's number.

    The roles are the fields of `Layer` and `Network`. Files keep `qkv_bias` as `q_bias`, `k_bias` and
    `v_bias`, and `qk_norm` as `q_norm` and `k_norm`.
    """

    name: str  # for people

    model_type: str  # in a Hugging Face config.json
    hf_defaults: Mapping[str, object]  # what transformers takes for a value that the config leaves out
    hf_tensors: Mapping[str, str]

    gguf_architecture: str | None  # None if llama.cpp's converter writes it as another family
    gguf_tensors: Mapping[str, str]
    gguf_half_split: bool  # RoPE pairs element i of a head with i + head_size / 2, as in transformers

    @abstractmethod
    def from_hf(self, config: Fields, tensors: Collection[str]) -> Config:
        """`tensors` names those that the folder holds. It may raise `Unsupported`."""

    @abstractmethod
    def from_gguf(self, header: Fields, vocab: int, tensors: Collection[str]) -> Config: ...
