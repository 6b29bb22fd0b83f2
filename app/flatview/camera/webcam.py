"""A webcam, through OpenCV. Its frames are processed and compressed, so they are only nearly linear."""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np

from flatview.camera.base import CameraInfo, CameraLostError, IncompleteFrameError
from flatview.optics.frame import FULL_SCALE, CameraSettings, Frame, RGBFrame
from flatview.utils.errors import format_shape

WEBCAM_MODEL = "Webcam"
NOT_RAW_WARNING = (
    "Webcam frames are not raw: their sRGB gamma is undone, but the webcam's demosaicing, denoising, "
    "sharpening and compression remain"
)
EXPOSURE_RANGE_MS = (0.1, 500.0)  # OpenCV does not report the device's range
SETTLING_FRAME_COUNT = 6  # the driver queues four frames, and a change has a latency of two


class _ExposureControl(NamedTuple):
    """A backend's meaning of CAP_PROP_AUTO_EXPOSURE and CAP_PROP_EXPOSURE."""

    manual_mode: int
    automatic_mode: int
    convert_to_ms: Callable[[float], float]
    convert_from_ms: Callable[[float], float]


_EXPOSURE_CONTROLS = {
    "V4L2": _ExposureControl(1, 3, lambda value: value / 10, lambda ms: round(10 * ms)),
    "DSHOW": _ExposureControl(0, 1, lambda value: 1000 * 2**value, lambda ms: round(math.log2(ms / 1000))),
}


def _create_decoding_table() -> np.ndarray:
    """Return the linear uint16 value of each 8-bit sRGB code."""
    codes = np.arange(256) / 255
    linear = np.where(codes <= 0.04045, codes / 12.92, ((codes + 0.055) / 1.055) ** 2.4)
    return np.round(FULL_SCALE * linear).astype(np.uint16)


class WebcamCamera:
    """The webcam with OpenCV's `index`, at `shape` (height, width) if it offers that, else at its default.

    Where the backend allows it, exposure is manual and white balance is fixed until `close`.
    """

    def __init__(self, index: int, shape: tuple[int, ...] | None = None, fps: float | None = None) -> None:
        self.index, self._requested_shape = index, shape
        self._requested_settings, self._applied_settings = CameraSettings(fps=fps), CameraSettings()
        self._capture: Any = None
        self._exposure_control: _ExposureControl | None = None
        self._previous_properties: dict[int, float] = {}
        self._decoding_table = _create_decoding_table()
        self._next_id = self._unsettled_frame_count = 0

    def open(self) -> CameraInfo:
        backend = cv2.CAP_DSHOW if sys.platform == "win32" else cv2.CAP_ANY
        self._capture = capture = cv2.VideoCapture(self.index, backend)
        if not capture.isOpened():
            self.close()
            raise CameraLostError(f"webcam {self.index} is not attached, or another program uses it")
        height, width = self._requested_shape or (None, None)
        properties = {cv2.CAP_PROP_FRAME_WIDTH: width, cv2.CAP_PROP_FRAME_HEIGHT: height}
        for key, value in (properties | {cv2.CAP_PROP_FPS: self._requested_settings.fps}).items():
            if value:
                capture.set(key, value)
        self._shape = self._read_pixels().shape[:2]
        self._disable_automatic_controls()
        self._applied_settings = CameraSettings(fps=max(capture.get(cv2.CAP_PROP_FPS), 0) or None)
        self.configure(CameraSettings())
        self._next_id = 0
        return CameraInfo(
            kind="camera",
            model=WEBCAM_MODEL,
            serial=str(self.index),
            shape=self._shape,
            exposure_range_ms=EXPOSURE_RANGE_MS if self._exposure_control else None,
            notes=(NOT_RAW_WARNING,),
            warnings=(NOT_RAW_WARNING,),
            is_raw=False,
        )

    def _disable_automatic_controls(self) -> None:
        capture = self._capture
        if (automatic := capture.get(cv2.CAP_PROP_AUTO_WB)) > 0 and capture.set(cv2.CAP_PROP_AUTO_WB, 0):
            self._previous_properties[cv2.CAP_PROP_AUTO_WB] = automatic
        control = _EXPOSURE_CONTROLS.get(capture.getBackendName())
        exposure, mode = capture.get(cv2.CAP_PROP_EXPOSURE), capture.get(cv2.CAP_PROP_AUTO_EXPOSURE)
        if control and capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, control.manual_mode):
            self._exposure_control = control
            self._previous_properties[cv2.CAP_PROP_EXPOSURE] = exposure
            # DirectShow cannot read the mode, and returns -1.
            previous_mode = mode if mode >= 0 else control.automatic_mode
            self._previous_properties[cv2.CAP_PROP_AUTO_EXPOSURE] = previous_mode

    def configure(self, request: CameraSettings) -> CameraSettings:
        self._requested_settings = self._requested_settings.merge(request)
        if control := self._exposure_control:
            if (requested_ms := self._requested_settings.exposure_ms) is not None:
                value = control.convert_from_ms(float(np.clip(requested_ms, *EXPOSURE_RANGE_MS)))
                self._capture.set(cv2.CAP_PROP_EXPOSURE, value)
            exposure_ms = control.convert_to_ms(self._capture.get(cv2.CAP_PROP_EXPOSURE))
            if exposure_ms != self._applied_settings.exposure_ms:
                self._applied_settings = CameraSettings(exposure_ms, fps=self._applied_settings.fps)
                self._unsettled_frame_count = SETTLING_FRAME_COUNT
        return self._applied_settings

    def read_frame(self, timeout: float) -> Frame | None:
        """Return the next frame. OpenCV applies its own timeout instead of `timeout`."""
        pixels = self._read_pixels()
        if pixels.shape[:2] != self._shape:
            raise IncompleteFrameError(f"a frame arrived as {format_shape(pixels.shape)}")
        rgb = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.ndim == 3 else cv2.COLOR_GRAY2RGB)
        settings = self._applied_settings
        if self._unsettled_frame_count:
            settings, self._unsettled_frame_count = (
                CameraSettings(fps=settings.fps),
                self._unsettled_frame_count - 1,
            )
        self._next_id += 1
        return RGBFrame(cv2.LUT(rgb, self._decoding_table), self._next_id - 1, settings)

    def _read_pixels(self) -> np.ndarray:
        is_read, pixels = self._capture.read()
        if not is_read:
            raise CameraLostError(f"webcam {self.index} sends no frames; another program may use it")
        return pixels

    def close(self) -> None:
        if self._capture is not None:
            for key, value in self._previous_properties.items():
                self._capture.set(key, value)
            self._capture.release()
        self._capture, self._exposure_control, self._previous_properties = None, None, {}
