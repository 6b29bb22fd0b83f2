"""Displayed patterns. A pattern has values ±1 and is shown as a positive and a negative image.

The difference of the two captures is independent of ambient light and of the monitor's black level and gamma.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from flatview.simulation.charts import create_resolution_chart
from flatview.utils.images import to_uint8

# Feature sizes (vertical, horizontal), in pixels of a 256-pixel scene on the prototype. Fine detail on one
# axis is paired with coarse features on the other, which the mask transmits well.
_TEXTURE_FEATURE_SIZES = ((0.7, 9), (9, 0.7), (2.5, 2.5), (1.2, 20), (20, 1.2))
_REFERENCE_FEATURE_SIZE = (2.0, 2.0)
_PROBE_FEATURE_SIZE = 1.5
TEXTURE_COUNT = len(_TEXTURE_FEATURE_SIZES)
PROBE_INDEX, REFERENCE_INDEX, FIRST_TEXTURE_INDEX = range(3)  # in the result of `create_random_patterns`


def create_uniform_image(colour: int | tuple[int, int, int]) -> np.ndarray:
    return np.full((2, 2, 3), colour, np.uint8)


WHITE_IMAGE, BLACK_IMAGE = create_uniform_image(255), create_uniform_image(0)


def create_chart_image(scene_size: int) -> np.ndarray:
    return to_uint8(create_resolution_chart(scene_size))


def convert_pattern_to_image(pattern: np.ndarray) -> np.ndarray:
    return np.where(pattern > 0, np.uint8(255), np.uint8(0))


def compute_feature_scale(scene_size: int, sensor_shape: tuple[int, ...]) -> float:
    """Return the scene pixels per scene pixel of the prototype, for an equal field of view."""
    return scene_size / min(sensor_shape) * 4


def create_random_pattern(
    shape: tuple[int, ...], feature_size: float | tuple[float, ...], rng: np.random.Generator
) -> np.ndarray:
    """Return Gaussian-filtered noise thresholded at its median, as int8 ±1."""
    noise = gaussian_filter(rng.standard_normal(shape), feature_size, mode="wrap")
    return np.where(noise > np.median(noise), 1, -1).astype(np.int8)


def create_random_patterns(scene_size: int, sensor_shape: tuple[int, ...]) -> np.ndarray:
    """Return the separable rotation probe, the reference pattern and the textures of a quick run."""
    rng, scale = np.random.default_rng(0), compute_feature_scale(scene_size, sensor_shape)
    probe = np.outer(
        *(create_random_pattern((scene_size,), _PROBE_FEATURE_SIZE * scale, rng) for _ in range(2))
    )
    sizes = np.minimum(scale * np.array([_REFERENCE_FEATURE_SIZE, *_TEXTURE_FEATURE_SIZES]), scene_size / 10)
    return np.stack([probe, *(create_random_pattern(probe.shape, tuple(size), rng) for size in sizes)])


def get_hadamard_pattern(hadamard: np.ndarray, index: int) -> np.ndarray:
    """Return h_k·1ᵀ for the first half of the indices, then 1·h_kᵀ, where h_k is a row of `hadamard`."""
    axis, row = divmod(index, len(hadamard))
    stripes = np.broadcast_to(hadamard[row][:, None], hadamard.shape)
    return stripes.T if axis else stripes
