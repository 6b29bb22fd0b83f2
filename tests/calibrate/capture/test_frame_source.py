import threading

import numpy as np

from flatview.acquisition.capture import start_capture
from flatview.calibrate.capture.frame_source import LiveFrameSource
from flatview.camera.base import CameraInfo
from flatview.optics.frame import CameraSettings, RawFrame


class BufferingCamera:
    """Delivers its second frame five seconds late."""

    def __init__(self):
        self.streaming, self.timestamps = threading.Event(), [(1.0, 101.0), (2.0, 107.0), (7.5, 107.5)]

    def open(self):
        return CameraInfo("camera", "Buffering")

    def read_frame(self, timeout):
        if self.streaming.wait(timeout) and self.timestamps:
            camera_time, received_time = self.timestamps.pop(0)
            return RawFrame(np.zeros((2, 2), np.uint16), camera_time=camera_time, received_time=received_time)
        return None

    def configure(self, request):
        return CameraSettings()

    def close(self):
        pass


def test_buffered_frame_is_dated_by_the_camera_clock():
    capture = start_capture(camera := BufferingCamera())
    try:
        frame_source = LiveFrameSource(capture)
        camera.streaming.set()
        assert frame_source.read_frame_after(105).camera_time == 7.5
    finally:
        capture.stop()
