"""The connection from a capture thread to the inference worker, which implements Pause."""

from flatview.camera.base import Camera
from flatview.camera.replay import ReplayCamera
from flatview.io.recording.reader import Recording
from flatview.live.worker import InferenceWorker
from flatview.optics.frame import Frame


def has_still_images(camera: Camera) -> bool:
    """Return whether `camera` replays captures that are not a recording."""
    return isinstance(camera, ReplayCamera) and not isinstance(camera.frames, Recording)


class FrameFeed:
    """Submit the frames of `camera`, and tell the worker which of them follow the previous one.

    Pausing stops a replay, which still delivers the frames that the user seeks. Any other camera keeps
    streaming to the recorder, and its frames are dropped here.
    """

    def __init__(self, camera: Camera, worker: InferenceWorker) -> None:
        self._worker, self._replay = worker, camera if isinstance(camera, ReplayCamera) else None
        self._has_still_images = has_still_images(camera)
        self._previous_index, self._previous_name = -1, ""
        self._has_dropped_frames = False
        worker.set_paused(self._replay is not None and not self._replay.is_playing)

    def set_paused(self, is_paused: bool) -> None:
        self._worker.set_paused(is_paused)
        if self._replay:
            self._replay.is_playing = not is_paused

    def forward_frame(self, frame: Frame) -> None:
        """This is the sink for the capture thread."""
        is_paused = self._worker.is_paused
        if self._replay is None:
            if not is_paused:
                self._worker.submit_frame(frame, not self._has_dropped_frames)
            self._has_dropped_frames = is_paused
        elif not is_paused or frame.name != self._previous_name:
            index = self._replay.frame_index
            is_consecutive = not is_paused if self._has_still_images else index == self._previous_index + 1
            self._previous_index, self._previous_name = index, frame.name
            self._worker.submit_frame(frame, is_consecutive)
