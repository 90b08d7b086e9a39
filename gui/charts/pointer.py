"""Clicks, drags and the wheel over a plot, as places on its x axis."""

from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QEvent, QObject, QPointF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QWheelEvent
from PySide6.QtWidgets import QApplication

if TYPE_CHECKING:
    from .plot import Plot

_ZOOM_A_NOTCH = 1.4


class PlotMouse(QObject):
    clicked = Signal(float)
    clicked_at = Signal(float, float)  # the same click, on both axes
    double_clicked = Signal()
    dragged = Signal(float)  # by this much
    zoomed = Signal(float, float)  # about this place, by this factor

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._view: Any = None
        self._pressed: QPointF | None = None
        self._dragging = False

    def follow(self, plot: "Plot") -> None:
        self._view = plot.centralWidget.getViewBox()  # pyright: ignore[reportOptionalMemberAccess, reportAttributeAccessIssue]
        plot.viewport().installEventFilter(self)
        plot.viewport().setCursor(Qt.CursorShape.PointingHandCursor)

    def _x(self, pointer: QPointF) -> float:
        return self._view.mapSceneToView(pointer).x()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QWheelEvent):
            self.zoomed.emit(self._x(event.position()), _ZOOM_A_NOTCH ** (event.angleDelta().y() / 120))
        elif isinstance(event, QMouseEvent):
            self._hear(event, event.position())
        return False

    def _hear(self, event: QMouseEvent, at: QPointF) -> None:
        match event.type():
            case QEvent.Type.MouseButtonPress if event.button() == Qt.MouseButton.LeftButton:
                self._pressed, self._dragging = at, False
            case QEvent.Type.MouseButtonDblClick:
                self.double_clicked.emit()
            case QEvent.Type.MouseMove if self._pressed is not None:
                self._dragging |= (at - self._pressed).manhattanLength() >= QApplication.startDragDistance()
                if self._dragging:
                    self.dragged.emit(self._x(at) - self._x(self._pressed))
                    self._pressed = at
            case QEvent.Type.MouseButtonRelease if self._pressed is not None:
                self._pressed = None
                if not self._dragging:
                    self.clicked.emit(self._x(at))
                    self.clicked_at.emit(self._x(at), self._view.mapSceneToView(at).y())
