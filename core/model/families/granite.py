"""Dense Granite 3: Llama's layers, with multipliers on the embedding, scores, blocks and logits."""

from dataclasses import replace

from ..config import Config
from ..fields import Fields
from .family import Tensors, Unsupported
from .gguf_keys import gguf_llama
from .llama import Llama
from .sources import Folded, Naming


class Granite(Llama):
    name, model_types, gguf_architectures = "Granite", ("granite",), ("granite",)

    def from_hf(self, config: Fields, tensors: Tensors) -> Config:
        model = super().from_hf(config, tensors)
        return replace(
            model.with_attention(scale=config.positive("attention_multiplier", 1.0)),
            embedding_scale=config.positive("embedding_multiplier", 1.0),
            residual_scale=config.positive("residual_multiplier", 1.0),
        )

    def from_gguf(self, header: Fields, vocab: int, tensors: Tensors) -> Config:
        if not header.get("rope.scaling.finetuned", bool, True):  # In this family, it turns RoPE on.
            raise Unsupported("has layers without RoPE")
        return replace(
            gguf_llama(header, vocab, tensors),
            embedding_scale=header.optional("embedding_scale") or 1.0,
            residual_scale=header.optional("residual_scale") or 1.0,
        )

    def hf_naming(self, config: Fields) -> Naming:
        return _with_logits_divided(self.hf_tensors, config.positive("logits_scaling", 1.0))

    def gguf_naming(self, header: Fields) -> Naming:
        return _with_logits_divided(self.gguf_tensors, header.optional("logit_scale") or 1.0)


def _with_logits_divided(naming: Naming, divisor: float) -> Naming:
    """The lm_head is linear, so dividing its input does the same."""
    return {**naming, "final_norm": Folded(naming["final_norm"], lambda gains: gains / divisor)}
