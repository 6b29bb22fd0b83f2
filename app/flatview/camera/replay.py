"""A camera that replays stored frames."""

import logging
import threading
import time
from dataclasses import replace

from flatview.camera.base import CameraInfo, IncompleteFrameError
from flatview.camera.rate_limiter import RateLimiter
from flatview.io.recording.reader import Recording
from flatview.io.sequence import FrameSequence
from flatview.optics.frame import CameraSettings, Frame, RGBFrame
from flatview.utils.errors import FileFormatError, FlatviewError

logger = logging.getLogger(__name__)

DEFAULT_FPS = 60.0
FPS_RANGE = (1.0, 1000.0)
CACHE_BYTES = 100_000_000
_PAUSED_FPS = 10.0


class ReplayCamera:
    """Loops over `frames`. `is_playing`, `seek_frame` and `step_frames` may be used from any thread.

    While paused, it repeats the current frame at a low rate so that parameter changes are displayed. An
    unreadable frame counts once as incomplete, is listed in `skipped_frames`, and is not read again.
    """

    def __init__(self, frames: FrameSequence, fps: float | None = None) -> None:
        self.frames = frames
        self.is_playing = True
        self.frame_index = 0  # of the last frame delivered, or of a pending seek
        self.skipped_frames: dict[int, str] = {}  # index: error message
        self._rate_limiter = RateLimiter(_clamp_fps(fps or frames.fps or DEFAULT_FPS))
        self._seek_pending = threading.Event()
        self._seek_pending.set()
        self._lock = threading.Lock()
        self._cache: dict[int, Frame] = {}
        self._cached_bytes = self._next_id = 0

    def seek_frame(self, index: int) -> None:
        with self._lock:
            self.frame_index = min(max(index, 0), len(self.frames) - 1)
            self._seek_pending.set()

    def step_frames(self, count: int = 1) -> None:
        """Pause, and move by `count` frames with wrap-around."""
        with self._lock:
            self.is_playing = False
            self.frame_index = (self.frame_index + count) % len(self.frames)
            self._seek_pending.set()

    def open(self) -> CameraInfo:
        first_frame = self._load_first_readable_frame()
        is_rgb = isinstance(first_frame, RGBFrame)
        recorded_camera = self.frames.header.camera if isinstance(self.frames, Recording) else None
        return CameraInfo(
            kind="replay",
            model=recorded_camera.model
            if recorded_camera
            else f"Replay of {self.frames.path.resolve().name}",
            serial=recorded_camera.serial if recorded_camera else "",
            shape=first_frame.raw.shape[:2] if is_rgb else first_frame.raw.shape,
            is_raw=not is_rgb,
            bayer=first_frame.bayer,
            simulated=self.frames.simulated,
            fps_range=FPS_RANGE,
        )

    def configure(self, request: CameraSettings) -> CameraSettings:
        self._rate_limiter.fps = _clamp_fps(request.fps or self._rate_limiter.fps)
        return CameraSettings(fps=self._rate_limiter.fps)

    def read_frame(self, timeout: float) -> Frame | None:
        if not self.is_playing:
            self._seek_pending.wait(min(timeout, 1 / _PAUSED_FPS))
        elif not self._rate_limiter.wait_for_frame(timeout):
            return None
        with self._lock:
            if self.is_playing and not self._seek_pending.is_set():
                self.frame_index = self._find_next_index()
            self._seek_pending.clear()
            index = self.frame_index
        if index in self.skipped_frames:
            return None
        frame = self._load_frame(index)
        self._next_id += 1
        return replace(frame, id=self._next_id - 1, received_time=time.perf_counter(), wall_time=time.time())

    def close(self) -> None:
        self._cache, self._cached_bytes = {}, 0
        self.frames.close()

    def _find_next_index(self) -> int:
        frame_count = len(self.frames)
        for offset in range(1, frame_count + 1):
            if (index := (self.frame_index + offset) % frame_count) not in self.skipped_frames:
                return index
        raise FileFormatError(self.skipped_frames[0])

    def _load_first_readable_frame(self) -> Frame:
        self.skipped_frames = {}
        for index in range(len(self.frames)):
            try:
                return self._load_frame(index)
            except IncompleteFrameError:
                continue
        raise FileFormatError(self.skipped_frames[0])

    def _load_frame(self, index: int) -> Frame:
        if index in self._cache:
            return self._cache[index]
        try:
            frame = self.frames[index]
        except FlatviewError as error:
            logger.warning("Skipped %s", error)
            self.skipped_frames[index] = str(error)
            raise IncompleteFrameError(str(error)) from None
        # No eviction: in a loop, the least recently used frame is the next one needed.
        if self._cached_bytes + frame.raw.nbytes <= CACHE_BYTES:
            self._cache[index] = frame
            self._cached_bytes += frame.raw.nbytes
        return frame


def _clamp_fps(fps: float) -> float:
    return min(max(fps, FPS_RANGE[0]), FPS_RANGE[1])
