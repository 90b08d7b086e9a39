"""From whatever the user typed, dropped or picked to a `Model`."""

from pathlib import Path

from ..model import Model
from ..progress import Progress, quiet
from . import shapes
from .catalogue import find_entry
from .files import LocalFolder, open_file
from .huggingface import HuggingFace
from .llama2c import Llama2c
from .tokenizer_files import NeedsTokenizer

__all__ = ["NeedsTokenizer", "open_model"]


def open_model(reference: str, tokenizer: Path | None = None, progress: Progress = quiet) -> Model:
    """Open a file, a folder, a catalogue name or `shape:NAME`, downloading it if need be."""
    if reference.startswith(shapes.PREFIX):
        return shapes.open_shape(reference)
    entry = find_entry(reference)
    path = entry.fetch(progress) if entry else Path(reference).absolute()
    checkpoint = HuggingFace(LocalFolder(path)) if path.is_dir() else Llama2c(open_file(path))
    return checkpoint.model(path, tokenizer)
