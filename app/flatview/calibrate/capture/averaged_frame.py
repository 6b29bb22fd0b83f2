"""The mean of several frames of one displayed image, with its noise statistics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flatview.optics.frame import FULL_SCALE, Frame, create_frame, is_rgb_shape
from flatview.optics.preprocessing import subtract_means
from flatview.utils.images import resize_image, to_float32

_BIN_SIZE = 4


def bin_frame(raw: np.ndarray) -> np.ndarray:
    """Average 4×4 blocks of a frame across all colours, and subtract the row and column means."""
    rows, columns = (size // _BIN_SIZE for size in raw.shape[:2])
    binned = resize_image(raw[: rows * _BIN_SIZE, : columns * _BIN_SIZE], (rows, columns))
    return subtract_means(binned if binned.ndim == 2 else binned.mean(axis=2))


def subsample_frame(raw: np.ndarray) -> np.ndarray:
    """Return every third pixel on each axis, which covers all Bayer planes, in units of full scale."""
    return to_float32(raw[::3, ::3] if is_rgb_shape(raw.shape) else raw[..., ::3, ::3])


def compute_mean_level(raw: np.ndarray) -> float:
    return float(subsample_frame(raw).mean())


def compute_clipped_fraction(raw: np.ndarray) -> float:
    return float(np.mean(subsample_frame(raw) > 0.995))


@dataclass(frozen=True, eq=False)
class AveragedFrame:
    """All values are in units of full scale."""

    raw: np.ndarray  # float32 mosaic, or RGB
    frame_count: int
    noise_variance: float  # of one pixel of `raw`
    binned_noise_variance: float  # of one element of `binned`
    level_range: float  # maximum minus minimum of the frames' mean levels

    @cached_property
    def binned(self) -> np.ndarray:
        return bin_frame(self.raw)

    @cached_property
    def level(self) -> float:
        return compute_mean_level(self.raw)

    @property
    def tile_levels(self) -> np.ndarray:
        """Mean level at each position of the Bayer tile, in row-major order."""
        return np.array([plane.mean(dtype=float) for plane in create_frame(self.raw).get_planes("BGGR")])

    def to_raw_frame(self, bayer: str) -> Frame:
        """Quantize to 16 bits. `bayer` applies to a mosaic."""
        samples = (self.raw * FULL_SCALE + 0.5).astype(np.uint16)
        return create_frame(samples, bayer=bayer if samples.ndim == 2 else None)


FramePair = tuple[AveragedFrame, AveragedFrame]  # a pattern and its negative
