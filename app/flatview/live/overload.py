"""Detection of a live view that persistently draws fewer frames than its source provides."""

from flatview.live.statistics import RECENT_WINDOW_SECONDS

# Longer than the window of the rates, so that one stall, a pause or the start-up cannot change the state.
_HOLD_SECONDS = RECENT_WINDOW_SECONDS + 1
_OVERLOAD_FRACTION, _RECOVERY_FRACTION = 0.1, 0.05  # of the source's frames that are not drawn
_MIN_SKIPPED_FPS = 1.5  # above the counting error of the rates, which dominates for a slow camera


class OverloadDetector:
    """Sets `is_overloaded` with hysteresis in both the rate and the time."""

    def __init__(self) -> None:
        self.is_overloaded = False
        self._transition_start_time: float | None = None

    def reset(self) -> None:
        self.is_overloaded, self._transition_start_time = False, None

    def add_rates(self, source_fps: float, display_fps: float, time_s: float) -> None:
        """Update the state from the recent rates at the monotonic time `time_s`."""
        fraction = _RECOVERY_FRACTION if self.is_overloaded else _OVERLOAD_FRACTION
        skipped_fps = source_fps - display_fps
        is_skipping = skipped_fps > max(fraction * source_fps, _MIN_SKIPPED_FPS)
        if is_skipping == self.is_overloaded:
            self._transition_start_time = None
        elif self._transition_start_time is None:
            self._transition_start_time = time_s
        elif time_s - self._transition_start_time >= _HOLD_SECONDS:
            self.is_overloaded, self._transition_start_time = is_skipping, None
