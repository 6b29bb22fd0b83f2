"""Extension of a measurement beyond the edge of the sensor, so that a circular convolution can model it."""

import cv2
import numpy as np
import scipy.fft
import scipy.linalg

from flatview.utils.images import resize_image

_COARSE_PIXEL_COUNT = 1500
_PREDICTOR_RANK = 8


def compute_laplacian_spectrum(grid_shape: tuple[int, int]) -> np.ndarray:
    """Return the eigenvalues of ∇ᵀ∇ in the layout of `rfft2`. That of the mean is small but positive."""
    rows, columns = scipy.fft.fftfreq(grid_shape[0])[:, None], scipy.fft.rfftfreq(grid_shape[1])
    floor = 1 / max(grid_shape) ** 2
    return (4 * np.sin(np.pi * rows) ** 2 + 4 * np.sin(np.pi * columns) ** 2 + floor).astype(np.float32)


def crop_spectrum(spectrum: np.ndarray, grid_shape: tuple[int, int]) -> np.ndarray:
    """Return the frequencies of an `rfft2` that a smaller grid of even size has."""
    height, width = grid_shape[0] // 2, grid_shape[1] // 2 + 1
    return np.concatenate([spectrum[..., :height, :width], spectrum[..., -height:, :width]], axis=-2)


def scale_grid(grid_shape: tuple[int, int], scale: float) -> tuple[int, int]:
    """Return a fast, even FFT size near `scale` · `grid_shape`, and no larger than `grid_shape`."""
    height, width = (
        min(2 * scipy.fft.next_fast_len(max(round(size * scale / 2), 2), real=True), size)
        for size in grid_shape
    )
    return height, width


class EdgeExtender:
    """Fills the grid outside the sensor with the conditional mean of a stationary Gaussian field.

    Deconvolving the result is equivalent to solving the problem with the crop in the model. The mean is
    estimated along each axis with one matrix product, and refined in two dimensions on a coarse grid.

    Args:
        power: the expected power spectrum of the uncropped measurement, (channel_count, *rfft2 shape).
    """

    def __init__(self, power: np.ndarray, grid_shape: tuple[int, int], sensor_shape: tuple[int, int]) -> None:
        self._grid_shape = grid_shape
        covariance = scipy.fft.irfft2(power.mean(axis=0, dtype=float), grid_shape)
        self._row_predictor = compute_predictor(covariance[:, 0], sensor_shape[0])
        self._column_predictor = compute_predictor(covariance[0], sensor_shape[1])
        self._coarse_shape = scale_grid(grid_shape, (_COARSE_PIXEL_COUNT / np.prod(grid_shape)) ** 0.5)
        self._precision = 1 / crop_spectrum(power, self._coarse_shape).astype(float)
        known_rows, known_columns = np.ceil(np.multiply(sensor_shape, self._coarse_shape) / grid_shape)
        rows, columns = np.indices(self._coarse_shape)
        self._is_unknown = (rows >= known_rows) | (columns >= known_columns)
        offsets = [index[self._is_unknown][:, None] - index[self._is_unknown] for index in (rows, columns)]
        kernels = scipy.fft.irfft2(self._precision, self._coarse_shape)
        self._conditional_covariance = np.linalg.inv(kernels[:, offsets[0], offsets[1]]).astype(np.float32)
        self._enlargements = [
            _create_enlargement(*sizes) for sizes in zip(self._coarse_shape, grid_shape, strict=True)
        ]

    def extend(self, planes: np.ndarray) -> np.ndarray:
        """Return shape (channel_count, *grid_shape), with `planes` in the top left corner."""
        channel_count, height, width = planes.shape
        extended = np.empty((channel_count, *self._grid_shape), np.float32)
        extended[:, :height, :width] = planes
        right, bottom = extended[:, :height, width:], extended[:, height:]
        right[:] = planes @ self._column_predictor[1].T @ self._column_predictor[0].T
        bottom[:] = self._row_predictor[0] @ (self._row_predictor[1] @ extended[:, :height])
        correction = self._solve_correction(np.stack([self._reduce_plane(plane) for plane in extended]))
        rows, columns = self._enlargements
        right += rows[:height] @ (correction @ columns[width:].T)
        bottom += rows[height:] @ correction @ columns.T
        return extended

    def _reduce_plane(self, plane: np.ndarray) -> np.ndarray:
        """Resize to the coarse grid. A measurement is smooth, so 3×3 samples represent each pixel."""
        height, width = self._coarse_shape
        return resize_image(cv2.resize(plane, (3 * width, 3 * height)), self._coarse_shape)

    def _solve_correction(self, coarse: np.ndarray) -> np.ndarray:
        """Return the change of the unknown pixels that minimizes the Mahalanobis norm of `coarse`."""
        gradient = scipy.fft.irfft2(
            scipy.fft.rfft2(coarse.astype(float)) * self._precision, self._coarse_shape
        )
        step = self._conditional_covariance @ gradient[:, self._is_unknown, None].astype(np.float32)
        correction = np.zeros_like(coarse)
        correction[:, self._is_unknown] = -step[..., 0]
        return correction


def _create_enlargement(size: int, new_size: int) -> np.ndarray:
    """Return the matrix of bicubic interpolation, shape (new_size, size)."""
    return cv2.resize(np.eye(size, dtype=np.float32), (size, new_size), interpolation=cv2.INTER_CUBIC)


def compute_predictor(covariance: np.ndarray, known_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return low-rank factors of the matrix that predicts a periodic signal from its first samples."""
    precision = scipy.linalg.circulant(scipy.fft.ifft(1 / scipy.fft.fft(covariance).real).real)[known_count:]
    predictor = -np.linalg.solve(precision[:, known_count:], precision[:, :known_count])
    # The factors keep the principal components of the prediction.
    known_covariance = scipy.linalg.toeplitz(covariance[:known_count])
    components = np.linalg.eigh(predictor @ known_covariance @ predictor.T)[1][:, -_PREDICTOR_RANK:]
    return components.astype(np.float32), (components.T @ predictor).astype(np.float32)
