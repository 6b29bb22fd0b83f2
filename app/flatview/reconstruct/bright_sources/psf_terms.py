"""The PSF a·bᵀ of a point source, and correction terms for its deviations from that model.

A source with half of the light is 30 times the rest of the signal, so a model error of 1% causes streaks.
Most of the error comes from plane rotation: each column is shifted by a fraction f of a pixel, which filters
a depending on f, and each row does the same to b. These terms are fitted explicitly, together with the
shape of the source. The remainder is calibration error, which `streak_estimation` treats.
"""

import cv2
import numpy as np

from flatview.optics.products import apply_separable_adjoint

# Term indices in the result of `build_psf_terms`.
MOMENT_COUNT = 3
_PSF, _SLOPE, _CURVATURE = _MOMENTS = range(MOMENT_COUNT)  # a, and its derivatives by scene position
_D2, _D4, _D6, _D8, _D10, _D1, _D3, _D5 = _FILTERED = range(3, 11)  # derivatives along the sensor axis
_BLUR, _BLUR_SQUARED, _SKEW, _TILT = range(11, 15)  # a, modulated by `compute_rotation_weights`
BLUR_TERM, _TERM_COUNT = _BLUR, _TILT + 1
_KERNEL_RADIUS = 5


def _create_difference_kernel(order: int) -> np.ndarray:
    """Return the central-difference kernel of `order`, normalised to a gain of at most 1."""
    kernel = np.diff(np.eye(order + 1), order)[:, 0] / 2**order
    kernel = np.convolve(kernel, [0.5, 0.5]) if order % 2 else kernel
    return np.pad(kernel, _KERNEL_RADIUS - len(kernel) // 2)


_KERNELS = np.array([_create_difference_kernel(order) for order in (2, 4, 6, 8, 10, 1, 3, 5)], np.float32)
_TERM_PAIRS = [
    *((first, second) for first in _MOMENTS for second in _MOMENTS),
    *((filtered, _PSF) for filtered in _FILTERED),
    *((first, second) for first in (_CURVATURE, _D2, _D4) for second in (_D2, _D4)),
    *((even, _BLUR) for even in (_CURVATURE, _D2, _D4, _D6)),
    *((even, _BLUR_SQUARED) for even in (_D2, _D6)),
    *((odd, _SKEW) for odd in (_SLOPE, _D3, _D5)),
    (_SLOPE, _TILT),  # an error in the rotation angle
]
_FITTED_PAIRS = sorted({*_TERM_PAIRS, *(pair[::-1] for pair in _TERM_PAIRS)})
_ROW_TERMS, _COLUMN_TERMS = np.array(_FITTED_PAIRS).T
_SHAPE_INDICES = np.flatnonzero(_ROW_TERMS + _COLUMN_TERMS <= _CURVATURE)  # the PSF itself is the first
_TERM_PRIOR_STD = 3  # relative to the light of the source


def compute_rotation_weights(sensor_size: int, angle: float) -> np.ndarray:
    """Return how the interpolation error of the other axis varies along this one: (4 terms, sensor_size)."""
    offsets = np.arange(sensor_size) - (sensor_size - 1) / 2
    shift = offsets * np.sin(np.radians(angle)) % 1
    blur = 4 * shift * (1 - shift)
    weights = np.stack([blur, blur * (blur - 1), 2 * blur * (1 - 2 * shift), offsets / offsets[-1]])
    return (weights - weights.mean(axis=1, keepdims=True)).astype(np.float32)


def build_psf_terms(moments: np.ndarray, psf_mean: float, rotation_weights: np.ndarray) -> np.ndarray:
    """Return all terms, (4, 15, sensor_size), from a PSF and its two derivatives, (4, 3, sensor_size).

    Mean subtraction removes `psf_mean` from Φ, but not from the terms that `rotation_weights` modulates.
    """
    padded = cv2.copyMakeBorder(moments[:, _PSF], 0, 0, _KERNEL_RADIUS, _KERNEL_RADIUS, cv2.BORDER_REPLICATE)
    shifted = [padded[:, tap : tap + moments.shape[2]] for tap in range(2 * _KERNEL_RADIUS + 1)]
    modulated = (moments[:, :1] + psf_mean) * rotation_weights
    return np.concatenate([moments, _KERNELS @ np.stack(shifted, axis=1), modulated], axis=1)


def fit_term_weights(
    whitened: np.ndarray, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit W in `whitened` ≈ left·W·rightᵀ by ridge regression. Return W and the normal matrix.

    W[:, 0, 0] is the light of the source.
    """
    i, j = _ROW_TERMS, _COLUMN_TERMS
    left_gram, right_gram = (m.swapaxes(1, 2) @ m for m in (left.astype(float), right.astype(float)))
    gram = left_gram.take(i, 2).take(i, 1) * right_gram.take(j, 2).take(j, 1)
    correlation = apply_separable_adjoint(left, whitened, right)
    light = correlation[:, 0, 0] / (gram[:, 0, 0] + 1e-30)
    energy = np.einsum("pij,pij->p", whitened, whitened)
    residual_variance = np.maximum(energy - light * correlation[:, 0, 0], 1e-5 * energy) / whitened[0].size
    ridge = (residual_variance + 1e-30) / (np.square(_TERM_PRIOR_STD * light) + 1e-30)
    gram.reshape(len(gram), -1)[:, :: len(i) + 1] += ridge[:, None]
    return expand_term_weights(np.linalg.solve(gram, select_fitted_pairs(correlation))), gram


def expand_term_weights(pair_weights: np.ndarray) -> np.ndarray:
    """Return W, shape (4, 15, 15), from the weights of the fitted pairs, shape (4, pair_count, 1)."""
    weights = np.zeros((len(pair_weights), _TERM_COUNT, _TERM_COUNT), np.float32)
    weights[:, _ROW_TERMS, _COLUMN_TERMS] = pair_weights[..., 0]
    return weights


def select_fitted_pairs(matrix: np.ndarray) -> np.ndarray:
    """Return the entries of a (4, 15, 15) `matrix` for the fitted pairs, shape (4, pair_count, 1)."""
    return matrix[:, _ROW_TERMS, _COLUMN_TERMS, None]


def compute_shape_descriptor(normal_matrix: np.ndarray, pair_correlations: np.ndarray) -> np.ndarray:
    """Return the correlations of a source with its slopes and curvatures, relative to that with its PSF.

    The values are independent of the light, and change by about 0.5 per scene pixel of displacement.
    """
    norms = np.sqrt(normal_matrix[:, _SHAPE_INDICES, _SHAPE_INDICES])
    correlations = pair_correlations[:, _SHAPE_INDICES, 0] / norms
    light = np.maximum(correlations[:, 0], 0)
    return light @ correlations[:, 1:] / (light @ light + 1e-30)
