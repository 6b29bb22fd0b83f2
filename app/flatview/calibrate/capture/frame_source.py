"""Frame sources whose timestamps share a clock with the pattern display."""

import math
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from flatview.acquisition.capture import CaptureThread
from flatview.camera.base import Camera, CameraInfo
from flatview.camera.mode import AcquisitionMode
from flatview.camera.simulated import SimulatedCamera
from flatview.optics.frame import CameraSettings, Frame
from flatview.utils.errors import CameraError

FRAME_TIMEOUT_SECONDS = 15.0
_QUEUE_LENGTH = 16
_CLOCK_SAMPLE_COUNT = 600


class FrameSource(Protocol):
    info: CameraInfo

    @property
    def camera(self) -> Camera: ...

    def get_time(self) -> float:
        """Return the current time in seconds, on the clock of `Frame.received_time`."""

    def read_frame_after(self, start_time: float) -> Frame:
        """Return the next unread frame with `received_time` >= `start_time`."""

    def request_settings(self, settings: CameraSettings) -> None: ...


class LiveFrameSource:
    """Receives frames from a capture thread. The camera is free-running until `close`, which restores its
    previous mode and settings.
    """

    def __init__(self, capture: CaptureThread) -> None:
        self.info, self.camera = capture.wait_until_open(), capture.camera
        self._capture, self._previous_mode = capture, capture.mode
        if capture.mode.trigger or capture.mode.bracket_ms:
            capture.set_mode(AcquisitionMode(strobe=capture.mode.strobe))
        self._previous_settings = capture.settings
        self._frames: deque[Frame] = deque(maxlen=_QUEUE_LENGTH)
        self._clock_offsets: deque[float] = deque(maxlen=_CLOCK_SAMPLE_COUNT)
        self._last_camera_time = -math.inf
        self._frame_available = threading.Condition()
        capture.add_sink(self._receive_frame)

    def _receive_frame(self, frame: Frame) -> None:
        if frame.camera_time is not None:
            # A buffered frame arrives late, so its time is derived from the camera's clock.
            if frame.camera_time < self._last_camera_time:
                self._clock_offsets.clear()
            self._last_camera_time = frame.camera_time
            self._clock_offsets.append(frame.received_time - frame.camera_time)
            frame = replace(frame, received_time=frame.camera_time + min(self._clock_offsets))
        with self._frame_available:
            self._frames.append(frame)
            self._frame_available.notify()

    def get_time(self) -> float:
        return time.perf_counter()

    def read_frame_after(self, start_time: float) -> Frame:
        with self._frame_available:
            while self._frame_available.wait_for(lambda: self._frames, FRAME_TIMEOUT_SECONDS):
                if (frame := self._frames.popleft()).received_time >= start_time:
                    return frame
        raise CameraError(self._capture.error_message or f"no camera frame for {FRAME_TIMEOUT_SECONDS:g} s")

    def request_settings(self, settings: CameraSettings) -> None:
        self._capture.request_settings(settings)

    def close(self) -> None:
        self._capture.remove_sink(self._receive_frame)
        self._capture.request_settings(self._previous_settings)
        if self._capture.mode != self._previous_mode:
            with suppress(CameraError):  # the camera is disconnected or closed
                self._capture.set_mode(self._previous_mode)


class VirtualFrameSource:
    """Runs the simulated camera on a virtual clock, which advances without waiting."""

    def __init__(self, camera: SimulatedCamera) -> None:
        self.camera, self.info = camera, camera.open()
        self._time = 0.0
        self.request_settings(CameraSettings())

    def get_time(self) -> float:
        return self._time

    def read_frame_after(self, start_time: float) -> Frame:
        self._time += self._period * max(1, -((self._time - start_time) // self._period))
        return replace(self.camera.expose_frame(self._time), received_time=self._time)

    def request_settings(self, settings: CameraSettings) -> None:
        applied = self.camera.configure(settings)
        self._period = max(1 / (applied.fps or 1), (applied.exposure_ms or 0) / 1000)
