"""The inputs of the compact network's separable inversion, derived from a calibration instead of learned.

Under the prior X ~ N(0, K ⊗ K), the best linear estimate is diagonal in the eigenvectors Q of A K Aᵀ, where
A = Uᵀ Φ. The network filters in that basis, with a strength that follows each frame's noise.
"""

from typing import NamedTuple

import cv2
import numpy as np

from flatview.optics.calibration import apply_falloff_and_blur
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import AxisSVD, SVDCoefficients
from flatview.utils.kernels import to_contiguous

GRID_SIZE = 128  # the network's working resolution, slightly finer than the camera resolves
COARSE_GRID_SIZE = GRID_SIZE // 2
_NEIGHBOUR_CORRELATION = 0.9  # in a scene of 256 pixels
_MEAN_VARIANCE = 0.3  # the prior variance of the level that all pixels share


class AxisInversion(NamedTuple):
    """Matrices for each plane. With the prefix `left_` or `right_`, the names are the network's inputs."""

    rotation: np.ndarray  # Qᵀ, scaled like A: (rank, rank)
    energy: np.ndarray  # the eigenvalues: (rank, 1)
    synthesis: np.ndarray  # K Aᵀ Q on the working grid: (GRID_SIZE, rank)
    analysis: np.ndarray  # Qᵀ A from the coarse grid: (rank, COARSE_GRID_SIZE)


def create_resampling_matrix(size: int, new_size: int) -> np.ndarray:
    """Return the matrix, shape (new_size, size), that resizes one axis of an image."""
    interpolation = cv2.INTER_AREA if new_size < size else cv2.INTER_CUBIC
    return cv2.resize(np.eye(size), (size, new_size), interpolation=interpolation)


def compute_axis_inversion(
    axis: AxisSVD, falloff: np.ndarray | None = None, blur: float | None = None
) -> AxisInversion:
    rank, size = axis.truncation_rank, axis.scene_modes.shape[1]
    response = (axis.scene_modes[..., :rank] * axis.singular_values[:, None, :rank]).swapaxes(-1, -2)
    response = apply_falloff_and_blur(response.astype(np.float64), falloff, blur)
    # Normalized so that a flat scene of 1 has unit energy, whatever the scale of the calibration.
    scale = 1 / np.sqrt(np.mean(np.sum(response.sum(axis=-1) ** 2, axis=-1)))
    response *= scale
    distance = np.abs(np.arange(size)[:, None] - np.arange(size)) * 256 / size
    cross_covariance = (_NEIGHBOUR_CORRELATION**distance + _MEAN_VARIANCE) @ response.swapaxes(-1, -2)
    energy, vectors = np.linalg.eigh(response @ cross_covariance)
    rotation = vectors.swapaxes(-1, -2)
    matrices = (
        rotation * scale,
        np.maximum(energy, 0)[..., None],
        create_resampling_matrix(size, GRID_SIZE) @ cross_covariance @ vectors,
        rotation @ response @ create_resampling_matrix(COARSE_GRID_SIZE, size),
    )
    return AxisInversion(*(np.ascontiguousarray(matrix, np.float32) for matrix in matrices))


def name_axis_inputs(left: AxisInversion, right: AxisInversion) -> dict[str, np.ndarray]:
    axes = {"left": left, "right": right}
    return {
        f"{side}_{name}": matrix for side, axis in axes.items() for name, matrix in axis._asdict().items()
    }


def build_operator_inputs(operator: SeparableOperator) -> dict[str, np.ndarray]:
    """Return the network inputs that depend only on the calibration."""
    calibration = operator.calibration
    return name_axis_inputs(
        compute_axis_inversion(operator.left_svd, calibration.row_falloff, calibration.scene_blur),
        compute_axis_inversion(operator.right_svd, calibration.column_falloff, calibration.scene_blur),
    )


def build_frame_inputs(coefficients: SVDCoefficients) -> dict[str, np.ndarray]:
    """Return the network inputs that change with each frame."""
    return {"spectrum": to_contiguous(coefficients.values), "noise": coefficients.noise}
