"""Signal and noise levels, as measured on the Rice prototype."""

import numpy as np

LEVEL_GAIN = 3.75  # mean level of a plane divided by the mean of the scene
STRAY_LIGHT_FRACTION = 0.45  # light from beyond the field of view, relative to that from within it
MASK_RMS = 0.77  # of the blurred ±1 mask profile
NOISE_STD = 0.007  # of a raw pixel, in units of full scale
FIXED_PATTERN_FRACTION = 0.17  # of the noise variance


def compute_light_weights(phi: np.ndarray) -> np.ndarray:
    """Return each scene position's contribution to the mean level, which Φ omits; shape (..., 1, scene)."""
    return np.sqrt(np.mean(phi**2, axis=-2, keepdims=True)) / MASK_RMS


def compute_falloff(size: int, strength: float) -> np.ndarray:
    """Return exp(−strength · u²) at `size` positions u from −1 to 1."""
    return np.exp(-strength * np.linspace(-1, 1, size) ** 2).astype(np.float32)
