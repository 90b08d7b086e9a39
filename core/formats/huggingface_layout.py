"""Finding the text model in a Hugging Face folder, which may also hold one for pictures or sound."""

import re
from collections.abc import Mapping

from ..model.families.family import Family
from ..model.families.registry import FAMILIES
from ..model.fields import Fields
from .stored import StoredTensor

_TIED = "tie_word_embeddings"
_OUTER_KEYS = "bos_token_id", "eos_token_id", "pad_token_id", "quantization_config"

# Encoders and their projectors, multi-token prediction (MTP), and tables that are computed afresh.
_PASSED_OVER = re.compile(
    r"(model\.)?(visual|(vision|audio)_\w+|embed_(vision|audio)|multi_modal_projector|mtp)\.|.*\.inv_freq$"
)
_LANGUAGE_MODEL = re.compile(r"^(model\.)?language_model\.(model\.)?")
_OUTSIDE_THE_HEAD = re.compile(r"^(?=(embed_tokens\w*|layers|(embedding_)?norm|per_layer_\w+)\.)")


def text_model(config: Fields) -> tuple[Family | None, Fields]:
    """Its family if that is known, and its config, with transformers' defaults."""
    kind = config.values.get("model_type")
    if wrapped := next((one for one in FAMILIES if kind in one.hf_wrappers), None):
        outer = {key: config.values[key] for key in _OUTER_KEYS if key in config}
        if config.get(_TIED, bool, False):
            outer[_TIED] = True
        inner = (
            config.section("text_config")
            if "text_config" in config
            else config.overlaid({"model_type": None})
        )
        config = inner.overlaid(outer).with_defaults({"model_type": wrapped.model_types[0]})
    family = next((one for one in FAMILIES if config.values.get("model_type") in one.model_types), None)
    values = dict(config.values)
    if "rope_parameters" not in config:  # For other keys, transformers takes a null to mean "none".
        values.pop("rope_parameters", None)
    return family, Fields(config.name, {**(family.hf_defaults if family else {}), **values})


def text_tensors(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Named as in a folder of the text model alone. One saved without its lm_head has no "model." prefix."""
    names = {_LANGUAGE_MODEL.sub("", name): stored for name, stored in tensors.items()}
    return {
        _OUTSIDE_THE_HEAD.sub("model.", name): stored
        for name, stored in names.items()
        if not _PASSED_OVER.match(name)
    }
