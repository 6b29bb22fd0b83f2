"""The singular value decomposition of one axis of a separable mask, and measurements in its basis."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

NULL_VECTOR_COUNT = 4
MAX_TRUNCATION_RANK = 112
_TRUNCATION_FRACTION = 0.04  # of the largest singular value; weaker modes contain only noise
_RANK_STEP = 4

Ranks = tuple[int, int]
MatrixName = Literal["projector", "deblurring_projector", "scene_modes"]


def combine_ranks(*requirements: Ranks | None) -> Ranks:
    """Return the smallest ranks that meet every requirement, or (0, 0) if there is none."""
    left_ranks, right_ranks = zip((0, 0), *filter(None, requirements), strict=True)
    return max(left_ranks), max(right_ranks)


class AxisSVD:
    """Φ = U · diag(σ) · Vᵀ for each plane, after subtracting the column means of Φ.

    Args:
        phi: shape (channel_count, sensor_size, scene_size).
        rotation_blur: the variance, in pixels², that `deblurring_projector` compensates.
        scene_basis: orthonormal columns, shape (scene_size, count), to which the modes are restricted.

    Attributes:
        singular_values: σ, shape (channel_count, rank).
        scene_modes: V, shape (channel_count, scene_size, rank).
        projector: null-space vectors, then Uᵀ; shape (channel_count, NULL_VECTOR_COUNT + rank, sensor_size).
    """

    def __init__(
        self, phi: np.ndarray, rotation_blur: float = 0.0, scene_basis: np.ndarray | None = None
    ) -> None:
        centred = phi.astype(np.float64)
        centred -= centred.mean(axis=-2, keepdims=True)
        sensor_modes, singular_values, scene_modes = _decompose_matrix(centred)
        null_vectors = _create_null_space_vectors(sensor_modes)
        if scene_basis is not None:
            sensor_modes, singular_values, scene_modes = _decompose_matrix(centred @ scene_basis)
            scene_modes = scene_basis @ scene_modes
        projector = np.concatenate([null_vectors, sensor_modes], axis=1)
        padded = np.pad(projector, ((0, 0), (0, 0), (1, 1)), mode="edge")
        self.singular_values = singular_values.astype(np.float32)
        self.scene_modes = np.ascontiguousarray(scene_modes, np.float32)
        self.projector = projector.astype(np.float32)
        self.deblurring_projector = (projector - rotation_blur / 2 * np.diff(padded, n=2)).astype(np.float32)
        significant_count = self.count_modes_above(_TRUNCATION_FRACTION * self.singular_values.max())
        self.truncation_rank = min(significant_count, MAX_TRUNCATION_RANK)
        self._truncated_matrices: dict[tuple[MatrixName, int], np.ndarray] = {}

    def get_truncated_matrix(self, name: MatrixName, rank: int) -> np.ndarray:
        """Return a contiguous copy, made once, of the named matrix for the leading `rank` modes."""
        if (name, rank) not in self._truncated_matrices:
            matrix = getattr(self, name)
            leading = matrix[..., :rank] if name == "scene_modes" else matrix[:, : NULL_VECTOR_COUNT + rank]
            self._truncated_matrices[name, rank] = np.ascontiguousarray(leading)
        return self._truncated_matrices[name, rank]

    def count_modes_above(self, singular_value: float) -> int:
        """Return the number of larger singular values, rounded up to a multiple of 4."""
        count = max(int((self.singular_values > singular_value).sum(axis=-1).max()), 1)
        return min(-(-count // _RANK_STEP) * _RANK_STEP, self.singular_values.shape[1])


def _decompose_matrix(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Uᵀ, σ and V from the Gram matrix, which is several times faster than a direct SVD."""
    energy, vectors = np.linalg.eigh(matrix.swapaxes(-1, -2) @ matrix)
    energy, vectors = energy[:, ::-1], vectors[..., ::-1]
    numerical_rank = int((energy > 1e-10 * energy[:, :1]).sum(axis=-1).max())
    rank = min(numerical_rank, matrix.shape[-2] - 1 - NULL_VECTOR_COUNT)
    singular_values = np.sqrt(np.maximum(energy[:, :rank], 1e-12 * energy[:, :1]))
    sensor_modes = matrix @ vectors[..., :rank] / singular_values[:, None]
    return sensor_modes.swapaxes(-1, -2), singular_values, vectors[..., :rank]


def _create_null_space_vectors(sensor_modes: np.ndarray) -> np.ndarray:
    """Return orthonormal vectors orthogonal to the range of Φ, shape (channel_count, 4, sensor_size).

    They have the spatial frequencies of the leading modes, so they measure the noise that those contain.
    """
    mixing = np.random.default_rng(0).normal(size=(NULL_VECTOR_COUNT, min(sensor_modes.shape[1], 64)))
    vectors = np.roll(mixing @ sensor_modes[:, : mixing.shape[1], ::-1], sensor_modes.shape[-1] // 3, axis=-1)
    vectors -= vectors @ sensor_modes.swapaxes(-1, -2) @ sensor_modes
    return np.linalg.qr(vectors.swapaxes(-1, -2))[0].swapaxes(-1, -2)


def estimate_noise(augmented: np.ndarray) -> np.ndarray:
    """Return the RMS of each plane's null-space coefficients, in units of full scale per pixel."""
    rows = augmented[..., :NULL_VECTOR_COUNT, :]
    columns = augmented[..., NULL_VECTOR_COUNT:, :NULL_VECTOR_COUNT]
    energy = np.square(rows).sum((-2, -1)) + np.square(columns).sum((-2, -1))
    return np.sqrt(energy / (NULL_VECTOR_COUNT * (rows.shape[-1] + columns.shape[-2])))


@dataclass(frozen=True, eq=False)
class SVDCoefficients:
    """A measurement in the singular basis. The first rows and columns belong to the null-space vectors."""

    augmented: (
        np.ndarray
    )  # (..., channel_count, NULL_VECTOR_COUNT + left rank, NULL_VECTOR_COUNT + right rank)
    noise: np.ndarray = field(default=None, kw_only=True)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        if self.noise is None:
            object.__setattr__(self, "noise", estimate_noise(self.augmented))

    @property
    def values(self) -> np.ndarray:
        """U_Lᵀ Y U_R = σ_L ⊙ (V_Lᵀ X V_R) ⊙ σ_R + noise."""
        return self.augmented[..., NULL_VECTOR_COUNT:, NULL_VECTOR_COUNT:]

    @property
    def ranks(self) -> Ranks:
        return self.values.shape[-2], self.values.shape[-1]

    def has_ranks(self, ranks: Ranks) -> bool:
        return all(actual >= expected for actual, expected in zip(self.ranks, ranks, strict=True))

    def truncate(self, ranks: Ranks) -> "SVDCoefficients":
        """Return the coefficients of the leading `ranks` modes."""
        if ranks == self.ranks:
            return self
        row_count, column_count = (NULL_VECTOR_COUNT + rank for rank in ranks)
        return SVDCoefficients(self.augmented[..., :row_count, :column_count])
