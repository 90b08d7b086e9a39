"""From whatever the user typed, dropped or picked to a `Model`."""

from dataclasses import replace
from pathlib import Path

from ..formats.checkpoint import ModelText
from ..formats.contents import read_local
from ..formats.files import LocalFolder
from ..formats.shapes import open_shape
from ..formats.tokenizer_files import is_near
from ..model.model import Model
from ..system.errors import UserError
from ..system.progress import Progress, quiet
from ..text.tokenizer import MissingTokenizer, NeedsTokenizer
from .references import existing_path, resolve
from .restore import open_or_restore

__all__ = ["NeedsTokenizer", "open_model"]


def open_model(
    reference: str, tokenizer: Path | None = None, progress: Progress = quiet, reads_text: bool = False
) -> Model:
    """Open a file, a folder, a catalogue name, `owner/name[:file]` or `shape:NAME`.

    The network is used only for what is not on this machine yet. `tokenizer` replaces the model's own.
    If its own cannot be read, it opens with a `MissingTokenizer`, unless the caller `reads_text`.
    """
    target = resolve(reference)
    if isinstance(target, str):
        return open_shape(target)
    path = target if isinstance(target, Path) else target.fetch(progress)
    progress(f"Opening {LocalFolder(path).name}", None)
    tokenizer = tokenizer and (existing_path(str(tokenizer)) or tokenizer)
    without_text: Model | None = None

    def open_path() -> Model:
        nonlocal without_text
        checkpoint, source = read_local(path)
        weights, notes = checkpoint.weights()
        without_text = Model(
            name=checkpoint.name,
            source=str(source),
            weights=weights,
            stored_as=str(checkpoint.precision),
            tokenizer=MissingTokenizer(weights.config.vocab, ""),
            stop_tokens=frozenset(),
            notes=tuple(notes),
            files=checkpoint.files(),
        )
        return _with_text(without_text, checkpoint.text(source, tokenizer))

    try:
        return open_or_restore(path, open_path, progress)
    except UserError as error:
        if without_text is None or reads_text or tokenizer:
            raise
        return replace(without_text, tokenizer=MissingTokenizer(without_text.config.vocab, str(error)))


def _with_text(model: Model, text: ModelText) -> Model:
    notes, size, vocab = list(model.notes), text.tokenizer.size, model.config.vocab
    if not is_near(size, vocab):
        notes.append(
            f"The tokenizer has only {size:,} of the model's {vocab:,} tokens, so it may be another's."
        )
    if text.tokenizer.vocabulary.suffix is not None:
        notes.append(
            "The tokenizer asks for EOS after a prompt, so the model may start a new text. Chat adds none."
        )
    return replace(
        model, tokenizer=text.tokenizer, stop_tokens=text.stop_tokens, chat=text.chat, notes=tuple(notes)
    )
