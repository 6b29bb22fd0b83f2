"""Small synthetic calibrations and scenes, so that tests are fast."""

from functools import cache

import numpy as np

import flatview
from flatview.simulation.masks import create_synthetic_calibration
from flatview.simulation.scenes import load_sample_scene


@cache
def create_small_calibration(seed=0, **changes):
    """Return the calibration of a 256×320 sensor with a 64×64 scene."""
    defaults = {"sensor_shape": (256, 320), "scene_size": 64, "margins": (3, 4)}
    return create_synthetic_calibration(seed, **defaults | changes)


@cache
def create_full_calibration(seed=0):
    return create_synthetic_calibration(seed)


def load_scene(calibration, name="astronaut"):
    """Return a sample photograph in linear light, at the calibration's scene size."""
    return load_sample_scene(name, calibration.scene_shape[0])


def compute_correlation(first, second):
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def reconstruct_image(calibration, raw, method="network", **options):
    return flatview.reconstructor(method, calibration, **options)(raw)
