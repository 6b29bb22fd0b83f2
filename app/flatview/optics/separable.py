"""The forward operator of a separable mask."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.fft import dct

from flatview.optics.calibration import Calibration
from flatview.optics.measurement import Measurement
from flatview.optics.operators import Array, Polarity, check_operand_shape
from flatview.optics.preprocessing import compute_rotation_blur, map_planes_to_sensor
from flatview.optics.products import SeparableProduct, apply_separable, apply_separable_adjoint, convert_like
from flatview.optics.radiometry import STRAY_LIGHT_FRACTION, compute_light_weights
from flatview.optics.svd import MAX_TRUNCATION_RANK, AxisSVD, MatrixName, Ranks, SVDCoefficients

_LOW_FREQUENCY_COUNT = 32
_MIN_LOW_FREQUENCY_COVERAGE = 0.99
_RENDERED_ENERGY_FRACTION = 0.9999


class SeparableOperator:
    """A X = Φ_L X Φ_Rᵀ for each Bayer plane (Asif et al. 2017). It implements DiagonalizableOperator.

    `forward`, `adjoint` and `solve_proximal` take NumPy arrays or torch tensors with any leading axes.
    Decompositions are computed on first use.

    Args:
        calibration: the matrices Φ_L and Φ_R.
        product: the kernel for the per-frame products of `project` and `expand`.
        is_band_limited: restrict the decomposition to the lowest spatial frequencies of the scene.
    """

    def __init__(
        self,
        calibration: Calibration,
        product: SeparableProduct = apply_separable,
        is_band_limited: bool = False,
    ) -> None:
        self.calibration, self.product, self._is_band_limited = calibration, product, is_band_limited
        self.input_shape = (len(calibration.left), *calibration.scene_shape)
        self.output_shape = (len(calibration.left), *calibration.crop_shape)
        self.polarity: Polarity = (1,) * len(calibration.left)
        self._polarity_variants: dict[Polarity, SeparableOperator] = {}

    @cached_property
    def left_svd(self) -> AxisSVD:
        return self._decompose_axis(self.calibration.left, self.calibration.crop_shape[1])

    @cached_property
    def right_svd(self) -> AxisSVD:
        return self._decompose_axis(self.calibration.right, self.calibration.crop_shape[0])

    @property
    def norm(self) -> float:
        """The largest singular value over all planes."""
        return float(self.get_singular_values((1, 1)).max())

    @property
    def truncation_ranks(self) -> Ranks:
        return self.left_svd.truncation_rank, self.right_svd.truncation_rank

    def forward(self, scene: Array) -> Array:
        """Return Φ_L X Φ_Rᵀ, shape (..., *output_shape), for a scene of shape (..., *input_shape)."""
        check_operand_shape("scene", scene.shape, self.input_shape)
        left, right = self._convert_matrices(scene)
        return apply_separable(left, scene, right)

    def adjoint(self, measurement: Array) -> Array:
        """Return Φ_Lᵀ Y Φ_R, shape (..., *input_shape), for a measurement of shape (..., *output_shape)."""
        check_operand_shape("measurement", measurement.shape, self.output_shape)
        left, right = self._convert_matrices(measurement)
        return apply_separable_adjoint(left, measurement, right)

    def solve_proximal(self, scene: Array, measurement: Array, step_size: float) -> Array:
        """Return the U that minimizes step_size · ‖A U − measurement‖² + ‖U − scene‖², in closed form."""
        (left_energy, left_modes), (right_energy, right_modes) = self._gram_decompositions
        left, right = convert_like(left_modes, scene), convert_like(right_modes, scene)
        energy = convert_like(left_energy[:, :, None] * right_energy[:, None], scene)
        coefficients = apply_separable_adjoint(left, scene + step_size * self.adjoint(measurement), right)
        return apply_separable(left, coefficients / (1 + step_size * energy), right)

    def render_planes(self, scene: np.ndarray, precise: bool = True) -> np.ndarray:
        """Return the sensor planes with fall-off, blur and mean level. See `LinearOperator`."""
        if not precise:
            return np.matmul(*self.factor_planes(scene))
        planes = apply_separable(self._effective_matrices[0], scene, self._effective_matrices[1])
        planes += self._compute_level(scene)
        return planes

    def factor_planes(self, scene: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return low-rank factors whose product is `render_planes(scene, precise=False)`."""
        (left, row_basis), (right, column_basis) = self._low_frequency_factors
        left = left @ (row_basis.T @ (scene @ column_basis))
        level = np.broadcast_to(self._compute_level(scene), (*left.shape[:-1], 1))
        ones = np.ones_like(right[..., :1])
        return np.concatenate([left, level], -1), np.concatenate([right, ones], -1).swapaxes(1, 2)

    def _compute_level(self, scene: np.ndarray) -> np.ndarray:
        # The surroundings are as bright as the scene, but do not contain its bright sources.
        light = np.minimum(scene, 1)
        light *= np.float32(STRAY_LIGHT_FRACTION)
        light += scene
        return apply_separable(self._light_weights[0], light, self._light_weights[1])

    def map_to_sensor(self, planes: np.ndarray, precise: bool = True) -> np.ndarray:
        calibration = self.calibration
        return map_planes_to_sensor(
            planes, calibration.frame_shape, calibration.angle, calibration.bayer, precise
        )

    def select_ranks(self, minimum_singular_value: float) -> Ranks:
        left, right = (
            axis.count_modes_above(minimum_singular_value / other.singular_values.max())
            for axis, other in ((self.left_svd, self.right_svd), (self.right_svd, self.left_svd))
        )
        return left, right

    def get_singular_values(self, ranks: Ranks) -> np.ndarray:
        left, right = self.left_svd.singular_values, self.right_svd.singular_values
        return left[:, : ranks[0], None] * right[:, None, : ranks[1]]

    def project(self, measurement: Measurement, ranks: Ranks | None = None) -> SVDCoefficients:
        operator, coefficients = measurement.projection or (None, None)
        ranks = ranks or self.truncation_ranks
        if coefficients and operator is self and coefficients.has_ranks(ranks):
            return coefficients.truncate(ranks)
        name: MatrixName = "deblurring_projector" if measurement.is_interpolated else "projector"
        left, right = self._get_truncated_matrices(name, ranks)
        return SVDCoefficients(self.product(left, measurement.planes, right))

    def expand(self, coefficients: np.ndarray) -> np.ndarray:
        left, right = self._get_truncated_matrices("scene_modes", coefficients.shape[-2:])
        return self.product(left, coefficients, right)

    def analyse(self, scene: np.ndarray, ranks: Ranks | None = None) -> np.ndarray:
        left, right = self._get_truncated_matrices("scene_modes", ranks)
        return apply_separable_adjoint(left, scene, right)

    def with_polarity(self, polarity: Polarity) -> "SeparableOperator":
        if polarity == self.polarity:
            return self
        if polarity not in self._polarity_variants:
            signs = np.multiply(polarity, self.polarity, dtype=np.float32)[:, None, None]
            calibration = replace(self.calibration, left=self.calibration.left * signs)
            variant = SeparableOperator(calibration, self.product, self._is_band_limited)
            variant.polarity = polarity
            self._polarity_variants.setdefault(polarity, variant)
        return self._polarity_variants[polarity]

    @property
    def smooth_operator(self) -> "SeparableOperator":
        """An operator whose leading modes span smooth scenes: usually this one.

        On a large sensor, far more than MAX_TRUNCATION_RANK modes are equally strong, and the leading ones
        are then an arbitrary subset of spatial frequencies. A band-limited operator replaces such a one.
        """
        return self._band_limited_operator or self

    @cached_property
    def _band_limited_operator(self) -> "SeparableOperator | None":
        for modes in self._get_truncated_matrices("scene_modes", None):
            low_frequencies = dct(modes, norm="ortho", axis=1)[:, :_LOW_FREQUENCY_COUNT]
            coverage = np.square(low_frequencies).sum(axis=2).mean()
            if modes.shape[2] == MAX_TRUNCATION_RANK and coverage < _MIN_LOW_FREQUENCY_COVERAGE:
                return SeparableOperator(self.calibration, self.product, is_band_limited=True)
        return None

    def _decompose_axis(self, phi: np.ndarray, other_size: int) -> AxisSVD:
        basis = (
            dct(np.eye(phi.shape[2]), norm="ortho")[:, :MAX_TRUNCATION_RANK]
            if self._is_band_limited
            else None
        )
        return AxisSVD(phi, compute_rotation_blur(self.calibration.angle, other_size), basis)

    def _get_truncated_matrices(self, name: MatrixName, ranks: Ranks | None) -> tuple[np.ndarray, np.ndarray]:
        left_rank, right_rank = ranks or self.truncation_ranks
        left = self.left_svd.get_truncated_matrix(name, left_rank)
        return left, self.right_svd.get_truncated_matrix(name, right_rank)

    def _convert_matrices(self, operand: Array) -> tuple[Array, Array]:
        return convert_like(self.calibration.left, operand), convert_like(self.calibration.right, operand)

    @cached_property
    def _gram_decompositions(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The eigenvalues and the complete eigenvectors of ΦᵀΦ on each axis."""
        matrices = self.calibration.left, self.calibration.right
        return [np.linalg.eigh(phi.swapaxes(1, 2) @ phi) for phi in matrices]

    @cached_property
    def _effective_matrices(self) -> list[np.ndarray]:
        return list(self.calibration.get_effective_matrices())

    @cached_property
    def _low_frequency_factors(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Φ D and D on each axis, where D holds the cosines that carry the signal of a 1/f scene."""
        factors = []
        for phi in self._effective_matrices:
            responses, size = dct(phi, norm="ortho"), phi.shape[2]
            energy = np.cumsum(np.square(responses).sum(axis=(0, 1)) / np.arange(1, size + 1) ** 2)
            count = min(np.searchsorted(energy, _RENDERED_ENERGY_FRACTION * energy[-1]) + 1, size // 2)
            basis = dct(np.eye(size, dtype=np.float32), norm="ortho")
            factors.append((responses[..., :count].copy(), basis[:, :count].copy()))
        return factors

    @cached_property
    def _light_weights(self) -> list[np.ndarray]:
        # A blur lowers the contrast of the PSF, from which the weights are estimated, but not its light.
        unblurred = replace(self.calibration, scene_blur=None)
        return [compute_light_weights(phi) for phi in unblurred.get_effective_matrices()]
