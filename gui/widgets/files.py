"""The ways in which a user points at a file."""

from PySide6.QtCore import QMimeData
from PySide6.QtWidgets import QFileDialog, QWidget

MODELS = "Models (*.gguf *.GGUF *.bin *.safetensors config.json);;All files (*)"
TOKENIZERS = "Tokenizers (*.bin *.model tokenizer.json);;All files (*)"
RESULTS = "Results (*.csv *.tsv *.json *.jsonl);;All files (*)"


def ask_file(parent: QWidget, title: str, kinds: str) -> str:
    """Empty if the user cancels."""
    return QFileDialog.getOpenFileName(parent, title, filter=kinds)[0]


def ask_files(parent: QWidget, title: str, kinds: str) -> list[str]:
    return QFileDialog.getOpenFileNames(parent, title, filter=kinds)[0]


def holds_results(path: str) -> bool:
    """Judged by its name. A model's JSON files have names of their own."""
    name = last_part(path).lower()
    of_a_model = any(word in name for word in ("config", "tokenizer", "safetensors"))
    return name.endswith((".csv", ".tsv", ".jsonl")) or (name.endswith(".json") and not of_a_model)


def ask_folder(parent: QWidget) -> str:
    return QFileDialog.getExistingDirectory(parent, "Open a Hugging Face model's folder")


def dropped(data: QMimeData) -> str:
    """The first file or link that is being dragged, or empty."""
    return next((url.toLocalFile() or url.toString() for url in data.urls()), "")


def last_part(reference: str) -> str:
    """Of a path on any system, or of a name."""
    return reference.replace("\\", "/").rstrip("/").rpartition("/")[2] or reference
