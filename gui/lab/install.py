"""The button that installs NVIDIA's compiler and disassembler."""

from collections.abc import Generator

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QPushButton

from ...core.lab import experiment, install
from ...core.system.progress import Progress
from ..bridge import Bridge, Measuring
from ..language import tr
from ..widgets.basics import as_tooltip


class InstallButton(QPushButton):
    """It installs on this machine. The status bar shows pip's progress, and can cancel it."""

    installed = Signal()

    def __init__(self, bridge: Bridge) -> None:
        super().__init__(tr("Install the CUDA compiler"), autoDefault=False)
        self._bridge = bridge
        self.setProperty("role", "primary")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        tip = tr("Downloads NVIDIA's compiler, its disassembler and CuPy with pip, into Llamascope's Python")
        self.setToolTip(as_tooltip(tip))
        self.clicked.connect(self._install)
        bridge.listeners.append(self._hear)

    def _hear(self, event: object) -> None:
        if isinstance(event, Measuring):
            self.setEnabled(event.message is None)

    def _install(self) -> None:
        def work(progress: Progress) -> Generator[None, None, None]:
            yield install.install_tools(install.extra_for(experiment.survey(progress).cuda_major), progress)

        self._bridge.measure(work, lambda _: self.installed.emit())
