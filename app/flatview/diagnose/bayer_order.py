"""Detection of a wrong Bayer order from the two green planes, which must show the same image.

Under a wrong order they are either red and blue, or each is inverted with the matrices of a plane half a
pixel away, which shifts the two images apart.
"""

import cv2
import numpy as np

from flatview.optics.bayer import BAYER_ORDERS, MONOCHROME, get_plane_offsets
from flatview.optics.measurement import Measurement
from flatview.optics.products import apply_separable
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import SVDCoefficients
from flatview.reconstruct.bright_sources.clipping import get_bayer_order

_GREENS = slice(1, 3)
_GRID_SIZE = 128
_DAMPING = 0.05  # √λ, relative to the operator norm
_SMOOTHING_WINDOW, _BACKGROUND_WINDOW = (3, 3), (9, 9)
_MAX_SHIFT_FRACTION = 0.025  # of the energy of the difference between the green images
_MAX_LEVEL_IMBALANCE = 0.1
_MIN_LEVEL = 0.05  # of full scale; darker planes are compared relative to this level
_MIN_CORRELATION_GAIN = 0.05


def find_matching_bayer(
    measurement: Measurement, coefficients: SVDCoefficients, operator: SeparableOperator
) -> str | None:
    """Return the Bayer order under which the green planes agree clearly better, or None.

    The other orders cost one projection each, so they are tried only if the green planes disagree.
    """
    bayer = get_bayer_order(measurement, operator.calibration)
    if bayer == MONOCHROME:
        return None
    greens = _reconstruct_greens(coefficients, operator)
    low, high = np.sort(measurement.mean_levels[_GREENS])
    is_balanced = high - low <= _MAX_LEVEL_IMBALANCE * max(low, _MIN_LEVEL)
    if _compute_shift_fraction(*greens) < _MAX_SHIFT_FRACTION and is_balanced:
        return None
    correlations = {bayer: _correlate(*greens) + _MIN_CORRELATION_GAIN}
    for order in BAYER_ORDERS:
        if order != bayer:
            permutation = [get_plane_offsets(bayer).index(offset) for offset in get_plane_offsets(order)]
            projected = operator.project(measurement.replace_planes(measurement.planes[permutation]))
            correlations[order] = _correlate(*_reconstruct_greens(projected, operator))
    best_order = max(correlations, key=correlations.__getitem__)
    return None if best_order == bayer else best_order


def _reconstruct_greens(coefficients: SVDCoefficients, operator: SeparableOperator) -> list[np.ndarray]:
    """Return subsampled, band-pass Tikhonov images of the two green planes."""
    singular_values = operator.get_singular_values(coefficients.ranks)[_GREENS]
    gains = singular_values / (np.square(singular_values) + (_DAMPING * operator.norm) ** 2)
    left, right = (
        svd.scene_modes[_GREENS, :: max(svd.scene_modes.shape[1] // _GRID_SIZE, 1), :rank]
        for svd, rank in zip((operator.left_svd, operator.right_svd), coefficients.ranks, strict=True)
    )
    images = apply_separable(left, coefficients.values[_GREENS] * gains, right)
    return [
        cv2.GaussianBlur(image, _SMOOTHING_WINDOW, 0) - cv2.blur(image, _BACKGROUND_WINDOW)
        for image in images
    ]


def _compute_shift_fraction(first: np.ndarray, second: np.ndarray) -> float:
    """Return the fraction of the energy of `first` − `second` that a small translation explains."""
    difference, total = first - second, first + second
    return sum(_correlate(difference, cv2.Sobel(total, -1, *axis, ksize=1)) ** 2 for axis in ((1, 0), (0, 1)))


def _correlate(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second)) / (
        float(np.linalg.norm(first)) * float(np.linalg.norm(second)) + 1e-30
    )
