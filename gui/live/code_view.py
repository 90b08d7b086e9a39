"""The Code view: a backend's idea, and the source that it runs."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ..bridge import Bridge
from .history import History


class CodeView(QWidget):
    lab_asked = Signal(str, str)  # a study, and one of its kernels

    def __init__(self, bridge: Bridge, history: History) -> None:
        super().__init__()
        self.backend_id, self.stage = "", ""

    def show_backend(self, backend_id: str) -> None:
        self.backend_id = backend_id

    def show_stage(self, stage: str, backend_id: str | None = None) -> None:
        self.backend_id, self.stage = backend_id or self.backend_id, stage

    def refresh(self) -> None:
        self.update()
