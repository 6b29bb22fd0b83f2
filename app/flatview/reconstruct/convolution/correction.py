"""The data-consistency step of the network: the Wiener solution of a scene estimate's residual."""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from flatview.reconstruct.convolution.extension import (
    compute_laplacian_spectrum,
    compute_predictor,
    scale_grid,
)

Shape = tuple[int, int]

_MIN_COVERAGE = 1e-3  # distinguishes a scene point that the sensor does not see from the padding
_CELL_COUNT = 700  # of the coarse grid on which the extension depends on the PSF
_CORRELATION_LENGTH, _WHITE_POWER = 11, 10.0  # of the extension along one axis
_NOISE_POWER, _LAPLACIAN_FLOOR = 1.0, 0.01  # of the extension on the coarse grid


class GridConstants(NamedTuple):
    """The arrays that depend only on the shapes of the grid, the sensor and the coarse grid of cells."""

    laplacian: Any
    row_predictor: Any  # (padding rows, sensor rows)
    column_predictor: Any
    row_interpolation: Any  # (grid rows, cell rows)
    column_interpolation: Any
    is_padding: Any
    frequency_rows: Any  # the rows of the grid's spectrum that the cells represent
    unknown_cells: Any  # flat indices
    cell_offsets: Any  # (unknown cells, all cells): the flat index of each cyclic difference


@lru_cache(maxsize=64)
def compute_grid_constants(grid_shape: Shape, sensor_shape: Shape, cell_shape: Shape) -> GridConstants:
    is_padding = np.ones(grid_shape, np.float32)
    is_padding[: sensor_shape[0], : sensor_shape[1]] = 0
    cells = np.indices(cell_shape).reshape(2, -1)
    is_unknown = ((cells.T + 0.5) / cell_shape * grid_shape > sensor_shape).any(axis=1)
    return GridConstants(
        compute_laplacian_spectrum(grid_shape),
        _compute_axis_predictor(grid_shape[0], sensor_shape[0]),
        _compute_axis_predictor(grid_shape[1], sensor_shape[1]),
        _compute_interpolation(grid_shape[0], cell_shape[0]),
        _compute_interpolation(grid_shape[1], cell_shape[1]),
        is_padding,
        np.r_[: cell_shape[0] // 2, -cell_shape[0] // 2 : 0],
        np.flatnonzero(is_unknown),
        np.ravel_multi_index(tuple(cells[:, is_unknown, None] - cells[:, None]), cell_shape, mode="wrap"),
    )


def _compute_axis_predictor(size: int, known_count: int) -> np.ndarray:
    power = (4 * np.sin(np.pi * scipy.fft.fftfreq(size)) ** 2 + _CORRELATION_LENGTH**-2) ** -2 + _WHITE_POWER
    return np.matmul(*compute_predictor(scipy.fft.ifft(power).real, known_count))


def _compute_interpolation(size: int, cell_count: int) -> np.ndarray:
    """Return the matrix of periodic Catmull-Rom interpolation."""
    offsets = (np.arange(size)[:, None] + 0.5) * cell_count / size - 0.5 - np.arange(cell_count)
    x = np.minimum(np.abs((offsets + cell_count / 2) % cell_count - cell_count / 2), 2)
    return np.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, (1 - x) * (x - 2) ** 2 / 2).astype(np.float32)


