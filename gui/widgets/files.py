"""The ways in which a user points at a file."""

from PySide6.QtCore import QMimeData
from PySide6.QtWidgets import QFileDialog, QWidget

MODELS = "Models (*.gguf *.GGUF *.bin *.safetensors config.json);;All files (*)"
TOKENIZERS = "Tokenizers (*.bin *.model tokenizer.json);;All files (*)"


def ask_file(parent: QWidget, title: str, kinds: str) -> str:
    """Empty if the user cancels."""
    return QFileDialog.getOpenFileName(parent, title, filter=kinds)[0]


def ask_folder(parent: QWidget) -> str:
    return QFileDialog.getExistingDirectory(parent, "Open a Hugging Face model's folder")


def dropped(data: QMimeData) -> str:
    """The first file or link that is being dragged, or empty."""
    return next((url.toLocalFile() or url.toString() for url in data.urls()), "")
