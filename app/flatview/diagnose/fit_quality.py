"""How well the forward model explains a frame.

A scene excites only the range of Φ. The null vectors of the SVD are as smooth as its modes but orthogonal
to that range, so they contain only noise with the right calibration, and scene signal with a wrong one.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from flatview.diagnose.bayer_order import find_matching_bayer
from flatview.diagnose.exposure import SEVERE_CLIPPED_FRACTION, compute_exposure_statistics, split_planes
from flatview.optics.measurement import Measurement
from flatview.optics.separable import SeparableOperator
from flatview.reconstruct.base import PreparedFrame
from flatview.reconstruct.bright_sources.clipping import get_bayer_order, get_raw_samples
from flatview.utils.images import to_float32

_SIGNIFICANT_RMS = 1.3  # relative to the noise
_STALE_FRACTION, _WRONG_FRACTION = 0.03, 0.15
_DARK_LEVEL = 0.03  # of full scale
_QUANTISATION_NOISE = 1 / (1023 * 12**0.5)  # of a 10-bit frame
_HIGH_PASS_KERNEL = np.array([1, -6, 15, -20, 15, -6, 1]) / 924**0.5  # unit gain for noise, none for PSFs
_STRIP_COUNT, _STRIP_HEIGHT, _TILES_PER_STRIP = 7, 16, 9
_HALF_NORMAL_MEAN = (2 / np.pi) ** 0.5


@dataclass(frozen=True)
class FitQuality:
    noise: float  # standard deviation of a pixel, in units of full scale
    snr: float  # RMS of the scene in the retained modes, relative to the noise
    residual: float  # RMS in the null space, relative to the noise: 1 is a perfect fit
    unexplained_fraction: float  # null-space power in excess of the noise, relative to the signal power
    matching_bayer: str | None = None  # a Bayer order that fits clearly better than the one in use

    @property
    def has_signal(self) -> bool:
        return max(math.hypot(1, self.snr), self.residual) > _SIGNIFICANT_RMS

    @property
    def is_stale(self) -> bool:
        """Both conditions are required: at a high SNR, even a good calibration exceeds the noise."""
        return self.residual > _SIGNIFICANT_RMS and self.unexplained_fraction > _STALE_FRACTION

    @property
    def is_wrong(self) -> bool:
        return self.is_stale and self.unexplained_fraction > _WRONG_FRACTION

    @property
    def evidence(self) -> str:
        """The figure that `is_stale` is based on, for a message."""
        return f"residual {self.residual:.1f}× the noise"


def compute_fit_quality(frame: PreparedFrame, operator: SeparableOperator) -> FitQuality:
    """Return the fit of `frame` to `operator`, excluding the clipping and sources of `frame.source_fit`."""
    if fit := frame.source_fit:
        total, scene = fit.repaired_coefficients, fit.scene_coefficients
    else:
        total = scene = frame.get_coefficients(operator)
    noise = estimate_sensor_noise(frame.measurement, get_bayer_order(frame.measurement, operator.calibration))
    # A sharp source adds fine detail that inflates `noise`; the null-space RMS is an upper bound.
    variance = max(float(np.mean(np.minimum(noise, scene.noise) ** 2)), _QUANTISATION_NOISE**2)
    total_power, scene_power, null_power = (
        max(float(np.mean(np.square(values))) / variance - 1, 0)
        for values in (total.values, scene.values, scene.noise)
    )
    unexplained_fraction = null_power / max(total_power, 1)
    quality = FitQuality(variance**0.5, scene_power**0.5, (1 + null_power) ** 0.5, unexplained_fraction)
    if total_power < 1 or quality.is_stale:
        return quality
    measurement = fit.repaired if fit else frame.measurement
    return replace(quality, matching_bayer=find_matching_bayer(measurement, total, operator))


def compute_frame_fit_quality(frame: PreparedFrame) -> FitQuality:
    """Return the fit of `frame` to the forward model that prepared it."""
    if isinstance(frame.operator, SeparableOperator):
        return compute_fit_quality(frame, frame.operator)
    from flatview.diagnose.psf_fit import compute_psf_fit_quality

    return compute_psf_fit_quality(frame)


def describe_model_mismatch(frame: PreparedFrame) -> str:
    """Return a clause if the calibration or the Bayer order does not fit `frame`, else an empty string."""
    quality = compute_frame_fit_quality(frame)
    if not (quality.is_stale or quality.matching_bayer):
        return ""
    bayer = (frame.measurement.frame and frame.measurement.frame.bayer) or "BGGR"
    exposure = compute_exposure_statistics(get_raw_samples(frame.measurement), bayer)
    # Clipping violates the linear model, and the noise of a dark frame is correlated.
    if exposure.clipped_fractions.max() > SEVERE_CLIPPED_FRACTION or exposure.levels.max() < _DARK_LEVEL:
        return ""
    if quality.matching_bayer:
        return f"the Bayer order {bayer} does not fit; the frame matches {quality.matching_bayer}"
    return f"the calibration does not fit ({quality.evidence})"


def estimate_sensor_noise(measurement: Measurement, bayer: str) -> np.ndarray:
    """Return the noise of each plane, from spatial frequencies above those of the PSF. Needs no calibration.

    Rotation smooths most tiles of a frame that was saved as planes, so the maximum replaces the median there.
    """
    samples = get_raw_samples(measurement)
    tiles = np.stack([_estimate_tile_noise(plane) for plane in split_planes(samples, bayer)])
    noise = np.quantile(tiles, 1.0 if samples is measurement.planes else 0.5, axis=1)
    return np.maximum(noise, noise.max() / 2)  # a clipped plane has no noise


def _estimate_tile_noise(plane: np.ndarray) -> np.ndarray:
    height, border = min(_STRIP_HEIGHT, len(plane)), len(_HIGH_PASS_KERNEL) // 2
    tops = np.linspace(0, len(plane) - height, _STRIP_COUNT).astype(int)
    strips = to_float32(np.concatenate([plane[top : top + height] for top in tops]))
    detail = np.abs(cv2.sepFilter2D(strips, -1, _HIGH_PASS_KERNEL, _HIGH_PASS_KERNEL))
    column_means = detail.reshape(_STRIP_COUNT, height, -1)[:, border:-border, border:-border].mean(axis=1)
    tiles = cv2.resize(column_means, (_TILES_PER_STRIP, _STRIP_COUNT), interpolation=cv2.INTER_AREA)
    return tiles.ravel() / _HALF_NORMAL_MEAN
