"""Corrections to Φ for what the axis model cannot represent, such as dust on the mask.

Both corrections shrink to zero for a mask that follows the model, so they add no noise to it.
"""

import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter1d

from flatview.calibrate.solvers.axis_model import SufficientStatistics

_RIDGE_WEIGHTS = np.geomspace(1e-5, 1e3, 33)  # relative to the largest eigenvalue of the Gram matrix
_NOISE_SAFETY_FACTOR = 1.1


def add_ridge_correction(
    phi: np.ndarray, first_fold: SufficientStatistics, second_fold: SufficientStatistics
) -> np.ndarray:
    """Add a ridge regression of the residual to `phi`, with the weight chosen by 2-fold cross-validation."""
    statistics = first_fold + second_fold
    eigenvalues, eigenvectors = _decompose_gram(statistics.gram)
    weights = _RIDGE_WEIGHTS * eigenvalues.max()
    reductions = _compute_error_reductions(phi, first_fold, second_fold, weights)
    reductions += _compute_error_reductions(phi, second_fold, first_fold, weights)
    if reductions.max() <= 0:
        return phi
    denominators = (eigenvalues + weights[reductions.argmax()])[:, None]
    correction = statistics.compute_residual(phi) @ eigenvectors / denominators
    return (phi + correction @ eigenvectors.swapaxes(1, 2)).astype(np.float32)


def _decompose_gram(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    eigenvalues, eigenvectors = np.linalg.eigh(gram.astype(np.float64))
    return np.maximum(eigenvalues, 0), eigenvectors


def _compute_error_reductions(
    phi: np.ndarray, training: SufficientStatistics, validation: SufficientStatistics, weights: np.ndarray
) -> np.ndarray:
    """Return, per ridge weight, the reduction of the validation error by the correction from `training`."""
    eigenvalues, eigenvectors = _decompose_gram(training.gram)
    residual = training.compute_residual(phi) @ eigenvectors
    linear = (residual * (validation.compute_residual(phi) @ eigenvectors)).sum(axis=1)
    validation_gram = eigenvectors.swapaxes(1, 2) @ validation.gram @ eigenvectors
    quadratic = (residual.swapaxes(1, 2) @ residual) * validation_gram
    filters = 1 / (eigenvalues[:, None] + weights[:, None])  # (4, weight_count, scene_size)
    return (filters * (2 * linear[:, None] - filters @ quadratic)).sum(axis=(0, 2))


def add_wiener_correction(phi: np.ndarray, measured_phi: np.ndarray) -> np.ndarray:
    """Add `measured_phi − phi` to `phi`, Wiener-filtered along the scene axis.

    The noise is white, so the lower quartile of the power spectrum estimates its level.
    """
    spectrum = scipy.fft.dct(measured_phi - phi, norm="ortho")
    power = uniform_filter1d(np.mean(spectrum**2, axis=1, keepdims=True), 5) + 1e-30
    noise_power = _NOISE_SAFETY_FACTOR * np.quantile(power, 0.25, axis=-1, keepdims=True)
    correction = scipy.fft.idct(spectrum * np.maximum(1 - noise_power / power, 0), norm="ortho")
    return (phi + correction).astype(np.float32)
