"""The ways in which a user points at a file."""

import re

from PySide6.QtCore import QMimeData
from PySide6.QtWidgets import QFileDialog, QWidget

from ...core.hub.references import last_part
from ..language import QT_TR_NOOP, tr

MODELS = QT_TR_NOOP("Models (*.gguf *.GGUF *.bin *.safetensors config.json);;All files (*)")
TOKENIZERS = QT_TR_NOOP("Tokenizers (*.bin *.model tokenizer.json);;All files (*)")
RESULTS = QT_TR_NOOP("Results (*.csv *.tsv *.json *.jsonl *.md *.txt);;All files (*)")
ANY = QT_TR_NOOP("All files (*)")


def ask_file(parent: QWidget, title: str, kinds: str) -> str:
    """Empty if the user cancels."""
    return QFileDialog.getOpenFileName(parent, title, filter=tr(kinds))[0]


def ask_files(parent: QWidget, title: str, kinds: str) -> list[str]:
    return QFileDialog.getOpenFileNames(parent, title, filter=tr(kinds))[0]


def holds_results(path: str) -> bool:
    """Judged by its name. A model's text files have names of their own."""
    name = last_part(path).lower()
    of_a_model = any(
        word in name for word in ("config", "tokenizer", "safetensors", "readme", "merges", "vocab", "tokens")
    )
    return name.endswith((".csv", ".tsv", ".jsonl")) or (
        name.endswith((".json", ".md", ".txt")) and not of_a_model
    )


def ask_folder(parent: QWidget) -> str:
    return QFileDialog.getExistingDirectory(parent, tr("Open a Hugging Face model's folder"))


def dropped(data: QMimeData) -> str:
    """The first file or link that is being dragged, or empty."""
    return next((url.toLocalFile() or url.toString() for url in data.urls()), "")


def model_name(reference: str) -> str:
    """A download's folder is named for its commit, and the model's own name is further up."""
    downloaded = re.search(r"models--.+?--([^/\\]+)[/\\]snapshots[/\\][^/\\]+$", reference)
    return downloaded[1] if downloaded else last_part(reference)
