"""Initial estimates that need no calibration: the mask's rotation, and each axis's slope and profile."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flatview.calibrate.solvers.axis_model import get_centred_positions
from flatview.optics.preprocessing import get_crop_transform, subtract_means
from flatview.utils.images import resize_image, to_float32
from flatview.utils.peaks import find_peak_position

_MAX_ANGLE = 3.0  # degrees
_PSF_SHIFT_RANGE = (0.06, 0.9)  # across the whole scene, as a fraction of the sensor size
_MAX_FREQUENCY_INDEX = 40
_COARSE_SCENE_SIZE = 96


def compute_truncated_svd(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return U, σ and Vᴴ for the `rank` largest singular values, by randomized subspace iteration."""
    sketch = matrix @ np.random.default_rng(0).standard_normal((matrix.shape[1], rank + 3), np.float32)
    for _ in range(2):
        sketch = matrix @ (np.linalg.qr(sketch)[0].conj().T @ matrix).conj().T
    basis = np.linalg.qr(sketch)[0]
    left, singular_values, right = np.linalg.svd(basis.conj().T @ matrix, full_matrices=False)
    return basis @ left[:, :rank], singular_values[:rank], right[:rank]


def preprocess_plane(plane: np.ndarray, angle: float, crop_shape: tuple[int, int]) -> np.ndarray:
    """Rotate (bicubic) and crop one plane, and subtract its row and column means."""
    transform = get_crop_transform(plane.shape, angle, crop_shape)
    rotated = cv2.warpAffine(plane, transform, crop_shape[::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
    return subtract_means(rotated)


def average_bayer_tiles(raw: np.ndarray) -> np.ndarray:
    """Return the mean of each 2×2 tile, in units of full scale."""
    return resize_image(to_float32(raw), (raw.shape[0] // 2, raw.shape[1] // 2))


def estimate_mask_angle(
    planes: Sequence[np.ndarray], crop_shape: tuple[int, int], initial_angle: float | None = None
) -> float:
    """Return the rotation in degrees at which `planes` are closest to rank one.

    The search covers ±3°, or only the neighbourhood of `initial_angle`.
    """
    # Without the blur, the smoothing of the interpolation would bias the search towards 0°.
    blurred_planes = [cv2.GaussianBlur(plane, (0, 0), 0.8) for plane in planes]

    def find_best_angle(angles: np.ndarray) -> float:
        scores = [
            sum(_compute_rank_one_fraction(preprocess_plane(p, angle, crop_shape)) for p in blurred_planes)
            for angle in angles
        ]
        return find_peak_position(angles, np.array(scores))

    step = 100 / max(crop_shape)  # moves the edge of the crop by 0.9 pixels
    if initial_angle is None:
        step_count = int(_MAX_ANGLE / step) + 1
        initial_angle = find_best_angle(step * np.arange(-step_count, step_count + 1))
    return find_best_angle(initial_angle + step / 3 * np.arange(-2, 3))


def _compute_rank_one_fraction(matrix: np.ndarray) -> float:
    return float(compute_truncated_svd(matrix, 1)[1][0] ** 2 / max(np.vdot(matrix, matrix), 1e-30))


class SlopeEstimate(NamedTuple):
    """Slopes of both axes, and an approximate spectrum of the horizontal profile."""

    slopes: tuple[float, float]
    frequencies: np.ndarray  # ascending, symmetric about zero
    spectrum: np.ndarray


class _PhaseCorrelator:
    """Score slopes s: a measurement's spectrum is Y = P(u) Q(v) X(s·u, s·v), so Y/X has rank one at s."""

    def __init__(self, measurements: np.ndarray, scenes: np.ndarray) -> None:
        self._scene_shape = rows, columns = scenes.shape[1:]
        coarse_shape = min(rows, _COARSE_SCENE_SIZE), min(columns, _COARSE_SCENE_SIZE)
        self._scenes = np.stack([resize_image(scene, coarse_shape) for scene in scenes]).astype(np.complex64)
        step = 2 * np.pi / min(measurements.shape[1:])
        step_count = min(_MAX_FREQUENCY_INDEX, int(1.3 / step))
        self.frequencies = step * np.arange(-step_count, step_count + 1)
        left, right = (
            self._build_dft(get_centred_positions(size))
            * np.minimum(2 * np.hanning(size), 1).astype(np.float32)
            for size in measurements.shape[1:]
        )
        self._measurement_phases = _normalize_magnitude(left @ measurements @ right.T)

    def _build_dft(self, positions: np.ndarray) -> np.ndarray:
        return np.exp(-1j * np.outer(self.frequencies, positions)).astype(np.complex64)

    def compute_scene_phases(self, slopes: Sequence[float]) -> np.ndarray:
        """Return the conjugate phase of X(s·u, s·v) for each scene."""
        left, right = (
            self._build_dft(get_centred_positions(coarse_size) * slope * size / coarse_size)
            for coarse_size, size, slope in zip(
                self._scenes.shape[1:], self._scene_shape, slopes, strict=True
            )
        )
        return _normalize_magnitude(left @ self._scenes @ right.T).conj()

    def correlate_phases(self, scene_phases: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the largest singular value of Y/X and its right singular vector."""
        ratio = (self._measurement_phases * scene_phases).sum(axis=0)
        _, singular_values, right = compute_truncated_svd(ratio, 1)
        return float(singular_values[0]), right[0]


def _normalize_magnitude(spectra: np.ndarray) -> np.ndarray:
    return spectra / (np.abs(spectra) + np.float32(1e-20))


def estimate_slopes(measurements: np.ndarray, scenes: np.ndarray) -> SlopeEstimate:
    """Estimate both slopes from mean-subtracted planes (n, rows, columns) and greyscale scenes (n, h, w)."""
    correlator = _PhaseCorrelator(measurements, scenes)

    def correlate_at(slopes: Sequence[float]) -> tuple[float, np.ndarray]:
        return correlator.correlate_phases(correlator.compute_scene_phases(slopes))

    scene_size = max(scenes.shape[1:])
    step = 1.5 / correlator.frequencies[-1] / scene_size
    minimum, maximum = np.array(_PSF_SHIFT_RANGE) * min(measurements.shape[1:]) / scene_size
    candidates = []
    for slope in np.arange(minimum, maximum, step):
        phases = correlator.compute_scene_phases((slope, slope))
        for row_sign, column_sign in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
            score = correlator.correlate_phases(phases[:, ::row_sign, ::column_sign])[0]
            candidates.append((score, row_sign * slope, column_sign * slope))
    slopes = list(max(candidates)[1:])
    for axis, spacing in ((0, step), (1, step), (0, step / 3), (1, step / 3)):
        grid = slopes[axis] + spacing * np.arange(-6, 7)
        scores = [correlate_at([*slopes[:axis], slope, *slopes[axis + 1 :]])[0] for slope in grid]
        slopes[axis] = find_peak_position(grid, np.array(scores))
    spectrum = correlate_at(slopes)[1]
    # A real profile has Q(−v) = conj Q(v), which determines the phase that the SVD leaves arbitrary.
    spectrum = spectrum * np.exp(-0.5j * np.angle(spectrum @ spectrum[::-1]))
    return SlopeEstimate((slopes[0], slopes[1]), correlator.frequencies, spectrum)


def estimate_matrix_slope(phi: np.ndarray) -> float:
    """Return the slope at which the columns of a measured Φ, (sensor_size, scene_size), sum coherently."""
    sensor_size, scene_size = phi.shape
    frequencies = np.linspace(0.1, 1.2, 24)
    spectra = np.exp(-1j * np.outer(frequencies, get_centred_positions(sensor_size))) @ phi
    slopes = np.arange(-sensor_size, sensor_size) / scene_size
    shifts = np.outer(slopes, get_centred_positions(scene_size))
    terms = zip(frequencies, spectra, strict=True)
    scores = sum(np.abs(np.exp(1j * omega * shifts) @ spectrum) ** 2 for omega, spectrum in terms)
    return find_peak_position(slopes, np.asarray(scores))
