"""Synthetic edges whose MTF is known analytically."""

import math

import numpy as np
from scipy.special import ndtr


def create_edge(sigma, angle=5.0, shape=(96, 96), levels=(0.2, 0.8), noise=0.0, offset=0.3, seed=0):
    """Return a Gaussian-blurred step. At `angle` 0 it is vertical, and the second level is on the right."""
    rows, columns = np.indices(shape) - (np.reshape(shape, (2, 1, 1)) - 1) / 2
    distances = columns * math.cos(math.radians(angle)) - rows * math.sin(math.radians(angle)) - offset
    image = levels[0] + (levels[1] - levels[0]) * ndtr(distances / sigma)
    return image + noise * np.random.default_rng(seed).standard_normal(shape)


def compute_gaussian_mtf50(sigma):
    return math.sqrt(math.log(2) / 2) / (math.pi * sigma)
