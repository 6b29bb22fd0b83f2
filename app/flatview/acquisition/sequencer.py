"""Schedules the software triggers and the bracket exposures of an acquisition mode."""

import math
import time
from dataclasses import replace

from flatview.camera.mode import AcquisitionMode
from flatview.optics.frame import Frame

_EXPOSURE_TOLERANCE = 0.02  # relative, and absolute in ms: a sensor rounds the exposure to its line time
_MAX_DISCARDED_COUNT = 64  # consecutive frames; a camera may never report the exposure that it accepted
_RETRY_TIMEOUT_S = 1.0  # in addition to the exposure; a camera ignores a trigger while it is not ready


class FrameSequencer:
    """The state of one `mode`. Only the capture thread uses it."""

    def __init__(self, mode: AcquisitionMode) -> None:
        self.mode = mode
        self.queued_trigger_count = 0
        self._trigger_time: float | None = None  # of the software trigger whose frame has not arrived
        self._timer_due_time = time.monotonic()
        self._bracket_index = self._discarded_count = 0

    @property
    def is_frame_pending(self) -> bool:
        return self._trigger_time is not None

    @property
    def exposure_ms(self) -> float | None:
        """The exposure of the next frame in the bracket, or None without one."""
        return self.mode.bracket_ms[self._bracket_index] if self.mode.bracket_ms else None

    def end_bracket(self) -> None:
        self.mode = replace(self.mode, bracket_ms=())

    def expire_trigger(self, exposure_ms: float) -> None:
        """Stop waiting for the frame of a trigger that the camera ignored, so that it is sent again."""
        if time.monotonic() - (self._trigger_time or math.inf) > _RETRY_TIMEOUT_S + exposure_ms / 1000:
            self.retry_trigger()

    def poll_trigger(self) -> bool:
        """Return whether to send a software trigger now. Requires that no frame is pending."""
        now, interval_s = time.monotonic(), self.mode.trigger_interval_s
        if interval_s and not self.queued_trigger_count and now >= self._timer_due_time:
            self._timer_due_time += interval_s * (1 + (now - self._timer_due_time) // interval_s)
            self.queued_trigger_count = self.mode.cycle_length
        if self.queued_trigger_count > 0:
            self._trigger_time = now
        return self.is_frame_pending

    def retry_trigger(self) -> None:
        """Send the pending trigger again, because its frame was lost."""
        self._trigger_time = None

    def accept_frame(self, frame: Frame, applied_exposure_ms: float) -> bool:
        """Advance the sequence, and return False for a free-running frame between two bracket exposures."""
        self.queued_trigger_count -= self.is_frame_pending
        self._trigger_time = None
        if not self.mode.bracket_ms:
            return True
        exposure_ms, tolerance = frame.settings.exposure_ms or math.inf, _EXPOSURE_TOLERANCE
        is_match = math.isclose(exposure_ms, applied_exposure_ms, rel_tol=tolerance, abs_tol=tolerance)
        if not (is_match or self.mode.trigger) and self._discarded_count < _MAX_DISCARDED_COUNT:
            self._discarded_count += 1
            return False
        if is_match or self._discarded_count:
            self._bracket_index = (self._bracket_index + 1) % self.mode.cycle_length
        self._discarded_count = 0
        return True
