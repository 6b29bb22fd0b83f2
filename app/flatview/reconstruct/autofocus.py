"""Maximum-likelihood autofocus for the separable model."""

import numpy as np

from flatview.optics.calibration import NOMINAL_GAP_MM, Calibration
from flatview.optics.focus import FOCUS_RANGE_MM, compute_magnification, magnify_columns
from flatview.optics.measurement import Measurement
from flatview.optics.products import apply_separable
from flatview.utils.peaks import find_peak_position

_MODE_COUNT = 64
_NEIGHBOUR_CORRELATION = 0.9
_SEARCH_STEP_PIXELS = 0.8  # the shift of the PSF at the edge of the sensor
_SIGNIFICANT_STD_COUNT = 12  # of the score under noise alone


def estimate_focus_distance(measurement: Measurement, calibration: Calibration) -> float:
    """Return the distance in mm under which the measurement is most likely.

    Out of focus, part of the scene's detail lies outside the range of Φ. If the scene has too little
    detail, the result is the calibration's distance.
    """
    likelihood = _FocusLikelihood(measurement, calibration)
    minimum_mm, maximum_mm = FOCUS_RANGE_MM
    step = 2 * _SEARCH_STEP_PIXELS / max(calibration.crop_shape) / (calibration.gap_mm or NOMINAL_GAP_MM)
    inverse_distances = np.arange(-step, 1 / minimum_mm + 2 * step, step)
    scores = likelihood.compute_scores(inverse_distances)
    if np.ptp(scores) <= _SIGNIFICANT_STD_COUNT * likelihood.noise_std:
        return calibration.focus_distance_mm
    inverse_distances = find_peak_position(inverse_distances, scores) + step / 3 * np.arange(-2, 3)
    peak = find_peak_position(inverse_distances, likelihood.compute_scores(inverse_distances))
    return float(1 / np.clip(peak, 1 / maximum_mm, 1 / minimum_mm))


class _FocusLikelihood:
    """Σ w · (U_Lᵀ Y U_R)², where w is the Wiener weight of each mode for a smooth scene."""

    def __init__(self, measurement: Measurement, calibration: Calibration) -> None:
        self._calibration = calibration
        self._planes = planes = measurement.centred_planes
        (left, row_power), (right, column_power) = map(
            _compute_smooth_modes, calibration.get_effective_matrices()
        )
        self._modes = left, right
        variance = float(np.mean(np.square(np.diff(np.diff(planes, axis=1), axis=2)))) / 4 + 1e-12
        power = row_power[:, :, None] * column_power[:, None]
        power *= max(float(np.vdot(planes, planes)) - variance * planes.size, variance) / power.sum()
        self._weights = power / (power + variance)
        self.noise_std = variance * np.sqrt(2 * np.square(self._weights).sum())

    def compute_scores(self, inverse_distances: np.ndarray) -> np.ndarray:
        """Return the score at each 1 / distance, in 1/mm."""
        return np.array([self._compute_score(1 / (value or 1e-12)) for value in inverse_distances])

    def _compute_score(self, distance_mm: float) -> float:
        magnification = compute_magnification(self._calibration, distance_mm)
        # The modes are orthonormalized again, so that noise has the same score at every distance.
        left, right = (
            np.linalg.qr(magnify_columns(modes, magnification))[0].swapaxes(1, 2) for modes in self._modes
        )
        return float(
            np.sum(self._weights * np.square(apply_separable(left, self._planes, right), dtype=float))
        )


def _compute_smooth_modes(phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sensor patterns that smooth scenes excite most, and their variances."""
    indices = np.arange(phi.shape[-1])
    prior_factor = np.linalg.cholesky(_NEIGHBOUR_CORRELATION ** np.abs(indices[:, None] - indices))
    response = (phi - phi.mean(axis=1, keepdims=True)) @ prior_factor
    power, vectors = np.linalg.eigh(response.swapaxes(1, 2) @ response)
    rank = min(_MODE_COUNT, phi.shape[1] // 4)
    power, modes = np.maximum(power[:, ::-1][:, :rank], 1e-30), response @ vectors[..., ::-1][..., :rank]
    return (modes / np.sqrt(power[:, None])).astype(np.float32), power