class WienerCorrector:
    """The model y = (kernel ⊛ x)[:height, :width], where x is zero-padded from the origin of the grid.

    The network is trained through this code: a subclass replaces the array library, and adds a batch axis.

    Args:
        kernel: shape (1 or 3, *grid_shape), with even sizes. Each plane sums to 1.
        parent: the corrector of twice the resolution, whose coarse grid is shared.
    """

    _library: Any = np
    _fft: Any = scipy.fft

    def __init__(
        self, kernel: Any, sensor_shape: Shape, scene_shape: Shape, parent: "WienerCorrector | None" = None
    ) -> None:
        self.kernel, self.sensor_shape, self.scene_shape = kernel, sensor_shape, scene_shape
        self.grid_shape = kernel.shape[-2], kernel.shape[-1]
        scale = min((_CELL_COUNT / np.prod(self.grid_shape)) ** 0.5, 0.5)
        self._cell_shape: Shape = parent._cell_shape if parent else scale_grid(self.grid_shape, scale)
        self._constants, self._parent = self._get_constants(), parent
        self._transfer = self._transform(kernel)
        # Dividing by the kernel's energy makes the weights independent of the size of the mask.
        energy = (kernel**2).sum((-2, -1), keepdims=True)
        self._conjugate, self._power = self._transfer.conj() / energy, abs(self._transfer) ** 2 / energy

    def create_binned(self) -> "WienerCorrector":
        """Return the model between the 2×2 means of the scene and of the measurement."""
        kernel, roll = self.kernel, self._library.roll
        kernel = kernel[..., ::2, :] + (kernel[..., 1::2, :] + roll(kernel[..., 1::2, :], 1, -2)) / 2
        kernel = kernel[..., ::2] + (kernel[..., 1::2] + roll(kernel[..., 1::2], 1, -1)) / 2
        (height, width), (rows, columns) = self.sensor_shape, self.scene_shape
        return type(self)(kernel, (height // 2, width // 2), ((rows + 1) // 2, (columns + 1) // 2), self)

    @cached_property
    def coverage(self) -> Any:
        """The fraction of each scene point's light that reaches the sensor, shape (1, *scene_shape)."""
        spectrum = self._transform(1 - self._constants.is_padding) * self._transfer.conj()
        return self._invert(spectrum.mean(-3, keepdims=True), self.scene_shape).clip(_MIN_COVERAGE)

    def forward(self, scene: Any) -> Any:
        return self._invert(self._transform(scene) * self._transfer, self.sensor_shape)

    def deconvolve(self, residual: Any, identity_weight: Any, gradient_weight: Any) -> Any:
        """Return H* R / (|H|² + (identity_weight + gradient_weight · |∇|²) · Σ kernel²) in the scene."""
        gains = 1 / (self._power + (gradient_weight * self._constants.laplacian + identity_weight))
        spectrum = self._transform(self._extend(residual))
        spectrum *= self._conjugate * gains
        return self._invert(spectrum, self.scene_shape)

    def _extend(self, residual: Any) -> Any:
        """Fill the padding with a conditional mean: along each axis, then in two dimensions on the cells."""
        constants, concatenate = self._constants, self._library.concatenate
        planes = concatenate([residual, residual @ constants.column_predictor.T], -1)
        planes = concatenate([planes, constants.row_predictor @ planes], -2)
        rows, columns = constants.row_interpolation, constants.column_interpolation
        cells = rows.T @ planes @ columns * (rows.shape[1] / len(rows) * columns.shape[1] / len(columns))
        flat_cells, source = cells.reshape(*cells.shape[:-2], -1), self._parent or self
        errors = self._library.zeros_like(flat_cells)
        errors[..., source._constants.unknown_cells] = flat_cells @ source._cell_error_matrix
        correction = rows @ (errors.reshape(cells.shape) @ columns.T)
        correction *= constants.is_padding
        return planes - correction

    @cached_property
    def _cell_error_matrix(self) -> Any:
        """The map from the cells to the difference between each unknown cell and its conditional mean."""
        constants = self._constants
        low_frequencies = ..., constants.frequency_rows, slice(self._cell_shape[1] // 2 + 1)
        power = self._power[low_frequencies].mean(-3) + _NOISE_POWER
        spectrum = (constants.laplacian[low_frequencies] + _LAPLACIAN_FLOOR) / power
        kernel = self._fft.irfft2(spectrum, self._cell_shape)
        precision = kernel.reshape(*kernel.shape[:-2], -1)[..., constants.cell_offsets]
        return self._solve(precision[..., constants.unknown_cells], precision).swapaxes(-1, -2)

    def _get_constants(self) -> GridConstants:
        return compute_grid_constants(self.grid_shape, self.sensor_shape, self._cell_shape)

    def _solve(self, matrix: Any, right_side: Any) -> Any:
        return np.linalg.solve(matrix.astype(float), right_side).astype(np.float32)

    def _transform(self, planes: Any) -> Any:
        """Return `rfft2` on the grid, without transforming the rows of the padding."""
        height, width = self.grid_shape
        return scipy.fft.fft(scipy.fft.rfft(planes, width), height, axis=-2, overwrite_x=True)

    def _invert(self, spectrum: Any, shape: Shape) -> Any:
        rows = scipy.fft.ifft(spectrum, axis=-2, overwrite_x=True)[..., : shape[0], :]
        return scipy.fft.irfft(rows, self.grid_shape[1])[..., : shape[1]]
