"""Image widget with a title, zoom, pan and overlays."""

from collections.abc import Callable

import cv2
import numpy as np
from PyQt5.QtCore import QObject, QPointF, QRectF, QSize, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QWheelEvent
from PyQt5.QtWidgets import QSizePolicy, QWidget

from flatview.gui import theme

MAX_ZOOM = 64.0
TITLE_HEIGHT = 24
_MAX_INTERPOLATED_SCALE = 8  # screen pixels per image pixel; nearest-neighbour scaling above it

ImagePoint = tuple[float, float]  # (row, column), with pixel centres at integers


class Viewport(QObject):
    """The visible region of an image, in fractions of its size. Panes that share one zoom together."""

    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.zoom, self.origin = 1.0, QPointF()

    def set_view(self, origin: QPointF, zoom: float) -> None:
        """Set the zoom and the top-left corner, which is clamped so that the view stays inside the image."""
        self.zoom, limit = zoom, 1 - 1 / zoom
        self.origin = QPointF(min(max(origin.x(), 0), limit), min(max(origin.y(), 0), limit))
        self.changed.emit()

    def zoom_by(self, factor: float, anchor: QPointF | None = None) -> None:
        """Multiply the zoom by `factor` around `anchor` (fractions of the view; default: its centre)."""
        zoom = min(max(self.zoom * factor, 1), MAX_ZOOM)
        anchor = QPointF(0.5, 0.5) if anchor is None else anchor
        self.set_view(self.origin + anchor * (1 / self.zoom - 1 / zoom), zoom)

    def reset(self) -> None:
        self.set_view(QPointF(), 1)


class PaneTool:
    """Receives left-button drags on a pane. A click is a drag that ends where it begins."""

    def begin_drag(self, pane: "ImagePane", point: ImagePoint) -> None:
        """Handle a button press inside the image."""

    def continue_drag(self, pane: "ImagePane", point: ImagePoint) -> None:
        """Handle a pointer movement. `point` is clamped to the image."""

    def end_drag(self, pane: "ImagePane", point: ImagePoint) -> None:
        """Handle the button release. `point` is clamped to the image."""


