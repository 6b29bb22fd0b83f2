"""Moving average of raw frames, for static scenes."""

from collections import deque
from dataclasses import replace

import numpy as np

from flatview.optics.frame import Frame

MAX_AVERAGE_COUNT = 64


class FrameAverager:
    """Moving average that restarts when the camera settings or the frame shape change."""

    def __init__(self) -> None:
        self._frames: deque[Frame] = deque()
        self._sum: np.ndarray = np.zeros(0, np.float32)  # exact for up to 256 frames of 16 bits

    @property
    def frame_count(self) -> int:
        """Number of frames in the last mean."""
        return max(len(self._frames), 1)

    def add_frame(self, frame: Frame, window_size: int) -> Frame:
        """Return `frame` with its pixels replaced by the mean of the last `window_size` frames."""
        if window_size <= 1:
            self._frames.clear()
            return frame
        previous = self._frames[-1] if self._frames else None
        if previous is None or (previous.settings, previous.raw.shape) != (frame.settings, frame.raw.shape):
            self._frames.clear()
            self._sum = np.zeros(frame.raw.shape, np.float32)
        self._frames.append(frame)
        self._sum += frame.raw
        while len(self._frames) > window_size:
            self._sum -= self._frames.popleft().raw
        mean = self._sum / np.float32(len(self._frames))
        if frame.raw.dtype == np.uint16:
            mean = np.rint(mean, out=mean).astype(np.uint16)
        return replace(frame, raw=mean)
