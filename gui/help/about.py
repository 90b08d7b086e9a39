"""The About box: what a report of a fault should say of this installation."""

from PySide6.QtCore import Qt, qVersion
from PySide6.QtWidgets import QMessageBox, QWidget

from ...core.system import paths
from ...core.system.environment import versions
from ..language import tr


def show(window: QWidget, machine: str) -> None:
    box = QMessageBox(window, textFormat=Qt.TextFormat.PlainText)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.setWindowTitle(tr("About Llamascope"))
    box.setIconPixmap(window.windowIcon().pixmap(64, 64))
    box.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    parts = (
        tr("Llamascope shows where the time of every generated token goes. It is under the MIT licence."),
        ", ".join(f"{name} {version}" for name, version in (versions() | {"Qt": qVersion()}).items()),
        machine,
        tr("Settings and runs: {home}\nCache: {cache}", home=paths.home(), cache=paths.cache()),
    )
    box.setText("\n\n".join(filter(None, parts)))
    box.open()
