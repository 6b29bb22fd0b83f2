"""Detection of the faults that invalidate a run."""

import numpy as np

from flatview.calibrate.capture.averaged_frame import FramePair
from flatview.utils.errors import CalibrationError

_MIN_LIGHT_LEVEL = 0.004  # above the dark level, in units of full scale
_MAX_DECORRELATION = 0.04  # fraction of the reference pattern's energy; a shift of about 0.4 pixels


class CameraMovedError(CalibrationError):
    """The reference pattern's capture has changed since the start of the run."""

    def __init__(
        self, message: str = "the camera or the monitor moved during the run: clamp both, and start a new run"
    ) -> None:
        super().__init__(message)


def create_no_contrast_error(light_level: float) -> CalibrationError:
    """Explain equal captures of white and black, given the `light_level` above the dark level."""
    if light_level < _MIN_LIGHT_LEVEL:
        return CalibrationError("no light: the camera is covered, or the monitor is off in a dark room")
    return CalibrationError("light but no patterns: the monitor is off or asleep, or the wrong one is used")


def detect_movement(earlier: FramePair, later: FramePair) -> bool:
    """Return whether two captures of one pattern differ by more than noise and a gain."""
    first, second = ((pair[0].binned - pair[1].binned).astype(float) for pair in (earlier, later))
    energies = [
        np.mean(difference**2) - sum(frame.binned_noise_variance for frame in pair)
        for difference, pair in ((first, earlier), (second, later))
    ]
    minimum_product = (1 - _MAX_DECORRELATION) * np.prod(energies)
    return bool(min(energies) <= 0 or np.mean(first * second) < np.sqrt(minimum_product))
