"""Mask rotation, dark frame, defective pixels and per-pixel gain, from the reference frames of a run."""

from typing import NamedTuple

import cv2
import numpy as np

from flatview.calibrate.run_directory import CalibrationRun
from flatview.calibrate.solvers.initialization import (
    average_bayer_tiles,
    compute_truncated_svd,
    estimate_mask_angle,
)
from flatview.optics.bayer import get_plane_views, interleave_planes
from flatview.optics.crop import compute_crop_shape
from flatview.optics.preprocessing import map_planes_to_sensor, rotate_and_crop, subtract_means

_HOT_PIXEL_THRESHOLD = 0.03  # above the neighbours' median, in units of full scale
_MAX_GAIN_DEVIATION = 0.25
_WHITE_MODEL_RANK = 2
_SHADING_SIGMA = 6


class SensorMaps(NamedTuple):
    """The sensor's fields of a `Calibration`."""

    angle: float
    dark: np.ndarray
    gain: np.ndarray
    hot_pixels: np.ndarray

    def summarize(self) -> dict[str, str]:
        """Return labelled values for display."""
        return {
            "Dark level": f"{self.dark.mean():.2%} of full scale",
            "Hot or dead pixels": str(len(self.hot_pixels)),
            "Spread of pixel gains": f"{self.gain.std():.2%}",
            "Mask against sensor": f"{self.angle:+.2f}°",
        }


def estimate_sensor_maps(run: CalibrationRun) -> SensorMaps:
    """Estimate the maps from the run's dark, black, white and probe frames."""
    dark, black, white = (run.read_frame(name) for name in ("dark", "black", "white"))
    crop_shape = compute_crop_shape(run.sensor_shape)
    angle = estimate_mask_angle([average_bayer_tiles(run.read_difference("probe"))], crop_shape)
    is_hot = detect_hot_pixels(black.raw - dark.raw, black.noise_variance)
    noise_variance = white.noise_variance + black.noise_variance
    gain, is_defective = estimate_pixel_gains(
        white.raw - black.raw, noise_variance, is_hot, angle, crop_shape
    )
    return SensorMaps(angle, dark.raw, gain, np.argwhere(is_defective))


def detect_hot_pixels(background: np.ndarray, noise_variance: float) -> np.ndarray:
    """Return the mask of the pixels of a dark mosaic that are far above their neighbours."""
    threshold = max(_HOT_PIXEL_THRESHOLD, 8 * noise_variance**0.5)
    return background - _apply_median_filter(background) > threshold


def estimate_pixel_gains(
    flat_field: np.ndarray,
    noise_variance: float,
    is_hot: np.ndarray,
    angle: float,
    crop_shape: tuple[int, int],
    rank: int = _WHITE_MODEL_RANK,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's gain, and the mask of hot or dead pixels. `rank` is that of the illumination."""
    flat_field = np.where(is_hot, _apply_median_filter(flat_field), flat_field)
    deviation, is_inside_crop = _estimate_gain_deviation(flat_field, angle, crop_shape, rank)
    is_defective = is_hot | (np.abs(deviation) > _MAX_GAIN_DEVIATION)
    deviation[is_defective] = 0
    # Wiener shrinkage keeps the reference frames' noise out of every frame that is divided by the gain.
    noise_variance /= float(flat_field.mean()) ** 2
    shrinkage = max(1 - noise_variance / max(float(deviation[is_inside_crop].var()), 1e-12), 0)
    return 1 + np.float32(shrinkage) * deviation, is_defective


def _apply_median_filter(raw: np.ndarray) -> np.ndarray:
    """Apply a 3×3 median filter to each Bayer plane of a mosaic."""
    planes = [cv2.medianBlur(np.ascontiguousarray(plane), 3) for plane in get_plane_views(raw, "BGGR")]
    return interleave_planes(np.stack(planes), "BGGR")


def _estimate_gain_deviation(
    flat_field: np.ndarray, angle: float, crop_shape: tuple[int, int], rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return gain − 1 and the mask of valid pixels. The optical part of a flat field has low rank."""
    planes = rotate_and_crop(flat_field, "BGGR", angle, crop_shape, precise=True)
    for plane, centred_plane in zip(planes, subtract_means(planes), strict=True):
        left, singular_values, right = compute_truncated_svd(centred_plane, rank)
        plane += left * singular_values @ right - centred_plane
    expected = map_planes_to_sensor(planes, flat_field.shape, angle, "BGGR")
    interior = np.pad(np.ones_like(planes[:, 1:-1, 1:-1]), ((0, 0), (1, 1), (1, 1)))
    coverage = map_planes_to_sensor(interior, flat_field.shape, angle, "BGGR", border=cv2.BORDER_CONSTANT)
    is_inside = coverage > 0.5
    deviation = np.where(is_inside, flat_field / np.maximum(expected, 1e-3) - 1, np.float32(0))
    for plane in get_plane_views(deviation, "BGGR"):
        plane -= cv2.GaussianBlur(np.clip(plane, -0.05, 0.05), (0, 0), _SHADING_SIGMA)
    return deviation, is_inside