class ImagePane(QWidget):
    """Wheel zooms, drag pans, double-click resets. Pixels are (row, column) indices into `image_shape`.

    While `tool` is set it receives left-button drags, and the middle button or Shift pans.
    Each of `overlays` is called with a painter that is clipped to the image.
    """

    hovered = pyqtSignal(object)  # (row, column), or None outside the image
    painted = pyqtSignal()
    reshaped = pyqtSignal()  # `image_shape` has changed

    def __init__(self, title: str, viewport: Viewport | None = None) -> None:
        super().__init__()
        self.title, self.subtitle, self.placeholder = title, "", "Waiting for a frame…"
        self.viewport = viewport or Viewport()
        self.overlays: list[Callable[[QPainter, ImagePane], None]] = []
        self.image_shape = (1, 1)
        self._pixels: np.ndarray | None = None
        self._header: tuple[object, ...] = ()  # determines the area outside the image
        self.tool: PaneTool | None = None
        self._dragged_tool: PaneTool | None = None
        self._drag_anchor: QPointF | None = None
        self.viewport.changed.connect(self.update)
        self.setMouseTracking(True)
        self.setMinimumSize(160, 160)
        self.setSizePolicy(QSizePolicy.Expanding, QSizePolicy.Expanding)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)

    def sizeHint(self) -> QSize:
        return QSize(512, 512 + TITLE_HEIGHT)

    def show_image(self, pixels: np.ndarray | None, shape: tuple[int, ...] | None = None) -> None:
        """Display uint8 RGB or grey `pixels`. For a thumbnail, `shape` is that of the full image."""
        if pixels is not None:
            height, width = (shape or pixels.shape)[:2]
            if self.image_shape != (height, width):
                self.image_shape = height, width
                self.reshaped.emit()
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGRA if pixels.ndim == 3 else cv2.COLOR_GRAY2BGRA)
        self._pixels = pixels
        if self._header == (header := (self.title, self.subtitle, self.image_shape)):
            self.update(self.get_image_rect().toRect())
        else:
            self._header = header
            self.update()

    def get_image_rect(self) -> QRectF:
        """Return the rectangle that the image occupies, in widget coordinates."""
        row_count, column_count = self.image_shape
        available_height = self.height() - TITLE_HEIGHT
        scale = min(self.width() / column_count, available_height / row_count)
        width, height = round(column_count * scale), round(row_count * scale)
        top = TITLE_HEIGHT + (available_height - height) // 2
        return QRectF((self.width() - width) // 2, top, width, height)

    def map_to_widget(self, row: float, column: float) -> QPointF:
        """Return the widget coordinates of the centre of a pixel."""
        image_point = QPointF((column + 0.5) / self.image_shape[1], (row + 0.5) / self.image_shape[0])
        view_point, rect = (image_point - self.viewport.origin) * self.viewport.zoom, self.get_image_rect()
        return rect.topLeft() + QPointF(view_point.x() * rect.width(), view_point.y() * rect.height())

    def map_to_view(self, point: QPointF) -> QPointF:
        """Convert widget coordinates to fractions of the visible region."""
        rect = self.get_image_rect()
        offset = point - rect.topLeft()
        return QPointF(offset.x() / max(rect.width(), 1), offset.y() / max(rect.height(), 1))

    def map_to_image(self, point: QPointF) -> ImagePoint:
        """Convert widget coordinates to image coordinates, clamped to the outermost pixel centres."""
        image_point = self.viewport.origin + self.map_to_view(point) / self.viewport.zoom
        shape = np.array(self.image_shape)
        row, column = np.clip(shape * (image_point.y(), image_point.x()) - 0.5, 0, shape - 1)
        return float(row), float(column)

    def find_pixel(self, point: QPointF) -> tuple[int, int] | None:
        """Return the (row, column) at widget coordinates `point`, or None outside the image."""
        view_point = self.map_to_view(point)
        if self._pixels is None or not (0 <= view_point.x() < 1 and 0 <= view_point.y() < 1):
            return None
        image_point = self.viewport.origin + view_point / self.viewport.zoom
        return int(image_point.y() * self.image_shape[0]), int(image_point.x() * self.image_shape[1])

    def paintEvent(self, event: QPaintEvent | None) -> None:
        rect = self.get_image_rect()
        with QPainter(self) as painter:
            if self._pixels is None or event is None or not rect.contains(QRectF(event.rect())):
                painter.fillRect(self.rect(), QColor(theme.BACKGROUND))
                self._paint_titles(painter, rect.adjusted(2, -TITLE_HEIGHT, -2, -rect.height()))
            if self._pixels is None:
                painter.fillRect(rect, QColor(theme.BASE))
                painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, self.placeholder)
                return
            self._paint_image(painter, rect, self._pixels)
        self.painted.emit()

    def _paint_titles(self, painter: QPainter, rect: QRectF) -> None:
        bold_font = self.font()
        bold_font.setBold(True)
        painter.setFont(bold_font)
        painter.setPen(QColor(theme.TEXT))
        title_rect = painter.drawText(rect, Qt.AlignmentFlag.AlignVCenter, self.title)
        subtitle = self.subtitle + (f"   ×{self.viewport.zoom:.1f}" if self.viewport.zoom > 1 else "")
        available_width = int(rect.width() - title_rect.width()) - 12
        painter.setFont(self.font())
        painter.setPen(QColor(theme.MUTED))
        subtitle = painter.fontMetrics().elidedText(subtitle, Qt.TextElideMode.ElideMiddle, available_width)
        painter.drawText(rect, int(Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight), subtitle)

    def _paint_image(self, painter: QPainter, rect: QRectF, pixels: np.ndarray) -> None:
        height, width = pixels.shape[:2]
        origin, zoom = self.viewport.origin, self.viewport.zoom
        source_rect = QRectF(origin.x() * width, origin.y() * height, width / zoom, height / zoom)
        is_interpolated = rect.width() < _MAX_INTERPOLATED_SCALE * source_rect.width()
        if is_interpolated and zoom == 1:  # OpenCV releases the GIL while it scales; QPainter does not
            size = (rect.size() * self.devicePixelRatioF()).toSize()
            width, height = max(size.width(), 1), max(size.height(), 1)
            pixels, source_rect = cv2.resize(pixels, (width, height)), QRectF(0, 0, width, height)
        painter.setRenderHint(QPainter.SmoothPixmapTransform, is_interpolated and zoom > 1)
        image = QImage(pixels.data, width, height, pixels.strides[0], QImage.Format_RGB32)
        painter.drawImage(rect, image, source_rect)
        painter.setRenderHint(QPainter.SmoothPixmapTransform, is_interpolated)
        painter.setClipRect(rect)
        painter.setRenderHint(QPainter.Antialiasing)
        for overlay in self.overlays:
            painter.save()
            overlay(painter, self)
            painter.restore()

    def wheelEvent(self, event: QWheelEvent) -> None:
        self.viewport.zoom_by(1.25 ** (event.angleDelta().y() / 120), self.map_to_view(event.position()))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point, is_left = event.localPos(), event.button() == Qt.MouseButton.LeftButton
        if self.tool and is_left and not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            if self.find_pixel(point):
                self._dragged_tool = self.tool
                self.tool.begin_drag(self, self.map_to_image(point))
        elif is_left or event.button() == Qt.MouseButton.MiddleButton:
            self._drag_anchor = self.viewport.origin + self.map_to_view(point) / self.viewport.zoom

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        tool, self._dragged_tool, self._drag_anchor = self._dragged_tool, None, None
        if tool:
            tool.end_drag(self, self.map_to_image(event.localPos()))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.viewport.reset()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._dragged_tool:
            self._dragged_tool.continue_drag(self, self.map_to_image(event.localPos()))
        elif self._drag_anchor is not None:
            zoom = self.viewport.zoom
            self.viewport.set_view(self._drag_anchor - self.map_to_view(event.localPos()) / zoom, zoom)
        self.hovered.emit(self.find_pixel(event.localPos()))

    def leaveEvent(self, event: object) -> None:
        self.hovered.emit(None)
