"""A synchronous auto-exposure loop on the simulated camera."""

from collections import deque

from flatview.acquisition.exposure import AutoExposure
from flatview.optics.frame import CameraSettings


class ExposureLoop:
    """Auto-exposure on a camera that applies each request `latency` frames late."""

    def __init__(self, camera, latency=2, continuous=True):
        self.camera = camera
        self._requests = deque([CameraSettings()] * (latency + 1))
        self.auto_exposure = AutoExposure(camera.open(), self._queue_request, continuous)

    def run_frames(self, frame_count):
        frames = []
        for _ in range(frame_count):
            self.camera.configure(self._requests.popleft())
            self._requests.append(CameraSettings())
            frames.append(self.camera.expose_frame(1.0))
            self.auto_exposure(frames[-1])
        return frames

    def _queue_request(self, request):
        self._requests[-1] = request


def count_settling_frames(frames):
    """Return the number of frames up to the last one whose settings differ from the final settings."""
    final_settings = frames[-1].settings
    return max(
        (index + 1 for index, frame in enumerate(frames) if frame.settings != final_settings), default=0
    )
