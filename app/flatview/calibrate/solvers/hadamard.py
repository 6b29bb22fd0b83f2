"""Hadamard calibration (Asif et al. 2017), streamed with one measurement in memory at a time.

The measurement of h_k·1ᵀ is (Φ_L h_k)(Φ_R 1)ᵀ. The white screen gives the common factor Φ_R 1, one
matrix-vector product gives Φ_L h_k, and an inverse Hadamard transform gives Φ_L. Φ_R follows from 1·h_kᵀ.
"""

from collections.abc import Iterable

import numpy as np
import scipy.linalg

from flatview.calibrate.solvers.axis_model import AxisModel, SufficientStatistics
from flatview.calibrate.solvers.initialization import compute_truncated_svd, estimate_matrix_slope
from flatview.calibrate.solvers.normalization import normalize_matrices
from flatview.calibrate.solvers.residual_correction import add_wiener_correction
from flatview.optics.products import apply_separable
from flatview.utils.errors import CalibrationError
from flatview.utils.progress import ProgressCallback

_ITERATION_COUNT = 6
_NO_SIGNAL_MESSAGE = "the captures contain no signal from the Hadamard patterns"


def solve_hadamard(
    measurements: Iterable[np.ndarray], white: np.ndarray, scene_size: int, on_progress: ProgressCallback
) -> tuple[np.ndarray, np.ndarray]:
    """Return Φ_L and Φ_R. `measurements`, in pattern order, and `white` are mean-subtracted planes."""
    svds = [compute_truncated_svd(plane, 1) for plane in white]
    left_factors = np.stack([left[:, 0] for left, _, _ in svds])
    common_factors = np.stack([right[0] for _, _, right in svds]), left_factors
    for factor in common_factors:
        factor *= np.where(factor @ factor[0] < 0, np.float32(-1), np.float32(1))[:, None]
    responses: tuple[list[np.ndarray], ...] = [], []
    for index, planes in enumerate(measurements):
        axis = index // scene_size
        responses[axis].append((planes.swapaxes(1, 2) if axis else planes) @ common_factors[axis][..., None])
        on_progress(index / (2 * scene_size))
    hadamard = scipy.linalg.hadamard(scene_size, np.float32)
    left, right = (_denoise_matrix(np.concatenate(columns, axis=-1) @ hadamard) for columns in responses)
    # The white screen determines each plane's sign and scale.
    predicted = apply_separable(left, np.ones((scene_size, scene_size), np.float32), right)
    gains = np.sum(predicted * white, axis=(1, 2)) / np.sum(predicted**2, axis=(1, 2))
    if not np.abs(gains).min() > 0:
        raise CalibrationError(_NO_SIGNAL_MESSAGE)
    return normalize_matrices(left * np.sign(gains)[:, None, None], right, np.abs(gains))


def _denoise_matrix(measured_phi: np.ndarray) -> np.ndarray:
    """Fit the axis model to `measured_phi`, and keep the part of the residual that exceeds the noise."""
    _, sensor_size, scene_size = measured_phi.shape
    rms = np.sqrt(np.mean(measured_phi**2, axis=(1, 2), keepdims=True))
    if not rms.min() > 0:
        raise CalibrationError(_NO_SIGNAL_MESSAGE)
    measured_phi = measured_phi / rms
    model = AxisModel(sensor_size, scene_size, estimate_matrix_slope(measured_phi.sum(axis=0)))
    gram = np.tile(np.eye(scene_size, dtype=np.float32), (4, 1, 1))
    phi = model.refine_fit(SufficientStatistics(measured_phi, gram, 0.1), fit_columns=False)
    for _ in range(_ITERATION_COUNT):
        noise_variance = float(np.mean((measured_phi - phi) ** 2))
        phi = model.refine_fit(SufficientStatistics(measured_phi, gram, noise_variance))
    return add_wiener_correction(phi, measured_phi)
