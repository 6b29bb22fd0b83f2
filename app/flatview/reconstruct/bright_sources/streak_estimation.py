"""The streaks that calibration error leaves along the row and the column of a fitted source.

The true PSF is (a + δa)(b + δb)ᵀ. δa and δb are estimated from the whitened residual by a Wiener filter.
"""

import cv2
import numpy as np

from flatview.reconstruct.bright_sources.psf_terms import MOMENT_COUNT

_BAND_COUNT = 4  # spatial-frequency bands, each with its own Wiener gain
_STREAK_POWER_RATIO = 1.8  # minimum power of a streak, relative to the power of the scene
_POWER_WINDOW = (15, 15)


class _LineFilter:
    """The Wiener estimator of U in residual = U·linesᵀ + scene, given the scene's `precision`."""

    def __init__(self, lines: np.ndarray, precision: np.ndarray) -> None:
        self.lines, self.line_energy = lines, _compute_energy(lines)
        self._by_line, self._precision = np.ascontiguousarray(lines.swapaxes(1, 2)), precision.swapaxes(1, 2)
        line_count, mode_count = lines.shape[2], precision.shape[1]
        products = (self._by_line[:, :, None] * self._by_line[:, None]).reshape(4, line_count**2, -1)
        gram = (products @ self._precision).reshape(4, line_count, line_count, mode_count)
        # Gaussian elimination over all modes: each line is tested on what it adds to the previous ones.
        elimination, pivots = np.zeros_like(gram), np.einsum("pkkm->pkm", gram)
        np.einsum("pkkm->pkm", elimination)[:] = 1
        pivots += 1e-4 * pivots + 1e-30
        for k in range(line_count - 1):
            factors = gram[:, k + 1 :, k, None] / gram[:, k, k, None, None]
            elimination[:, k + 1 :] -= factors * elimination[:, k, None]
            gram[:, k + 1 :] -= factors * gram[:, k, None]
        self._transform = elimination / np.sqrt(np.maximum(pivots, 1e-30))[:, :, None]  # whitens the scene
        self._band_starts = np.arange(_BAND_COUNT) * mode_count // _BAND_COUNT
        self._band_sizes = (np.arange(1, _BAND_COUNT + 1) * mode_count // _BAND_COUNT) - self._band_starts
        self._min_band_energies = (_STREAK_POWER_RATIO * self._band_sizes).astype(np.float32)

    def estimate_streak(self, residual: np.ndarray) -> np.ndarray:
        correlation = self._by_line @ (residual.swapaxes(1, 2) * self._precision)
        scores = np.einsum("pjkm,pkm->pjm", self._transform, correlation)
        energies = np.add.reduceat(np.square(scores), self._band_starts, axis=2)
        gains = 1 - self._min_band_energies / np.maximum(energies, self._min_band_energies)
        scores *= gains.repeat(self._band_sizes, axis=2)
        return np.einsum("pjkm,pjm->pkm", self._transform, scores).swapaxes(1, 2)


class StreakFilter:
    """Estimates the streaks of the source left·weights·rightᵀ in `residual`, or in a similar later one."""

    def __init__(
        self, residual: np.ndarray, left: np.ndarray, weights: np.ndarray, right: np.ndarray
    ) -> None:
        light = weights[:, :1, :1]
        inverse_light = light / (np.square(light) + 1e-30)
        # The fitted PSF spans the line through the source; its two derivatives span the adjacent lines.
        derivatives = slice(1, MOMENT_COUNT)
        vertical = np.dstack([left @ (weights[:, :, :1] * inverse_light), left[..., derivatives]])
        horizontal = np.dstack(
            [right @ (weights[:, :1] * inverse_light).swapaxes(1, 2), right[..., derivatives]]
        )
        precision = _estimate_scene_precision(residual, vertical, horizontal)
        self._column_filter = _LineFilter(horizontal, precision)
        self._row_filter = _LineFilter(vertical, precision.swapaxes(1, 2))

    def subtract_streaks(self, residual: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Subtract the streaks in place, and return their factors L·Rᵀ. `levels` is the source's light."""
        column_filter, row_filter, light = self._column_filter, self._row_filter, levels[:, None, None]
        vertical, horizontal = row_filter.lines.copy(), column_filter.lines
        column_streak = column_filter.estimate_streak(residual)
        residual -= column_streak @ horizontal.swapaxes(1, 2)
        row_streak = row_filter.estimate_streak(residual.swapaxes(1, 2))
        # δa·δbᵀ completes the product, except in a plane where the source is weaker than its errors.
        error = np.maximum(
            _compute_energy(column_streak) / row_filter.line_energy,
            _compute_energy(row_streak) / column_filter.line_energy,
        )
        vertical[..., :1] += column_streak[..., :1] * (light / np.maximum(np.square(light), error + 1e-30))
        residual -= vertical @ row_streak.swapaxes(1, 2)
        return np.concatenate([column_streak, vertical], 2), np.concatenate([horizontal, row_streak], 2)


def _compute_energy(columns: np.ndarray) -> np.ndarray:
    """Return the energy of the first column of each plane, shape (4, 1, 1)."""
    return columns[..., :1].swapaxes(1, 2) @ columns[..., :1] + 1e-30


def _estimate_scene_precision(
    residual: np.ndarray, vertical: np.ndarray, horizontal: np.ndarray
) -> np.ndarray:
    """Return the inverse local mean power of each coefficient, without the lines of the source."""
    left, right = np.linalg.qr(vertical)[0], np.linalg.qr(horizontal)[0]
    right_factors = np.dstack([right, residual.swapaxes(1, 2) @ left])
    power = np.dstack([residual @ right, left]) @ right_factors.swapaxes(1, 2)
    np.square(np.subtract(residual, power, out=power), out=power)
    for plane in power:
        cv2.blur(plane, _POWER_WINDOW, plane)
    return 1 / np.maximum(power, 1e-6 * power.max() + 1e-30)
