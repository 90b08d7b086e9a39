"""Files that lie beside a model in its folder or repository, and are not models themselves."""

import re
from pathlib import PurePosixPath

from ..model.fields import Fields
from .files import NotAModel

ADAPTER = (
    "a LoRA adapter, which changes another model's weights. Merge it into that model, and open the result"
)
VOCABULARY = "only a vocabulary, with no weights. Choose the model that goes with it"
_PROJECTOR = (
    "a multimodal projector (mmproj), which has no language model. Choose the model that goes with it"
)
_IMATRIX = "an importance matrix (imatrix), which guides quantisation. Choose a model that was made with it"

_BY_NAME = {
    r".*mmproj.*\.gguf": _PROJECTOR,
    r"imatrix(_\w+)?\.(gguf|dat)\w*|.*\.imatrix": _IMATRIX,
    r"ggml-vocab-.*\.gguf": VOCABULARY,
    r"adapter_(config\.json|model\.\w+)|adapters\.safetensors": ADAPTER,
    r"(training_args|optimizer|scheduler|scaler|rng_state\w*|trainer_state)\.\w+": (
        "part of the state of a training run. Choose the model that was trained"
    ),
    r".*\.onnx(_data)?": "an ONNX export, which Llamascope cannot read. Use the safetensors or GGUF version",
}
_BY_HEADER = {  # by general.type, or else general.architecture
    "adapter": ADAPTER,
    "mmproj": _PROJECTOR,
    "clip": _PROJECTOR,
    "imatrix": _IMATRIX,
    "controlvector": "a control vector, which steers another model. Choose that model",
}


def kind_by_name(name: str) -> str | None:
    """What a file of this name is, and what to do instead; None if it may be a model."""
    name = PurePosixPath(name).name.lower()
    return next((kind for pattern, kind in _BY_NAME.items() if re.fullmatch(pattern, name)), None)


def refuse_by_header(header: Fields) -> None:
    for key in ("general.type", "general.architecture"):
        if kind := _BY_HEADER.get(str(header.values.get(key))):
            raise NotAModel(f"{header.name} is {kind}.")
