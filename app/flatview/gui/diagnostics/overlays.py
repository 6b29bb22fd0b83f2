"""Overlays that the diagnostics paint on the panes."""

import numpy as np
from PyQt5.QtCore import QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QImage, QPainter, QPen

from flatview.diagnose.diagnosis import format_percentage
from flatview.diagnose.exposure import find_clipped_blocks
from flatview.diagnose.tracking import TrackedSource
from flatview.gui import theme
from flatview.gui.pane import ImagePane
from flatview.live.diagnostics import DiagnosedResult

_SOURCE_COLOURS = ("#ffd24a", "#5ee0e6", "#ff8ad8", "#9be564")
_MIN_MARKER_RADIUS = 12  # screen pixels
_WARNING_ALPHA = 140
_CLIPPED_ARGB = 0xFFFF00FF  # magenta, which does not occur in raw frames
_CLIPPED_BLOCK_SIZE = 4  # sensor pixels per mark, unless the pane is zoomed in


def get_source_colour(source_id: int) -> str:
    return _SOURCE_COLOURS[(source_id - 1) % len(_SOURCE_COLOURS)]


class SourceMarkerOverlay:
    """A labelled circle around each source; dashed and on the nearest edge for one outside the field."""

    def __init__(self) -> None:
        self.sources: tuple[TrackedSource, ...] = ()
        self.is_visible = True

    def __call__(self, painter: QPainter, pane: ImagePane) -> None:
        rect, (height, width) = pane.get_image_rect(), pane.image_shape
        for tracked in self.sources if self.is_visible else ():
            source = tracked.source
            row, column = min(max(source.row, 0), height - 1), min(max(source.column, 0), width - 1)
            centre = pane.map_to_widget(row, column)
            if not rect.contains(centre):
                continue
            edge = pane.map_to_widget(row, column + 2 * tracked.size + 2)
            radius = max(edge.x() - centre.x(), _MIN_MARKER_RADIUS)
            line_style = Qt.PenStyle.DashLine if tracked.is_outside else Qt.PenStyle.SolidLine
            painter.setPen(QPen(QColor(get_source_colour(tracked.id)), 1.5, line_style))
            painter.drawEllipse(centre, radius, radius)
            text = f"{tracked.id}: {format_percentage(source.light_fraction)}"
            label = QRectF(painter.fontMetrics().boundingRect(text)).adjusted(-3, 0, 3, 0)
            direction = 1 if centre.x() + radius + label.width() < rect.right() else -1
            y = min(max(centre.y() - radius, rect.top() + label.height()), rect.bottom() - label.height())
            label.moveCenter(QPointF(centre.x() + direction * (radius + label.width() / 2), y))
            painter.fillRect(label, QColor(theme.BASE))
            painter.drawText(label, Qt.AlignmentFlag.AlignCenter, text)


class WarningOverlay:
    """Dim an unreliable image and display `text` on it. Inactive while `text` is empty."""

    def __init__(self) -> None:
        self.text = ""

    def __call__(self, painter: QPainter, pane: ImagePane) -> None:
        if self.text:
            painter.fillRect(pane.get_image_rect(), QColor(0, 0, 0, _WARNING_ALPHA))
            font = painter.font()
            font.setBold(True)
            font.setPointSize(13)
            painter.setFont(font)
            painter.setPen(QColor(theme.TEXT))
            painter.drawText(pane.get_image_rect(), Qt.AlignmentFlag.AlignCenter, self.text)


class ClippingOverlay:
    """Mark the saturated pixels of the raw frame."""

    def __init__(self) -> None:
        self.argb: np.ndarray | None = None

    def update_marks(self, diagnosed: DiagnosedResult, pane: ImagePane) -> None:
        if diagnosed.diagnosis.exposure.clipped_fractions.any():
            block_size = 1 if pane.viewport.zoom >= _CLIPPED_BLOCK_SIZE else _CLIPPED_BLOCK_SIZE
            self.argb = find_clipped_blocks(diagnosed.result.frame.raw, block_size) * np.uint32(_CLIPPED_ARGB)
            pane.update()
        elif self.argb is not None:
            self.argb = None
            pane.update()

    def __call__(self, painter: QPainter, pane: ImagePane) -> None:
        if self.argb is not None:
            image = QImage(
                self.argb.data, self.argb.shape[1], len(self.argb), QImage.Format_ARGB32_Premultiplied
            )
            bottom_right = pane.map_to_widget(pane.image_shape[0] - 0.5, pane.image_shape[1] - 0.5)
            painter.drawImage(QRectF(pane.map_to_widget(-0.5, -0.5), bottom_right), image)
