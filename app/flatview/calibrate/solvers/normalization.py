"""Physical scale and colour matrix for solved matrices, whose scale is arbitrary."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from flatview.optics.radiometry import LEVEL_GAIN, compute_light_weights

_NEGLIGIBLE_CROSSTALK = 0.02
_MAX_CONDITION_NUMBER = 12
_LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722])


def normalize_matrices(
    left: np.ndarray, right: np.ndarray, plane_gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fold `plane_gains`, shape (4,), into Φ_L and Φ_R, and give the green planes the prototype's scale."""
    left_scale, right_scale = _compute_peak_scale(left), _compute_peak_scale(right)
    gains = plane_gains[:, None, None] * left_scale * right_scale
    axis_gains = np.sqrt(gains / gains[1:3].mean())
    left, right = left * axis_gains / left_scale, right * axis_gains / right_scale
    return left.astype(np.float32), right.astype(np.float32)


def _compute_peak_scale(phi: np.ndarray) -> np.ndarray:
    """Return each plane's peak sensitivity relative to the prototype's mask contrast, shape (4, 1, 1)."""
    scene_size = phi.shape[-1]
    weights = gaussian_filter1d(compute_light_weights(phi), scene_size / 64, mode="nearest")
    return weights.max(axis=-1, keepdims=True) * scene_size / np.sqrt(LEVEL_GAIN)


def compute_colour_matrix(colour_response: np.ndarray) -> np.ndarray | None:
    """Invert the crosstalk in `colour_response`, shape (4, 3): planes (b, gb, gr, r) by red, green, blue.

    Return None if the crosstalk is negligible or ill-conditioned.
    """
    fractions = colour_response / colour_response.sum(axis=1, keepdims=True)
    crosstalk = np.stack([fractions[3], fractions[1:3].mean(axis=0), fractions[0]])
    is_negligible = np.abs(crosstalk - np.eye(3)).max() < _NEGLIGIBLE_CROSSTALK
    if is_negligible or np.linalg.cond(crosstalk) > _MAX_CONDITION_NUMBER:
        return None
    return np.linalg.inv(crosstalk).astype(np.float32)


def create_saturation_matrix(saturation: float) -> np.ndarray | None:
    """Return the matrix that scales chroma by `saturation` at constant luminance; None for 1."""
    if saturation == 1:
        return None
    return (saturation * np.eye(3) + (1 - saturation) * _LUMINANCE_WEIGHTS).astype(np.float32)
