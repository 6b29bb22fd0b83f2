"""Synthetic separable masks and their exact calibrations."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from flatview.optics.bayer import get_plane_offsets
from flatview.optics.calibration import Calibration
from flatview.optics.crop import PROTOTYPE_MARGINS, compute_crop_shape
from flatview.optics.radiometry import LEVEL_GAIN, compute_falloff

_SAMPLES_PER_PIXEL = 8
_SHIFT_REGISTER_BITS, _FEEDBACK_TAPS = 8, (2, 3, 4)
# Decimating a maximum-length sequence by a stride coprime to its period gives another such sequence.
_DECIMATION_STRIDES = (1, 7, 11, 13, 19, 23, 29, 31, 37, 43, 47, 53, 59, 61, 91, 127)


def compute_psf_positions(sensor_size: int, scene_size: int, slope: float) -> np.ndarray:
    """Return i − slope · j about the centres, shape (sensor_size, scene_size): where Φ samples the mask."""
    sensor_offsets, scene_offsets = (np.arange(size) - (size - 1) / 2 for size in (sensor_size, scene_size))
    return sensor_offsets[:, None] - slope * scene_offsets


def create_maximum_length_sequence(rng: np.random.Generator) -> np.ndarray:
    """Return a random ±1 maximum-length sequence of period 255."""
    from scipy.signal import max_len_seq  # slow to import

    bits = max_len_seq(_SHIFT_REGISTER_BITS, taps=_FEEDBACK_TAPS)[0]
    indices = rng.choice(_DECIMATION_STRIDES) * np.arange(len(bits)) + rng.integers(len(bits))
    return 2.0 * bits.take(indices, mode="wrap") - 1


@dataclass(frozen=True, eq=False)
class MaskAxis:
    """One axis of a separable mask. Lengths are in pixels of a Bayer plane."""

    signs: np.ndarray  # ±1 for each feature, repeated periodically
    slope: float = 0.475  # the shift of the PSF for one scene pixel
    feature_size: float = 2.2
    blur: float = 0.7  # σ of diffraction and the pixel aperture
    falloff: float = 0.8

    def create_matrix(self, sensor_size: int, scene_size: int, offset: float = 0.0) -> np.ndarray:
        """Return Φ at the physical scale, for a plane whose pixels are shifted by `offset`."""
        positions = compute_psf_positions(sensor_size, scene_size, self.slope) + offset
        extent = np.abs(positions).max() + 5 * self.blur
        grid = np.arange(-extent, extent, 1 / _SAMPLES_PER_PIXEL)
        profile = self.signs.take(np.floor(grid / self.feature_size).astype(int), mode="wrap")
        phi = np.interp(positions, grid, gaussian_filter1d(profile, self.blur * _SAMPLES_PER_PIXEL))
        phi -= phi.mean(axis=0)
        phi *= compute_falloff(scene_size, self.falloff)
        return (phi * np.sqrt(LEVEL_GAIN) / scene_size).astype(np.float32)


def create_synthetic_calibration(
    seed: int = 0,
    sensor_shape: tuple[int, int] = (1024, 1280),
    scene_size: int = 256,
    slope: float = 0.475,
    angle: float = 0.1,
    falloff: float = 0.8,
    bayer: str = "BGGR",
    margins: tuple[int, int] = PROTOTYPE_MARGINS,
) -> Calibration:
    """Return the exact calibration of a camera like the Rice prototype, with a mask drawn from `seed`."""
    rng = np.random.default_rng(seed)
    matrices = []
    for axis, size in enumerate(compute_crop_shape(sensor_shape, margins)):
        mask = MaskAxis(create_maximum_length_sequence(rng), slope, falloff=falloff)
        shifted = [mask.create_matrix(size, scene_size, offset) for offset in (-0.25, 0.25)]
        matrices.append(np.stack([shifted[offsets[axis]] for offsets in get_plane_offsets(bayer)]))
    left, right = matrices
    provenance = f"Synthetic mask {seed}"
    return Calibration(left, right, angle, bayer=bayer, sensor_shape=sensor_shape, provenance=provenance)
