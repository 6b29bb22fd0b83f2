"""Measures of the degradation that a bright source causes. Images are display RGB, (height, width, 3)."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.reconstruct.bright_sources.source import BrightSource

_EXCLUSION_RADIUS = 12  # scene pixels around a source, plus `_EXCLUSION_WIDTHS` times its σ
_EXCLUSION_WIDTHS = 4
_STREAK_RADIUS = 3  # lines on each side of a source that can contain its streak
_NEIGHBOUR_OFFSET = 6  # distance to the two lines that a line is compared with
_CONTROL_RADIUS = 48
_CONTROL_QUANTILE = 0.9


class ImageComparison(NamedTuple):
    matched: np.ndarray  # the image after the least-squares gain
    psnr: float  # excluding the sources


def convert_to_display(rgb: np.ndarray, gamma: float) -> np.ndarray:
    """Clip an image whose light is `rgb ** gamma` to 1, and encode it with `DISPLAY_GAMMA`."""
    clipped = np.minimum(rgb, 1)
    return clipped if gamma == DISPLAY_GAMMA else clipped ** np.float32(gamma / DISPLAY_GAMMA)


def create_background_mask(sources: Sequence[BrightSource], shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask that excludes a disc around each source, but includes the rest of its row and column."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    mask = np.ones(shape[:2], bool)
    for source in sources:
        radius = _EXCLUSION_RADIUS + _EXCLUSION_WIDTHS * max(source.widths)
        mask &= (rows - source.row) ** 2 + (columns - source.column) ** 2 > radius**2
    return mask


def compare_images(
    rgb: np.ndarray, reference: np.ndarray, sources: Sequence[BrightSource]
) -> ImageComparison:
    """Fit one gain from `rgb` to `reference` and compute the PSNR, both outside the `sources`."""
    mask = create_background_mask(sources, rgb.shape)[..., None]
    background = rgb * mask
    gain = float(np.vdot(background, reference)) / max(float(np.vdot(background, background)), 1e-12)
    matched = np.minimum(rgb * gain, 1)
    squared_error = np.sum(np.square(matched - reference) * mask) / max(3 * np.count_nonzero(mask), 1)
    return ImageComparison(matched, float(-10 * np.log10(max(squared_error, 1e-10))))


def extract_line_profiles(rgb: np.ndarray, source: BrightSource) -> tuple[np.ndarray, np.ndarray]:
    """Return the grey values along the row and along the column nearest to `source`."""
    row, column = np.clip((round(source.row), round(source.column)), 0, np.subtract(rgb.shape[:2], 1))
    return rgb[row].mean(axis=1), rgb[:, column].mean(axis=1)


def compute_streak_ratio(
    rgb: np.ndarray, source: BrightSource, other_sources: Sequence[BrightSource] = ()
) -> float | None:
    """Return the ridge contrast of the row or column of `source`, relative to that of nearby lines.

    A ratio up to about 1 means no streak. The result is None if neither line crosses the image.
    """
    mask = create_background_mask([source, *other_sources], rgb.shape)
    row_ratio = _compute_row_ratio(rgb, mask, source.row)
    column_ratio = _compute_row_ratio(cv2.transpose(rgb), mask.T, source.column)
    return max((ratio for ratio in (row_ratio, column_ratio) if ratio is not None), default=None)


def _compute_row_ratio(rgb: np.ndarray, mask: np.ndarray, row: float) -> float | None:
    last_row = len(rgb) - 1
    rows = np.arange(max(round(row) - _CONTROL_RADIUS, 0), min(round(row) + _CONTROL_RADIUS, last_row) + 1)
    above, below = (last_row - abs(last_row - abs(rows + sign * _NEIGHBOUR_OFFSET)) for sign in (-1, 1))
    distances = np.abs(rows - row)
    is_streak, is_control = distances <= _STREAK_RADIUS, distances > _STREAK_RADIUS + _NEIGHBOUR_OFFSET
    if not (is_streak.any() and is_control.any()):
        return None
    is_valid = mask[rows] & mask[above] & mask[below]
    ridge = rgb.take(rows, 0) - (rgb.take(above, 0) + rgb.take(below, 0)) / 2
    energy = np.square(ridge) @ np.ones(rgb.shape[2], ridge.dtype)
    power = (energy * is_valid).sum(axis=1) / np.maximum(is_valid.sum(axis=1), 1)
    control_power = max(np.quantile(power[is_control], _CONTROL_QUANTILE), 1e-12)
    return float(np.sqrt(power[is_streak].max() / control_power))
