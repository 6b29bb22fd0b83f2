"""Export of the panes as a labelled figure for a publication."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from PyQt5.QtCore import QMarginsF, QRect, QRectF, QSize, QSizeF, Qt
from PyQt5.QtGui import QFont, QFontMetrics, QImage, QPageSize, QPaintDevice, QPainter, QPdfWriter

from flatview.camera.base import CameraInfo
from flatview.gui.dialogs import ask_output_path
from flatview.gui.feature import Feature
from flatview.gui.layout import ViewerPanes, WindowLayout
from flatview.gui.notifier import Notifier
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action
from flatview.live.result import DifferenceView, LiveResult, PaneView, describe_settings
from flatview.utils.errors import OutputPathError
from flatview.utils.images import enlarge_image
from flatview.utils.output import OutputGuard, write_atomically

_NAME_FILTER = "Figures (*.png *.pdf)"
_DOTS_PER_INCH = 300
_METRES_PER_INCH = 0.0254
# In dots: each panel is 87 mm wide, and the text is about 11 and 8 points high.
_PANEL_WIDTH, _SPACING, _TITLE_SIZE, _TEXT_SIZE = 1024, 24, 46, 34
_MAX_INTERPOLATED_SCALE = 16  # dots per image pixel; above it, pixels are drawn as squares
_TEXT_FLAGS = int(Qt.TextFlag.TextWordWrap)


class Figure:
    """Panels side by side on white, each with its title and parameters, above one caption."""

    def __init__(self, panels: Sequence[PaneView | DifferenceView], caption: str, region: QRectF) -> None:
        """`region` is the part of each image to show, in fractions of its size."""
        self.caption = caption
        width = len(panels) * (_PANEL_WIDTH + _SPACING) + _SPACING
        lefts = range(_SPACING, width, _PANEL_WIDTH + _SPACING)
        self._texts: list[tuple[QRect, QFont, str]] = []
        titles = [f"({letter}) {panel.title}" for letter, panel in zip(ascii_lowercase, panels, strict=False)]
        top = self._add_texts(titles, lefts, _SPACING, _PANEL_WIDTH, is_title=True)
        self._images = []
        for left, panel in zip(lefts, panels, strict=True):
            pixels = _crop_image(panel.pixels, region)
            height = round(_PANEL_WIDTH * pixels.shape[0] / pixels.shape[1])
            self._images.append((QRect(left, top, _PANEL_WIDTH, height), pixels))
        top += max(rect.height() for rect, _ in self._images) + _SPACING // 2
        top = self._add_texts([panel.subtitle for panel in panels], lefts, top, _PANEL_WIDTH)
        top = self._add_texts([caption], lefts, top + _SPACING // 2, width - 2 * _SPACING)
        self.size = QSize(width, top + _SPACING // 2)

    def save_file(self, path: Path, guard: OutputGuard) -> None:
        """Write a PNG at 300 dpi, or a PDF of the same size whose text remains text."""
        if path.suffix.lower() not in (".png", ".pdf"):
            raise OutputPathError(f"{path}: unsupported figure suffix {path.suffix!r}; expected .png or .pdf")
        with write_atomically(path, guard) as temporary_path:
            temporary_path.touch()  # raises OSError with the cause, which Qt does not report
            if path.suffix.lower() == ".pdf":
                writer = QPdfWriter(str(temporary_path))
                writer.setResolution(_DOTS_PER_INCH)
                inches = QSizeF(self.size) / _DOTS_PER_INCH
                writer.setPageSize(QPageSize(inches, QPageSize.Inch, matchPolicy=QPageSize.ExactMatch))
                writer.setPageMargins(QMarginsF())
                self._paint_contents(writer)
                return
            image = QImage(self.size, QImage.Format_ARGB32_Premultiplied)
            image.setDotsPerMeterX(round(_DOTS_PER_INCH / _METRES_PER_INCH))
            image.setDotsPerMeterY(image.dotsPerMeterX())
            image.fill(Qt.GlobalColor.white)
            self._paint_contents(image)
            if not image.convertToFormat(QImage.Format_RGB888).save(str(temporary_path)):
                raise OutputPathError(f"{path}: could not be written; check the free disk space")

    def _add_texts(self, texts: list[str], lefts: range, top: int, width: int, is_title: bool = False) -> int:
        """Lay out one row of wrapped texts, and return the top of the next row."""
        font = QFont()
        font.setPixelSize(_TITLE_SIZE if is_title else _TEXT_SIZE)
        font.setBold(is_title)
        metrics = QFontMetrics(font)
        height = max(metrics.boundingRect(0, 0, width, 0, _TEXT_FLAGS, text).height() for text in texts)
        self._texts += [
            (QRect(left, top, width, height), font, text) for left, text in zip(lefts, texts, strict=False)
        ]
        return top + height + _SPACING // 2

    def _paint_contents(self, device: QPaintDevice) -> None:
        with QPainter(device) as painter:
            painter.setRenderHint(QPainter.LosslessImageRendering)
            painter.setPen(Qt.GlobalColor.black)
            for rect, font, text in self._texts:
                painter.setFont(font)
                painter.drawText(rect, _TEXT_FLAGS | Qt.TextFlag.TextDontClip, text)
            for rect, pixels in self._images:
                if rect.width() <= _MAX_INTERPOLATED_SCALE * pixels.shape[1]:
                    pixels = enlarge_image(pixels, (rect.height(), rect.width()))
                height, width = pixels.shape[:2]
                painter.drawImage(
                    rect, QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format_RGB888).copy()
                )


def _crop_image(pixels: np.ndarray, region: QRectF) -> np.ndarray:
    height, width = pixels.shape[:2]
    top, left = int(region.top() * height), int(region.left() * width)
    row_count, column_count = max(round(region.height() * height), 1), max(round(region.width() * width), 1)
    return pixels[top : top + row_count, left : left + column_count]


def create_figure(result: LiveResult, info: CameraInfo, region: QRectF) -> Figure:
    """Return the figure of the panes of `result`, which came from the source `info`."""
    fields = (
        "SIMULATED: not a capture of a real camera" if info.simulated else "",
        result.frame.name or info.identity,
        describe_settings(result.frame.settings),
        f"detail ×{1 / region.width():.1f}" if region.width() < 1 else "",
    )
    panels: list[PaneView | DifferenceView] = [*result.views, *filter(None, [result.difference])]
    return Figure(panels, " · ".join(filter(None, fields)), region)


class FigureFeature(Feature):
    def __init__(
        self, state: ViewerState, layout: WindowLayout, panes: ViewerPanes, notifier: Notifier
    ) -> None:
        self._state, self._viewport, self._notifier = state, panes.viewport, notifier
        self._parent = layout.dialog_parent
        self.action = add_action(
            layout.menus["File"],
            "Save the view as a figure…",
            self._save_figure,
            "Ctrl+E",
            icon="image-frame",
        )
        self.action.setIconText("Figure…")

    def _save_figure(self) -> None:
        state, size = self._state, QSizeF(1, 1) / self._viewport.zoom
        if state.result is None:
            self._notifier.show_error("There is no image to save yet")
            return
        figure = create_figure(state.result, state.session.info, QRectF(self._viewport.origin, size))
        suggested_path, input_paths = (
            state.settings.output_directory / "figure.png",
            state.session.input_paths,
        )
        if output := ask_output_path(
            self._parent, "Save the figure", suggested_path, input_paths, _NAME_FILTER
        ):
            state.tasks.submit(
                partial(figure.save_file, *output), lambda _: self._notifier.show_status(f"Saved {output[0]}")
            )
