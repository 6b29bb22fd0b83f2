"""Display of each result in the reconstruction panes and the raw pane."""

import time
from functools import partial

import cv2
import numpy as np

from flatview.gui.feature import Feature
from flatview.gui.layout import ViewerPanes, WindowLayout
from flatview.gui.pane import ImagePane
from flatview.gui.state import ViewerState
from flatview.gui.widgets import add_action
from flatview.live.result import LiveResult
from flatview.optics.bayer import MONOCHROME
from flatview.optics.frame import RawFrame

_ZOOM_STEP = 1.5
_MIN_MOSAIC_ZOOM = 2
_THUMBNAIL_WIDTH = 320
_STRETCH_SIGMAS = 3.5
_MIN_RAW_INTERVAL_S = 0.075  # the raw pane shows every fifth frame at 60 fps


class DisplayFeature(Feature):
    """Fill the panes, and count a frame as drawn once every reconstruction pane has painted it."""

    def __init__(self, state: ViewerState, layout: WindowLayout, panes: ViewerPanes) -> None:
        self._state, self._panes = state, panes
        self._unpainted_panes: set[ImagePane] = set()
        self._raw_due_time, self._is_raw_stale = 0.0, False
        for pane, config in zip(panes.views, state.session.worker.options.panes, strict=True):
            pane.title = config.title
            pane.painted.connect(partial(self._count_painted_pane, pane))
        panes.raw.viewport.changed.connect(self._show_raw_frame)
        menu, window = layout.menus["View"], layout.dialog_parent
        add_action(
            menu, "Zoom in", partial(panes.viewport.zoom_by, _ZOOM_STEP), "+", icon="magnify-plus-outline"
        )
        add_action(
            menu,
            "Zoom out",
            partial(panes.viewport.zoom_by, 1 / _ZOOM_STEP),
            "-",
            icon="magnify-minus-outline",
        )
        add_action(menu, "Whole image", panes.viewport.reset, "0", icon="fit-to-screen-outline")
        add_action(
            menu, "Stretch the raw frame's contrast", self._set_stretch, "X", state.settings.stretch_raw
        )
        add_action(
            menu,
            "Full screen",
            lambda on: (window.showFullScreen if on else window.showNormal)(),
            "F11",
            False,
        )
        menu.addSeparator()

    def show_result(self, result: LiveResult) -> None:
        for pane, view in zip(self._panes.views, result.views, strict=True):
            pane.title, pane.subtitle = view.title, view.subtitle
            pane.show_image(view.pixels)
        pane, difference = self._panes.difference, result.difference
        pane.setVisible(difference is not None)
        if difference:
            pane.title, pane.subtitle = difference.title, difference.subtitle
            pane.show_image(difference.pixels)
        self._unpainted_panes = set(self._panes.views)
        self._is_raw_stale = True
        self.refresh()

    def refresh(self) -> None:
        if self._is_raw_stale and (
            self._state.session.is_paused or time.perf_counter() >= self._raw_due_time
        ):
            self._show_raw_frame()

    def sync_source(self) -> None:
        self._raw_due_time = 0.0
        if self._state.result is None:
            for pane in (*self._panes.views, self._panes.difference, self._panes.raw):
                pane.subtitle = ""
                pane.show_image(None)

    def _set_stretch(self, enabled: bool) -> None:
        self._state.settings.stretch_raw = enabled
        self._show_raw_frame()

    def _show_raw_frame(self) -> None:
        if not (result := self._state.result):
            return
        self._raw_due_time, self._is_raw_stale = time.perf_counter() + _MIN_RAW_INTERVAL_S, False
        pane, frame, count = self._panes.raw, result.frame, result.averaged_count
        is_zoomed, shape = pane.viewport.zoom >= _MIN_MOSAIC_ZOOM, frame.raw.shape[:2]
        if isinstance(frame, RawFrame) and (is_zoomed or result.bayer == MONOCHROME):
            channels = [frame.raw]
        else:
            blue, green, _, red = frame.get_planes(result.bayer)
            channels, shape = [red, green, blue], shape if isinstance(frame, RawFrame) else red.shape
        step = 1 if is_zoomed else max(round(channels[0].shape[1] / _THUMBNAIL_WIDTH), 1)
        channels = [np.ascontiguousarray(channel[::step, ::step]) for channel in channels]
        pixels = cv2.merge(
            [_scale_to_uint8(channel, self._state.settings.stretch_raw) for channel in channels]
        )
        pane.subtitle = f"mean of {count}" if count > 1 else frame.name or f"#{frame.id}"
        pane.show_image(pixels, shape)

    def _count_painted_pane(self, pane: ImagePane) -> None:
        if pane in self._unpainted_panes:
            self._unpainted_panes.remove(pane)
            if not self._unpainted_panes and self._state.result:
                self._state.statistics.count_drawn_frame(self._state.result.frame.received_time)


def _scale_to_uint8(samples: np.ndarray, stretch: bool) -> np.ndarray:
    """Map the full scale, or with `stretch` the mean ± 3.5 σ, to 0..255."""
    if not stretch:
        return cv2.convertScaleAbs(samples, alpha=255 if samples.dtype.kind == "f" else 1 / 257)
    mean, std = (value.item() for value in cv2.meanStdDev(samples))
    gain = 128 / (_STRETCH_SIGMAS * std + 1e-9)
    return cv2.addWeighted(samples, gain, samples, 0, 128 - gain * mean, dtype=cv2.CV_8U)
