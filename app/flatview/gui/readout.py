"""Status bar readout of the pixel under the cursor."""

from functools import partial
from pathlib import Path

import numpy as np
from PyQt5.QtWidgets import QSizePolicy

from flatview.gui.feature import Feature
from flatview.gui.layout import ViewerPanes, WindowLayout
from flatview.gui.state import ViewerState
from flatview.gui.widgets import create_label
from flatview.io.calibration_file import get_bundled_calibration_path
from flatview.live.result import LiveResult
from flatview.optics.bayer import MONOCHROME, PLANE_NAMES, get_plane_offsets
from flatview.optics.frame import FULL_SCALE, PlanarFrame, RGBFrame
from flatview.utils.images import to_float32


class PixelReadout(Feature):
    """Show a pixel's values as a snapshot would store them, or else the calibration in use."""

    def __init__(self, state: ViewerState, layout: WindowLayout, panes: ViewerPanes) -> None:
        self._state, self._bundled_path = state, get_bundled_calibration_path()
        self._pixel: tuple[int, int] | None = None
        self._is_raw_pixel = False
        self._file_images: list[tuple[str, np.ndarray]] = []  # rendered per refresh, not per mouse move
        self.label = create_label()
        self.label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
        layout.add_status_widget(self.label)
        for pane in (*panes.views, panes.raw):
            pane.hovered.connect(partial(self._show_pixel, pane is panes.raw))

    def refresh(self) -> None:
        self._file_images = []
        self._show_pixel(self._is_raw_pixel, self._pixel)

    def _show_pixel(self, is_raw_pixel: bool, pixel: tuple[int, int] | None) -> None:
        self._is_raw_pixel, self._pixel = is_raw_pixel, pixel
        if (result := self._state.result) and pixel:
            values = _format_raw_pixel(result, *pixel) if is_raw_pixel else self._format_pixel(result, *pixel)
            self.label.setText(f"x {pixel[1]}, y {pixel[0]}   {values}")
        elif path := self._state.session.pipeline.calibration_path:
            is_bundled = path == self._bundled_path
            self.label.setText(
                f"Calibration: {'bundled (Rice prototype)' if is_bundled else Path(*path.parts[-2:])}"
            )
        else:
            self.label.setText("Calibration: modified, and not saved")

    def _format_pixel(self, result: LiveResult, row: int, column: int) -> str:
        if not self._file_images:
            self._file_images = [(view.title, view.render_file_image()) for view in result.views]
        return "   ".join(
            f"{title} {_format_values(image[row, column])}"
            for title, image in self._file_images
            if row < image.shape[0] and column < image.shape[1]
        )


def _format_raw_pixel(result: LiveResult, row: int, column: int) -> str:
    raw = result.frame.raw
    height, width = raw.shape[1:] if isinstance(result.frame, PlanarFrame) else raw.shape[:2]
    if row >= height or column >= width:
        return ""
    if isinstance(result.frame, PlanarFrame):
        return f"Planes {' '.join(PLANE_NAMES)}: {_format_values(raw[:, row, column])}"
    if isinstance(result.frame, RGBFrame):
        return f"Linear RGB: {_format_values(to_float32(raw[row, column]))} of full scale"
    plane_name = PLANE_NAMES[get_plane_offsets(result.bayer).index((row % 2, column % 2))]
    value, full_scale = raw[row, column], FULL_SCALE if raw.dtype == np.uint16 else 1
    label = "Level" if result.bayer == MONOCHROME else f"Plane {plane_name}"
    return f"{label}: {value:g} ({value / full_scale:.1%} of full scale)"


def _format_values(values: np.ndarray) -> str:
    return " ".join(f"{value:.3f}" for value in values)
