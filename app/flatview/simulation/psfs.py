"""Synthetic PSFs of a diffuser and of a contour phase mask."""

import cv2
import numpy as np


def create_diffuser_psf(
    shape: tuple[int, int], seed: int = 0, aperture: float = 0.6, cell_size: float = 16
) -> np.ndarray:
    """Return the caustics behind a smooth random surface: float32, `shape`, with a sum of 1.

    `aperture` is the lit fraction of each axis, and `cell_size` the surface's feature size in pixels.
    """
    oversampling = 3
    surface = _create_smooth_noise(
        (shape[0] * oversampling, shape[1] * oversampling), cell_size * oversampling / 4, seed
    )
    slopes = np.array(np.gradient(surface))
    rays = np.indices(surface.shape) / oversampling + slopes * (0.22 * cell_size / slopes.std())
    rays = rays[:, _create_aperture(surface.shape, aperture)]
    return _normalize_psf(
        np.histogram2d(rays[0], rays[1], bins=shape, range=[(0, shape[0]), (0, shape[1])])[0]
    )


def create_contour_psf(
    shape: tuple[int, int], seed: int = 0, aperture: float = 0.6, cell_size: float = 16
) -> np.ndarray:
    """Return the thin contours of a random field (Boominathan et al. 2020), like `create_diffuser_psf`."""
    field = _create_smooth_noise(shape, cell_size / 5, seed)
    distances = np.abs(field) / (np.hypot(*np.gradient(field)) + 1e-12)
    return _normalize_psf((np.exp(-2 * distances**2) + 0.1) * _create_aperture(shape, aperture))


def _create_smooth_noise(shape: tuple[int, int], sigma: float, seed: int) -> np.ndarray:
    return cv2.GaussianBlur(np.random.default_rng(seed).standard_normal(shape, np.float32), (0, 0), sigma)


def _create_aperture(shape: tuple[int, ...], fraction: float) -> np.ndarray:
    rows, columns = (np.abs(np.linspace(-1, 1, size)) <= fraction for size in shape)
    return np.outer(rows, columns)


def _normalize_psf(light: np.ndarray) -> np.ndarray:
    blurred = cv2.GaussianBlur(light.astype(np.float32), (0, 0), 0.5)
    return blurred / blurred.sum()
