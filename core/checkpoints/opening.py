"""From whatever the user typed, dropped or picked to a `Model`."""

from dataclasses import replace
from pathlib import Path

from ..model import Model
from ..progress import Progress, quiet
from .files import LocalFolder
from .references import existing_path, read_local, resolve
from .shapes import open_shape
from .tokenizer_files import NeedsTokenizer

__all__ = ["NeedsTokenizer", "open_model"]


def open_model(reference: str, tokenizer: Path | None = None, progress: Progress = quiet) -> Model:
    """Open a file, a folder, a catalogue name, `owner/name[:file]` or `shape:NAME`.

    The network is used only for what is not on this machine yet. `tokenizer` replaces the model's own.
    """
    target = resolve(reference)
    if isinstance(target, str):
        return open_shape(target)
    path = target if isinstance(target, Path) else target.fetch(progress)
    progress(f"Opening {LocalFolder(path).name}", None)
    checkpoint, path = read_local(path)
    model = checkpoint.model(path, tokenizer and (existing_path(str(tokenizer)) or tokenizer))
    return replace(model, files=checkpoint.files())
