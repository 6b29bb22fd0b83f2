"""Simulated pairs of a capture and its image, and reconstruction scores on such pairs."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import flatview
from flatview.calibrate.solvers.pair_directory import FitOptions, fit_pair_directory
from flatview.evaluation.metrics import compute_scores
from flatview.io.images import read_image, write_image, write_raw_image
from flatview.optics.calibration import DISPLAY_GAMMA, Calibration
from flatview.optics.frame import RawFrame
from flatview.simulation.masks import MaskAxis, create_maximum_length_sequence
from flatview.simulation.scenes import load_sample_scene
from flatview.simulation.sensor import simulate_capture
from support.cameras import compute_correlation, reconstruct_image

_SCENE_NAMES = ("astronaut", "coffee", "chelsea", "rocket")
_MEAN_LEVEL = 0.35  # no colour of the sample scenes clips at this level
_GAP_MM = 1.2


def create_sample_images(size, count):
    """Return gamma-encoded sample photographs, repeated with 90° rotations."""
    indices = (divmod(index, len(_SCENE_NAMES)) for index in range(count))
    scenes = (np.rot90(load_sample_scene(_SCENE_NAMES[index], size), turns) for turns, index in indices)
    return [np.ascontiguousarray(scene / scene.max()) ** (1 / DISPLAY_GAMMA) for scene in scenes]


def simulate_pairs(ground_truth, count=8):
    """Return a list of (raw frame, gamma-encoded image)."""
    images = create_sample_images(ground_truth.scene_shape[0], count)
    return [(simulate_capture(image**DISPLAY_GAMMA, ground_truth, _MEAN_LEVEL), image) for image in images]


def write_pairs(ground_truth, directory, count):
    for index, (raw, image) in enumerate(simulate_pairs(ground_truth, count)):
        write_raw_image(directory / "captures" / f"{index}.png", RawFrame(raw))
        write_image(directory / "pictures" / f"{index}.png", image)


def compute_network_psnr(calibration, pairs):
    reconstruct = flatview.reconstructor("network", calibration, remove_lamps=False)
    return float(np.mean([compute_scores(reconstruct(raw), image).psnr for raw, image in pairs]))


def fit_pair_subset(pairs, options=None):
    """Return the calibration that `calibrate fit` gives for a directory with only these `Pair`s."""
    with tempfile.TemporaryDirectory() as directory:
        for path in (path for pair in pairs for path in (pair.capture_path, pair.image_path)):
            (subdirectory := Path(directory, path.parent.name)).mkdir(exist_ok=True)
            shutil.copyfile(path, subdirectory / path.name)
        return fit_pair_directory(Path(directory), options).calibration


def compute_held_out_correlation(pairs, held_out):
    """Correlate the image of `held_out` with Tikhonov under a calibration fitted to the other pairs."""
    calibration = fit_pair_subset([pair for pair in pairs if pair != held_out], FitOptions(gamma=1))
    image = reconstruct_image(calibration, held_out.read_frame().raw, "tikhonov")
    return compute_correlation(image, read_image(held_out.image_path))


def create_calibration_at_distance(distance_mm, crop_shape=(500, 620), scene_size=256):
    """Derive a calibration from the mask's geometry, independently of `refocus_calibration`."""
    rng, feature_size = np.random.default_rng(9), MaskAxis.feature_size * (1 + _GAP_MM / distance_mm)
    left, right = (
        np.stack(
            4
            * [
                MaskAxis(create_maximum_length_sequence(rng), feature_size=feature_size).create_matrix(
                    size, scene_size
                )
            ]
        )
        for size in crop_shape
    )
    return Calibration(left, right, distance_mm=distance_mm)
