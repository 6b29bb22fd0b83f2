"""The user's colour and tone settings."""

from dataclasses import dataclass

import numpy as np

from flatview.utils.errors import CalibrationError

DISPLAY_GAMMA = 2.2
GAMMA_RANGE = (0.2, 5.0)
WHITE_BALANCE_RANGE = (0.1, 10.0)
SATURATION_RANGE = (0.0, 3.0)
BLACK_LEVEL_RANGE = (-0.2, 0.5)
LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)  # of linear sRGB
# From the camera RGB of the Rice prototype's sensor to linear sRGB. It has the usual form for a Bayer sensor,
# with rows that sum to 1. Its strength is set by the saturation of the authors' published reconstruction.
SENSOR_COLOUR_MATRIX = np.array([[1.65, -0.55, -0.1], [-0.15, 1.4, -0.25], [-0.1, -0.5, 1.6]], np.float32)


@dataclass(frozen=True)
class ColourSettings:
    """Adjustments that follow the calibration's colour matrix. They never change linear output."""

    white_balance: tuple[float, ...] = (1.0, 1.0, 1.0)  # gains on linear red, green and blue
    saturation: float = 1.0
    gamma: float = DISPLAY_GAMMA  # displayed values are linear light to the power 1 / gamma
    black_level: float = 0.0  # the linear light that is displayed as black, as a fraction of white

    def __post_init__(self) -> None:
        if len(self.white_balance) != 3:
            raise CalibrationError(f"white_balance is {self.white_balance}; expected three gains")
        ranges = WHITE_BALANCE_RANGE, SATURATION_RANGE, GAMMA_RANGE, BLACK_LEVEL_RANGE
        for (name, value), (minimum, maximum) in zip(vars(self).items(), ranges, strict=True):
            if not minimum <= np.min(value) <= np.max(value) <= maximum:
                raise CalibrationError(f"{name} is {value}; expected {minimum:g} to {maximum:g}")


def create_saturation_matrix(saturation: float) -> np.ndarray:
    """Return the 3×3 matrix that scales the chroma of linear RGB and preserves its luminance."""
    return (saturation * np.eye(3) + (1 - saturation) * LUMINANCE_WEIGHTS).astype(np.float32)
