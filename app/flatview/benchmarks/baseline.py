"""Plain equation 8, as research code writes it. It shares no arithmetic with flatview's Tikhonov."""

from collections.abc import Callable

import numpy as np
import scipy.ndimage

from flatview.optics.bayer import get_plane_views
from flatview.optics.calibration import Calibration


def create_plain_tikhonov(
    calibration: Calibration, regularization_weight: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Return raw frame to RGB in float64, with `scipy.ndimage.rotate` defaults and precomputed SVDs."""
    left_svds, right_svds = (
        [np.linalg.svd(matrix.astype(float), full_matrices=False) for matrix in phi]
        for phi in (calibration.left, calibration.right)
    )
    height, width = calibration.crop_shape

    def reconstruct(raw: np.ndarray) -> np.ndarray:
        solutions = []
        planes = get_plane_views(raw / 65535, calibration.bayer)
        for plane, (u_l, s_l, vt_l), (u_r, s_r, vt_r) in zip(planes, left_svds, right_svds, strict=True):
            plane = scipy.ndimage.rotate(plane, calibration.angle, reshape=False)
            top, left = (len(plane) - height) // 2, (plane.shape[1] - width) // 2
            y = plane[top : top + height, left : left + width]
            y = y - y.mean(axis=0) - y.mean(axis=1, keepdims=True) + y.mean()
            sigma = np.outer(s_l, s_r)
            filtered = sigma * (u_l.T @ y @ u_r) / (sigma**2 + regularization_weight)
            solutions.append(np.maximum(vt_l.T @ filtered @ vt_r, 0))
        blue, green_b, green_r, red = solutions
        rgb = np.dstack([red, (green_b + green_r) / 2, blue])
        return rgb / rgb.max()

    return reconstruct
