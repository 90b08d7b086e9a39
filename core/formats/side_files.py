"""Recognises files that are easily mistaken for a model, by their name, first bytes or GGUF header."""

import re
from pathlib import PurePosixPath

from ..model.fields import Fields
from ..system.errors import UserError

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
_FAILED_DOWNLOADS = {
    rb"\Z": "empty. Download it again",
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body)": (
        "an HTML page, probably an error from a download. Download the file itself"
    ),
}
_OTHER_FORMATS = {
    rb"PK\x03\x04|\x80[\x02-\x05][\x8a\x95}c\](](?!\0{5})": (
        "a PyTorch pickle (or a zip), which is never loaded because it can run code. Use the model's "
        "safetensors or GGUF version"
    ),
    rb"tjgg|lmgg|fmgg": "a GGML file, the format before GGUF. Use the model's GGUF version",
    rb"algg": "a LoRA adapter in the format before GGUF. Merge it into its model, and open the result",
    rb"(?s)..\0\0.\0\0\0(blk\.\d|output\.w|token_embd\.w)": _IMATRIX,
}


class NotAModel(UserError):
    """The file is intact, but is not a model that can be read."""


def kind_by_name(name: str) -> str | None:
    """What a file of this name is, and what to do instead; None if it may be a model."""
    name = PurePosixPath(name).name.lower()
    return next((kind for pattern, kind in _BY_NAME.items() if re.fullmatch(pattern, name)), None)


def refuse_by_header(header: Fields) -> None:
    for key in ("general.type", "general.architecture"):
        if kind := _BY_HEADER.get(str(header.values.get(key))):
            raise NotAModel(f"{header.name} is {kind}.")


def refuse_by_content(name: str, first_bytes: bytes) -> None:
    for error, kinds in ((UserError, _FAILED_DOWNLOADS), (NotAModel, _OTHER_FORMATS)):
        for pattern, kind in kinds.items():
            if re.match(pattern, first_bytes):
                raise error(f"{name} is {kind}.")
