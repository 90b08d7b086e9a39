"""The pages of docs/, read in the window, with no network."""

from typing import Any

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QImage, QTextCursor, QTextDocument, QTextFrameFormat, QTextTable
from PySide6.QtWidgets import QDialog, QListWidget, QTextBrowser, QWidget

from ...core.system.paths import PACKAGE
from .. import theme
from ..language import tr
from ..widgets.basics import row

FOLDER = PACKAGE / "docs"
_PICTURE_PIXELS = 780


class _Reader(QTextBrowser):
    def loadResource(self, type: int, name: QUrl | str) -> Any:
        """A picture is brought to the page's width."""
        if type != QTextDocument.ResourceType.ImageResource.value:
            return super().loadResource(type, name)
        picture, density = QImage(str(FOLDER / QUrl(name).path())), self.devicePixelRatioF()
        if not picture.isNull():
            smooth = Qt.TransformationMode.SmoothTransformation
            picture = picture.scaledToWidth(round(_PICTURE_PIXELS * density), smooth)
            picture.setDevicePixelRatio(density)
        return picture

    def space_out(self) -> None:
        """Qt sets Markdown's headings and tables with no room around their words."""
        block = self.document().begin()
        while block.isValid():
            if (look := block.blockFormat()).headingLevel() > 1:
                look.setTopMargin(18)
                QTextCursor(block).setBlockFormat(look)
            block = block.next()
        for frame in self.document().rootFrame().childFrames():
            if isinstance(frame, QTextTable):
                ruled = frame.format()
                ruled.setCellPadding(4)
                ruled.setTopMargin(8)
                ruled.setBorderBrush(theme.faded(theme.current().faint, 0.5))
                ruled.setBorderStyle(QTextFrameFormat.BorderStyle.BorderStyle_Solid)
                frame.setFormat(ruled)


class Manual(QDialog):
    def __init__(self, window: QWidget) -> None:
        super().__init__(window)
        self.setWindowTitle(tr("Manual"))
        self._names = sorted((path.name for path in FOLDER.glob("*.md")), key=lambda n: (n != "window.md", n))
        self.contents, self.reader = QListWidget(), _Reader(openExternalLinks=True)
        for name in self._names:
            self.contents.addItem((FOLDER / name).read_text("utf-8").partition("\n")[0].lstrip("# "))
        self.contents.setProperty("role", "contents")
        self.contents.setFixedWidth(190)
        self.reader.document().setDocumentMargin(14)
        self.reader.setPlaceholderText(tr("The manual is not in {folder}.", folder=FOLDER))
        self.setLayout(row(self.contents, self.reader, margin=12))
        self.resize(1060, 660)
        self.contents.currentRowChanged.connect(lambda index: self.turn_to(self._names[index]))
        self.reader.sourceChanged.connect(self._turned)

    def turn_to(self, name: str) -> None:
        if name in self._names and name != self.reader.source().fileName():
            self.reader.setSource(QUrl.fromLocalFile(FOLDER / name))

    def _turned(self, address: QUrl) -> None:
        self.reader.space_out()
        if address.fileName() in self._names:
            self.contents.blockSignals(True)
            self.contents.setCurrentRow(self._names.index(address.fileName()))
            self.contents.blockSignals(False)


def show(window: QWidget, name: str) -> None:
    dialog = window.findChild(Manual) or Manual(window)
    dialog.turn_to(name)
    dialog.show()
    dialog.raise_()
