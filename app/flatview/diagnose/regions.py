"""Line profiles and region statistics of a linear image."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage

from flatview.optics.convolution.calibration import Region
from flatview.utils.errors import ParameterError, format_shape

Channel = Literal["luminance", "red", "green", "blue"]
CHANNEL_WEIGHTS: dict[Channel, tuple[float, float, float]] = {
    "luminance": (0.2126, 0.7152, 0.0722),  # Rec. 709, as in ISO 12233
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
}
Point = tuple[float, float]  # (row, column), with pixel centres at integers


class LineProfile(NamedTuple):
    distances: np.ndarray  # (count,), in pixels from the start
    points: np.ndarray  # (count, 2): row and column
    rgb: np.ndarray  # (count, 3)


class RegionStatistics(NamedTuple):
    mean: float
    std: float  # the sample standard deviation; 0 for one pixel
    minimum: float
    maximum: float
    pixel_count: int


def select_channel(rgb: np.ndarray, channel: Channel = "luminance") -> np.ndarray:
    """Return one channel of an array whose last axis is RGB."""
    return rgb @ np.array(CHANNEL_WEIGHTS[channel], np.float32)


def crop_region(image: np.ndarray, region: Region) -> np.ndarray:
    """Return a view of `region`. Raises ParameterError unless it is inside `image` and not empty."""
    if min(region[:2]) < 0 or min(region.shape) < 1 or image[region.slices].shape[:2] != region.shape:
        raise ParameterError(
            f"region (top, left, height, width) is {tuple(region)}; "
            f"expected a rectangle inside the {format_shape(image.shape[:2])} image"
        )
    return image[region.slices]


def sample_line_profile(rgb: np.ndarray, start: Point, end: Point) -> LineProfile:
    """Interpolate `rgb` bilinearly from `start` to `end`, at intervals of at most one pixel."""
    length = math.dist(start, end)
    count = math.ceil(length - 1e-6) + 1
    points = np.linspace(start, end, count)
    channels = [
        ndimage.map_coordinates(rgb[..., index], points.T, order=1, mode="nearest") for index in range(3)
    ]
    return LineProfile(np.linspace(0, length, count), points, np.stack(channels, axis=1))


def compute_peak_width(distances: np.ndarray, values: np.ndarray) -> float | None:
    """Return the highest peak's full width at half its height above the minimum, or None if it is cut off."""
    peak, level = int(values.argmax()), (values.max() + values.min()) / 2
    below = np.flatnonzero(values < level)
    if not len(below) or not below[0] < peak < below[-1]:
        return None
    before, after = below[below < peak][-1], below[below > peak][0]
    start, end = (
        np.interp(level, values[pair], distances[pair]) for pair in ([before, before + 1], [after, after - 1])
    )
    return float(end - start)


def compute_statistics(values: np.ndarray) -> RegionStatistics:
    std = values.std(dtype=float, ddof=int(values.size > 1))
    return RegionStatistics(
        float(values.mean(dtype=float)), float(std), float(values.min()), float(values.max()), values.size
    )
