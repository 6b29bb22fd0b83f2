"""The protocols of forward operators. Arrays have shape (..., channel_count, height, width)."""

from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from flatview.optics.calibration import BaseCalibration
from flatview.optics.measurement import Measurement
from flatview.optics.svd import Ranks, SVDCoefficients
from flatview.utils.errors import ShapeError

Array = TypeVar("Array", bound=Any)  # a NumPy array or a torch tensor
Polarity = tuple[int, ...]


class LinearOperator(Protocol):
    """The linear map A from scene planes to measurement planes."""

    @property
    def calibration(self) -> BaseCalibration: ...

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The shape of a scene: (channel_count, height, width)."""

    @property
    def output_shape(self) -> tuple[int, int, int]:
        """The shape of a measurement: (channel_count, height, width)."""

    @property
    def norm(self) -> float:
        """The largest singular value of A."""

    def forward(self, scene: Array) -> Array:
        """Return A x."""

    def adjoint(self, measurement: Array) -> Array:
        """Return Aᵀ y."""

    def solve_proximal(self, scene: Array, measurement: Array, step_size: float) -> Array:
        """Return the u that minimizes step_size · ‖A u − measurement‖² + ‖u − scene‖²."""

    def render_planes(self, scene: np.ndarray, precise: bool = True) -> np.ndarray:
        """Return the noiseless light on the sensor: A x with the terms that preprocessing removes.

        If `precise` is false, detail beyond the camera's resolution may be omitted for speed.
        """

    def map_to_sensor(self, planes: np.ndarray, precise: bool = True) -> np.ndarray:
        """Invert the geometry of preprocessing: return the float32 frame that yields `planes`."""


@runtime_checkable
class DiagonalizableOperator(LinearOperator, Protocol):
    """An operator with a known decomposition A = U Σ Vᵀ, whose modes form a 2-D grid for each channel."""

    @property
    def truncation_ranks(self) -> Ranks:
        """The number of modes on each axis that rise above the noise of one frame."""

    @property
    def polarity(self) -> Polarity:
        """The sign of each channel, relative to the calibration as it was loaded."""

    def with_polarity(self, polarity: Polarity) -> "DiagonalizableOperator":
        """Return the operator with these signs. Σ and V are the same."""

    def select_ranks(self, minimum_singular_value: float) -> Ranks:
        """Return the ranks that include every larger singular value."""

    def get_singular_values(self, ranks: Ranks) -> np.ndarray:
        """Return Σ, shape (channel_count, *ranks)."""

    def project(self, measurement: Measurement, ranks: Ranks | None = None) -> SVDCoefficients:
        """Return Uᵀ y for the leading `ranks` modes (default: `truncation_ranks`), and the noise level."""

    def expand(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the scene V c, for the coefficients c of the leading modes."""

    def analyse(self, scene: np.ndarray, ranks: Ranks | None = None) -> np.ndarray:
        """Return Vᵀ x for the leading `ranks` modes (default: `truncation_ranks`)."""


def check_operand_shape(name: str, actual: tuple[int, ...], expected: tuple[int, int, int]) -> None:
    if tuple(actual[-3:]) != expected:
        raise ShapeError(f"{name} has shape {tuple(actual)}; expected {expected} after any batch axes")
