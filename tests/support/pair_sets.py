"""A small simulated set of pairs for the training and evaluation tests."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from skimage import data

from flatview.io.calibration_file import save_calibration
from flatview.io.images import write_image
from flatview.simulation.sensor import simulate_capture
from flatview.utils.images import resize_image, to_float32
from support.cameras import create_small_calibration


class PairSet(NamedTuple):
    directory: Path
    calibration_path: Path
    photograph_directory: Path


@pytest.fixture(scope="session")
def pair_set(tmp_path_factory):
    """Twelve pairs from a small camera, its calibration, and three photographs."""
    directory = tmp_path_factory.mktemp("pairs") / "les paires été"
    calibration, rng = create_small_calibration(), np.random.default_rng(0)
    photographs = [data.astronaut(), data.coffee(), data.chelsea()]
    for index in range(12):
        photograph = photographs[index % 3]
        top, left = (rng.integers(size - 250) for size in photograph.shape[:2])
        image = resize_image(photograph[top : top + 250, left : left + 250], calibration.scene_shape)
        raw = simulate_capture(to_float32(image) ** 2.2, calibration, seed=index)
        write_image(directory / "pictures" / f"{index}.png", image)
        write_image(directory / "captures" / f"{index}.png", raw)
    for index, photograph in enumerate(photographs):
        write_image(directory / "photos" / f"{index}.jpg", photograph)
    save_calibration(calibration, directory / "camera.mat")
    return PairSet(directory, directory / "camera.mat", directory / "photos")
