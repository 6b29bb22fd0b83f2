"""Interactive panes for the rendered view, the disparity map and the aperture."""

import numpy as np
from PyQt5.QtCore import QPointF, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QMouseEvent, QPainter, QPen
from PyQt5.QtWidgets import QApplication

from flatview.gui import theme
from flatview.gui.pane import ImagePane, Viewport
from flatview.lightfield.render import VirtualLens
from flatview.lightfield.views import GRID_CENTRE, GRID_SIZE

_CELL_SIZE = 24
_VIEWS_PER_IMAGE_WIDTH = 16  # a drag across a fifth of the image moves from the centre view to the edge


class SelectionPane(ImagePane):
    """Selects the pixel under the cursor while the left or right button is held. The middle button pans."""

    pixel_selected = pyqtSignal(int, int)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.MiddleButton:
            super().mousePressEvent(event)
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        if event.buttons() in (Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton):
            self._select_pixel(event)

    def _select_pixel(self, event: QMouseEvent) -> None:
        if pixel := self.find_pixel(event.localPos()):
            self.pixel_selected.emit(*pixel)


class ViewPane(SelectionPane):
    """Dragging with the left button moves the viewpoint; a left click selects a pixel."""

    viewpoint_dragged = pyqtSignal(float, float)  # (row, column) offset in views

    def __init__(self, title: str, viewport: Viewport) -> None:
        super().__init__(title, viewport)
        self._last_position, self._is_dragging = QPointF(), False

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._last_position, self._is_dragging = event.localPos(), False
        super().mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if event.buttons() != Qt.MouseButton.LeftButton:
            super().mouseMoveEvent(event)
            return
        movement = event.localPos() - self._last_position
        self._is_dragging |= movement.manhattanLength() >= QApplication.startDragDistance()
        if self._is_dragging:
            self._last_position = event.localPos()
            # The viewpoint moves opposite to the cursor, so that the foreground follows the cursor.
            offset = movement * (-_VIEWS_PER_IMAGE_WIDTH / max(self.get_image_rect().width(), 1))
            self.viewpoint_dragged.emit(offset.y(), offset.x())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        if event.button() == Qt.MouseButton.LeftButton and not self._is_dragging:
            self._select_pixel(event)


class AperturePane(SelectionPane):
    """Shows the weight of each view, with a dot on each open cell of `code`."""

    viewpoint_selected = pyqtSignal(float, float)

    def __init__(self, code: np.ndarray) -> None:
        super().__init__("Aperture")
        self._open_cell_centres = (np.argwhere(code) + 0.5) * _CELL_SIZE
        self.subtitle = "dots: the code"
        self.overlays.append(self._paint_code)
        self.pixel_selected.connect(self._select_viewpoint)

    def show_lens(self, lens: VirtualLens) -> None:
        weights = lens.compute_weights().reshape(GRID_SIZE, GRID_SIZE)
        cell = np.pad(np.ones((_CELL_SIZE - 2, _CELL_SIZE - 2)), 1)
        self.show_image(np.kron(50 + 190 * weights / weights.max(), cell).astype(np.uint8))

    def _select_viewpoint(self, y: int, x: int) -> None:
        self.viewpoint_selected.emit(*(position / _CELL_SIZE - 0.5 - GRID_CENTRE for position in (y, x)))

    def _paint_code(self, painter: QPainter, _: ImagePane) -> None:
        painter.setPen(QPen(QColor(theme.ACCENT), 7, cap=Qt.PenCapStyle.RoundCap))
        for row, column in self._open_cell_centres:
            painter.drawPoint(self.map_to_widget(row, column))
