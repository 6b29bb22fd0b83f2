"""Exposure statistics of a mosaic, an RGB frame or planes, always as four Bayer planes."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from flatview.optics.frame import create_frame
from flatview.reconstruct.bright_sources.clipping import find_clipped_pixels
from flatview.utils.images import to_float32

BIN_COUNT = 256
SEVERE_CLIPPED_FRACTION = 0.25  # of the worst plane; above it, the other statistics are unreliable
_ROW_STEP = 5
_TAIL_FRACTION = 0.001
_AMPLITUDE_MARGIN = 3.5


@dataclass(frozen=True, eq=False)
class ExposureStatistics:
    """Statistics of each Bayer plane, in units of full scale."""

    histogram: np.ndarray  # (4, BIN_COUNT): fraction of the sampled pixels in each bin
    clipped_fractions: np.ndarray  # (4,), counted over all pixels

    @property
    def levels(self) -> np.ndarray:
        """The mean of each plane."""
        return self.histogram @ (np.arange(BIN_COUNT) + 0.5) / BIN_COUNT

    @property
    def highlight_level(self) -> float:
        """The 99th percentile of the brightest plane."""
        return float(np.argmax(np.cumsum(self.histogram, axis=1) >= 0.99, axis=1).max() / BIN_COUNT)


def split_planes(raw: np.ndarray, bayer: str) -> list[np.ndarray]:
    return create_frame(raw).get_planes(bayer)


def compute_exposure_statistics(raw: np.ndarray, bayer: str) -> ExposureStatistics:
    fractions = np.zeros(4)
    if find_clipped_pixels(raw.max()):
        masks = split_planes(find_clipped_pixels(raw), bayer)
        fractions[:] = [np.count_nonzero(mask) / mask.size for mask in masks]
    return ExposureStatistics(compute_histogram(raw, bayer), fractions)


def compute_histogram(raw: np.ndarray, bayer: str) -> np.ndarray:
    """Return the normalised histogram of a sample of rows of each plane, shape (4, BIN_COUNT)."""
    histogram = np.empty((4, BIN_COUNT))
    for plane, bins in zip(split_planes(raw, bayer), histogram, strict=True):
        if plane.dtype == np.uint16:  # the high byte is the index of the bin
            indices = (plane[::_ROW_STEP] >> 8).astype(np.uint8)
        else:
            indices = np.clip(to_float32(plane[::_ROW_STEP]) * BIN_COUNT, 0, BIN_COUNT - 1).astype(np.uint8)
        bins[:] = cv2.calcHist([indices], [0], None, [BIN_COUNT], [0, BIN_COUNT]).ravel() / indices.size
    return histogram


def estimate_peak_level(raw: np.ndarray, histogram: np.ndarray) -> float:
    """Return the maximum pixel value in units of full scale, or an upper estimate above 1 if `raw` clips.

    A PSF deviates in both directions from the median, so the lower tail predicts the clipped upper tail.
    """
    cumulative, quantiles = np.cumsum(histogram, axis=1), (_TAIL_FRACTION, 0.5, 1 - _TAIL_FRACTION)
    low, median, high = (
        (np.argmax(cumulative >= quantile, axis=1) + 1) / BIN_COUNT for quantile in quantiles
    )
    if median.max() == 1:
        return math.inf
    if high.max() == 1:
        return max(float(np.max(median + _AMPLITUDE_MARGIN * (median - low))), 1.05)
    bound, maximum = float(np.max(2 * high - median)), raw.max()  # the bound excludes hot pixels
    return bound if find_clipped_pixels(maximum) else min(bound, float(to_float32(np.asarray(maximum))))


def find_clipped_blocks(raw: np.ndarray, block_size: int) -> np.ndarray:
    """Return a mask of the `block_size` × `block_size` blocks that contain a clipped pixel."""
    clipped = find_clipped_pixels(raw)
    if raw.ndim == 3:
        clipped = np.logical_or.reduce(split_planes(clipped, ""))
    kernel = np.ones((block_size, block_size), np.uint8)
    return (
        cv2.dilate(np.asarray(clipped).view(np.uint8), kernel, anchor=(0, 0))[::block_size, ::block_size] > 0
    )
