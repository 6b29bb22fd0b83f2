"""A camera that faces a monitor: displays an image, waits for the display latency, and averages frames."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import cv2
import numpy as np

from flatview.acquisition.capture import start_capture
from flatview.calibrate.capture.averaged_frame import AveragedFrame, bin_frame, compute_mean_level
from flatview.calibrate.capture.controller import ProcedureController
from flatview.calibrate.capture.frame_source import (
    FRAME_TIMEOUT_SECONDS,
    FrameSource,
    LiveFrameSource,
    VirtualFrameSource,
)
from flatview.camera.base import Camera, CameraInfo
from flatview.camera.simulated import SimulatedCamera
from flatview.optics.frame import FULL_SCALE, CameraSettings, Frame
from flatview.simulation.monitor import MonitorConfig, SimulatedMonitor
from flatview.utils.errors import CalibrationError, CameraError, ParameterError
from flatview.utils.threads import single_threaded_libraries

MAX_LATENCY_SECONDS = 1.0
REPLAY_MESSAGE = "calibration requires a camera or the simulator; a replay cannot capture displayed patterns"

ShowImage = Callable[[np.ndarray], None]  # displays a uint8 grey or RGB image; returns once it is drawn


def check_camera_is_controllable(info: CameraInfo) -> tuple[float, float]:
    """Return the exposure range in ms. Raise CalibrationError for a source that has none."""
    if info.exposure_range_ms is None or len(info.shape) != 2:
        raise CalibrationError(REPLAY_MESSAGE)
    return info.exposure_range_ms


class Rig:
    """Synchronizes a frame source with a pattern display."""

    def __init__(
        self, frame_source: FrameSource, show_image: ShowImage, controller: ProcedureController | None = None
    ) -> None:
        self.exposure_range_ms = check_camera_is_controllable(frame_source.info)
        self.frame_source, self.show_image = frame_source, show_image
        self.controller = controller or ProcedureController()
        self.latency_seconds = MAX_LATENCY_SECONDS  # until it is measured
        self._settings = CameraSettings()

    def set_exposure(self, exposure_ms: float) -> float:
        """Set the exposure, the minimum gain and the maximum frame rate. Return the applied exposure."""
        source, info = self.frame_source, self.frame_source.info
        self._settings = CameraSettings(
            float(np.clip(exposure_ms, *self.exposure_range_ms)),
            info.gain_range_db[0] if info.gain_range_db else None,
            info.fps_range[1] if info.fps_range else None,
        )
        source.request_settings(self._settings)
        return self.read_frame_after(source.get_time()).settings.exposure_ms or exposure_ms

    def read_frame_after(self, start_time: float) -> Frame:
        """Return the next frame from `start_time` on that was taken with the requested settings."""
        source, expected = self.frame_source, self._settings
        deadline = max(start_time, source.get_time()) + FRAME_TIMEOUT_SECONDS
        while (frame := source.read_frame_after(start_time)).received_time < deadline:
            self.controller.raise_if_cancelled()
            actual = frame.settings
            if _is_close(actual.exposure_ms, expected.exposure_ms) and _is_close(
                actual.gain_db, expected.gain_db
            ):
                return frame
            source.request_settings(expected)
        raise CameraError(f"the camera does not apply the requested {expected}")

    def display_image(self, image: np.ndarray) -> float:
        """Show `image`, and return the time from which frames contain only that image."""
        self.show_image(image)
        return self.frame_source.get_time() + self.latency_seconds

    def capture_average(self, image: np.ndarray, frame_count: int) -> AveragedFrame:
        """Show `image` and average `frame_count` frames. One additional frame gives the noise estimate."""
        start_time = self.display_image(image)
        first = last = self.read_frame_after(start_time).raw
        mean, levels = np.zeros(first.shape, np.float32), [compute_mean_level(first)]
        for _ in range(frame_count):
            last = self.read_frame_after(start_time).raw
            cv2.accumulate(last, mean)
            levels.append(compute_mean_level(last))
        mean *= 1 / FULL_SCALE / frame_count
        difference = cv2.addWeighted(last, 1 / FULL_SCALE, first, -1 / FULL_SCALE, 0, dtype=cv2.CV_32F)
        noise_samples = difference[::3, ::3], bin_frame(difference)
        variance, binned_variance = (float(np.var(samples)) / 2 / frame_count for samples in noise_samples)
        return AveragedFrame(mean, frame_count, variance, binned_variance, float(np.ptp(levels)))


def _is_close(actual: float | None, expected: float | None) -> bool:
    return actual is None or expected is None or math.isclose(actual, expected, rel_tol=0.02, abs_tol=0.1)


def create_virtual_rig(
    camera: SimulatedCamera,
    monitor_config: MonitorConfig | None = None,
    controller: ProcedureController | None = None,
) -> Rig:
    """Return a rig on a virtual clock. A simulated monitor becomes `camera.scene`."""
    frame_source = VirtualFrameSource(camera)
    camera.scene = monitor = SimulatedMonitor(monitor_config, frame_source.get_time)
    return Rig(frame_source, monitor.show_image, controller)


@contextmanager
def open_rig(
    camera: Camera,
    show_image: ShowImage | None = None,
    controller: ProcedureController | None = None,
    virtual_clock: bool = False,
) -> Iterator[Rig]:
    """Yield a rig that streams from `camera` on its own capture thread.

    The simulator faces a simulated monitor, optionally on a virtual clock; other cameras need `show_image`.
    """
    if isinstance(camera, SimulatedCamera):
        if virtual_clock:
            yield create_virtual_rig(camera, controller=controller)
            return
        camera.scene = monitor = SimulatedMonitor()
        show_image = monitor.show_image
    if show_image is None:
        raise ParameterError("show_image is required for a camera other than the simulator")
    capture = start_capture(camera)
    try:
        with single_threaded_libraries, closing(LiveFrameSource(capture)) as frame_source:
            yield Rig(frame_source, show_image, controller)
    finally:
        capture.stop()
