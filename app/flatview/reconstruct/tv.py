"""Total-variation reconstruction, in the role that TVAL3 has in Khan et al. 2019."""

import cv2
import numpy as np

from flatview.optics.operators import DiagonalizableOperator
from flatview.reconstruct.base import PreparedFrame, Reconstruction, RenderingHints
from flatview.reconstruct.tikhonov import check_weight, get_scene_unit

DEFAULT_ITERATION_COUNT = 60
_SQRT_HALF = 0.5**0.5
# From b, gb, gr, r to luminance, two colour differences, and the difference of the greens.
_OPPONENT_MATRIX = np.array(
    [
        [0.5, 0.5, 0.5, 0.5],
        [_SQRT_HALF, 0, 0, -_SQRT_HALF],
        [0.5, -0.5, -0.5, 0.5],
        [0, _SQRT_HALF, -_SQRT_HALF, 0],
    ],
    np.float32,
)
_CHANNEL_WEIGHTS = np.array([0.65, 1.3, 2.0, 13.0], np.float32).reshape(4, 1, 1)  # for a scene of unit RMS
_LUMINANCE_FLOOR = 0.1
_PRIMAL_STEP_SIZE = 0.023
_RELAXATION = 1.8


class TVReconstructor:
    """Minimize ‖A x − y‖² / 2σ² + λ Σ w |∇x| / RMS(x), over luminance and colour differences.

    σ is the frame's noise, so λ = 1 suits any exposure. The weights w are higher in dark regions, where the
    tone curve amplifies noise. The solver is the primal-dual method of Chambolle and Pock, whose data step
    is exact in the singular basis. The solution is divided by `falloff`, which broadcasts to the scene.
    """

    def __init__(
        self,
        operator: DiagonalizableOperator,
        regularization_weight: float | None = None,
        iteration_count: int = DEFAULT_ITERATION_COUNT,
        falloff: np.ndarray | float = 1.0,
    ) -> None:
        self.regularization_weight = 1.0 if regularization_weight is None else regularization_weight
        check_weight(self.regularization_weight, 1e-6, 1e6)
        self._operator, self._iteration_count, self._falloff = operator, iteration_count, falloff
        self.ranks = operator.truncation_ranks
        self._singular_values = operator.get_singular_values(self.ranks)
        self._scene_unit = get_scene_unit(operator)
        flat_scene = np.ones(operator.input_shape[1:])
        self._flat_response = np.linalg.norm(self._singular_values * operator.analyse(flat_scene))

    def solve(self, frame: PreparedFrame) -> np.ndarray:
        """Return x, shape (4, height, width), including negative values."""
        operator, sigma, weight = (
            self._operator,
            self._singular_values,
            np.float32(self.regularization_weight),
        )
        coefficients = frame.get_coefficients(operator)
        rms = float(np.linalg.norm(coefficients.values) / self._flat_response)
        scale = np.float32(max(rms, 1e-9 * self._scene_unit))
        data = coefficients.values / scale
        variance = np.square(np.maximum(coefficients.noise, 1e-5) / scale)[:, None, None]
        step_size = _PRIMAL_STEP_SIZE / weight
        proximal_gains = sigma / (sigma**2 + variance / step_size)

        # The Tikhonov solution is the initial value, and its blurred luminance sets the weights.
        scene = operator.expand(sigma * data / (sigma**2 + variance))
        luminance = cv2.GaussianBlur(scene.mean(axis=0), (0, 0), 4)
        dual_limits = weight * _CHANNEL_WEIGHTS / np.sqrt(np.maximum(luminance, 0) + _LUMINANCE_FLOOR)
        dual, dual_update = np.zeros((2, 2, *scene.shape), np.float32)
        for _ in range(self._iteration_count):
            update = _mix_channels(step_size * _OPPONENT_MATRIX.T, compute_divergence(dual))
            update += operator.expand(proximal_gains * (data - sigma * operator.analyse(scene + update)))
            compute_gradient(
                _mix_channels(_OPPONENT_MATRIX / (8 * step_size), scene + 2 * update), dual_update
            )
            dual_update += dual
            magnitude = np.sqrt(np.square(dual_update[0]) + np.square(dual_update[1]))
            dual_update *= _RELAXATION * dual_limits / np.maximum(magnitude, dual_limits)
            dual *= 1 - _RELAXATION
            dual += dual_update
            scene += _RELAXATION * update
        return scene * scale

    def reconstruct_frame(self, frame: PreparedFrame) -> Reconstruction:
        rendering = RenderingHints(minimum_white=1e-6 * self._scene_unit)
        return Reconstruction(self.solve(frame) / self._falloff, rendering)


def _mix_channels(matrix: np.ndarray, planes: np.ndarray) -> np.ndarray:
    return (matrix @ planes.reshape(len(planes), -1)).reshape(planes.shape)


def compute_gradient(planes: np.ndarray, out: np.ndarray) -> None:
    """Write vertical and horizontal forward differences to `out`, leaving its last row and column as is."""
    np.subtract(planes[:, 1:], planes[:, :-1], out=out[0, :, :-1])
    np.subtract(planes[:, :, 1:], planes[:, :, :-1], out=out[1, :, :, :-1])


def compute_divergence(field: np.ndarray) -> np.ndarray:
    """Return the negative adjoint of the gradient, for a field of shape (2, channel_count, height, width)."""
    divergence = field[0] + field[1]
    divergence[:, 1:] -= field[0, :, :-1]
    divergence[:, :, 1:] -= field[1, :, :, :-1]
    return divergence
