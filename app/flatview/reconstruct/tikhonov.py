"""Tikhonov regularization: equation 8 of Khan et al. 2019."""

import math

import numpy as np

from flatview.optics.operators import DiagonalizableOperator, LinearOperator
from flatview.optics.svd import Ranks
from flatview.reconstruct.base import PreparedFrame, Reconstruction, RenderingHints
from flatview.utils.errors import ParameterError

PAPER_WEIGHT = 3e-4
_PAPER_OPERATOR_NORM = 0.083364  # of the authors' calibration, for which PAPER_WEIGHT was chosen
# λ states the noise, so the rank follows it. Modes are omitted if their singular value is below both of these
# fractions, of √λ and of the operator's norm.
_WEIGHT_FRACTION, _NORM_FRACTION = 0.5, 0.1
_WHITE_QUANTILE = 0.998  # the maximum of the solution is a noise spike


def get_default_weight(operator: LinearOperator) -> float:
    """Return the paper's λ scaled by the operator's squared norm, to four significant digits."""
    return float(f"{PAPER_WEIGHT * (operator.norm / _PAPER_OPERATOR_NORM) ** 2:.4g}")


def get_scene_unit(operator: LinearOperator) -> float:
    """Return the scene value that a value of 1 through the authors' calibration corresponds to.

    The scale of a calibration is arbitrary, so every threshold on scene values is a multiple of this.
    """
    return _PAPER_OPERATOR_NORM / operator.norm


def check_weight(regularization_weight: float, minimum: float = 1e-30, maximum: float = 1e30) -> None:
    if not minimum <= regularization_weight <= maximum:
        raise ParameterError(
            f"λ is {regularization_weight:g}; expected a positive number from {minimum:g} to {maximum:g}"
        )


def compute_filter_gains(
    operator: DiagonalizableOperator, ranks: Ranks, regularization_weight: float
) -> np.ndarray:
    """Return σ / (σ² + λ) for each mode, shape (channel_count, *ranks)."""
    singular_values = operator.get_singular_values(ranks)
    return singular_values / (singular_values**2 + np.float32(regularization_weight))


class TikhonovReconstructor:
    """Minimize ‖A x − y‖² + λ‖x‖² in the singular basis of `operator` (Asif et al. 2017).

    The operator owns the decomposition, so constructing one for another λ takes microseconds.
    """

    def __init__(self, operator: DiagonalizableOperator, regularization_weight: float | None = None) -> None:
        weight = get_default_weight(operator) if regularization_weight is None else regularization_weight
        check_weight(weight)
        self._operator, self.regularization_weight = operator, weight
        self.ranks = operator.select_ranks(
            min(_WEIGHT_FRACTION * math.sqrt(weight), _NORM_FRACTION * operator.norm)
        )
        self._filter_gains = compute_filter_gains(operator, self.ranks, weight)
        minimum_white = 1e-6 * get_scene_unit(operator)
        self._rendering = RenderingHints(_WHITE_QUANTILE, minimum_white=minimum_white, is_saved_linear=True)

    def solve(self, frame: PreparedFrame) -> np.ndarray:
        """Return x, shape (channel_count, height, width), including negative values."""
        coefficients = frame.get_coefficients(self._operator, self.ranks)
        return self._operator.expand(coefficients.values * self._filter_gains)

    def reconstruct_frame(self, frame: PreparedFrame) -> Reconstruction:
        return Reconstruction(self.solve(frame), self._rendering)
