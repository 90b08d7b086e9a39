"""The Gemma 4 that has no vision encoder. Its text model is the others', with defaults of its own."""

from collections.abc import Mapping

from .gemma4 import Gemma4


class Gemma4Unified(Gemma4):
    model_types, hf_wrappers = ("gemma4_unified_text",), ("gemma4_unified",)
    gguf_architectures = ()  # llama.cpp's converter writes it as Gemma 4.
    hf_defaults: Mapping[str, object] = {
        **Gemma4.hf_defaults,
        "max_position_embeddings": 262144,
        "sliding_window": 1024,
        "hidden_size_per_layer_input": 0,
    }
