"""Frame timing for sources without a hardware clock."""

import math
import time

_MAX_CATCH_UP_S = 0.25


class RateLimiter:
    """Schedules frames at `fps`. After a delay above 0.25 s the schedule restarts instead of catching up."""

    def __init__(self, fps: float) -> None:
        self.fps = fps
        self._last_due_time = -math.inf

    def wait_for_frame(self, timeout: float) -> bool:
        """Sleep until the next frame is due and return True, or sleep for `timeout` and return False."""
        now = time.perf_counter()
        due_time = self._last_due_time + 1 / self.fps
        if due_time < now - _MAX_CATCH_UP_S:
            due_time = now
        time.sleep(min(max(due_time - now, 0), timeout))
        if due_time - now > timeout:
            return False
        self._last_due_time = due_time
        return True
