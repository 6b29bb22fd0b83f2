"""The mouse tool that draws and edits a line or a rectangle."""

from collections.abc import Callable

import numpy as np
from PyQt5.QtCore import QLineF, QPointF, QRectF
from PyQt5.QtGui import QColor, QPainter, QPen

from flatview.gui import theme
from flatview.gui.pane import ImagePane, ImagePoint, PaneTool
from flatview.live.measuring import Selection

_GRAB_DISTANCE = 8  # in screen pixels
_HANDLE_RADIUS = 3


class SelectionTool(PaneTool):
    """A drag on a handle moves that handle, one on the shape moves the shape, and any other draws anew."""

    def __init__(self, is_line: bool, on_change: Callable[[], None]) -> None:
        self.selection: Selection | None = None
        self._is_line, self._on_change = is_line, on_change
        self._points = np.zeros((2, 2))  # at the start of the drag
        self._is_dragged = np.zeros((2, 2), bool)  # the coordinates of `_points` that follow the pointer
        self._anchor = np.zeros(2)

    def begin_drag(self, pane: ImagePane, point: ImagePoint) -> None:
        self._anchor = np.array(point)
        if self.selection and (is_dragged := self._find_dragged_coordinates(pane, point)) is not None:
            self._points, self._is_dragged = self.selection.get_points(pane.image_shape), is_dragged
        else:
            self._points, self._is_dragged = np.array([point, point]), np.array([[False] * 2, [True] * 2])

    def continue_drag(self, pane: ImagePane, point: ImagePoint) -> None:
        shift = point - self._anchor
        if not shift.any():
            return
        if self._is_dragged.all():  # the shape keeps its size at the image's border
            shift = np.clip(shift, -self._points.min(axis=0), pane.image_shape - self._points.max(axis=0) - 1)
        start, end = (self._points + self._is_dragged * shift).tolist()
        self.selection = Selection(tuple(start), tuple(end), pane.image_shape)
        self._on_change()

    def paint_selection(self, painter: QPainter, pane: ImagePane, colour: str) -> None:
        if not self.selection:
            return
        first, last = self._map_points(pane)
        for pen in QPen(QColor(theme.BASE), 3.5), QPen(QColor(colour), 1.5):  # visible on any background
            painter.setPen(pen)
            if self._is_line:
                painter.drawLine(first, last)
            else:
                painter.drawRect(QRectF(first, last))
        for index, (row, column) in enumerate(self._get_handles()):
            painter.setBrush(QColor(theme.BASE if self._is_line and index else colour))
            centre = QPointF((first, last)[column].x(), (first, last)[row].y())
            painter.drawEllipse(centre, _HANDLE_RADIUS, _HANDLE_RADIUS)

    def _get_handles(self) -> list[tuple[int, int]]:
        """Return, for each handle, the indices of the points that give its row and its column."""
        return [(0, 0), (1, 1)] if self._is_line else [(0, 0), (1, 1), (0, 1), (1, 0)]

    def _map_points(self, pane: ImagePane) -> list[QPointF]:
        """Return the widget coordinates of the line's ends, or of the rectangle's outer corners."""
        assert self.selection
        points = self.selection.get_points(pane.image_shape)
        if not self._is_line:
            is_first = points[0] <= points[1]
            points = np.rint(points) + np.where([is_first, ~is_first], -0.5, 0.5)
        return [pane.map_to_widget(*point) for point in points]

    def _find_dragged_coordinates(self, pane: ImagePane, point: ImagePoint) -> np.ndarray | None:
        pointer, ends = pane.map_to_widget(*point), self._map_points(pane)
        for row, column in self._get_handles():
            if QLineF(pointer, QPointF(ends[column].x(), ends[row].y())).length() <= _GRAB_DISTANCE:
                return np.arange(2)[:, None] == (row, column)
        if self._is_line:
            line = QLineF(*ends)
            fraction = QPointF.dotProduct(pointer - ends[0], ends[1] - ends[0]) / max(line.length() ** 2, 1)
            is_hit = QLineF(pointer, line.pointAt(min(max(fraction, 0), 1))).length() <= _GRAB_DISTANCE
        else:
            is_hit = QRectF(*ends).normalized().contains(pointer)
        return np.ones((2, 2), bool) if is_hit else None
