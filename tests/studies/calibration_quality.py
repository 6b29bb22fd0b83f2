"""Network PSNR with an estimated calibration, relative to the ground-truth calibration.

Usage: PYTHONPATH=tests python tests/studies/calibration_quality.py [--data DIRECTORY]
DIRECTORY contains the pair directories `rice` and `reference`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from flatview.calibrate.config import CalibrationConfig
from flatview.calibrate.solvers.run_solver import solve_run
from flatview.io.calibration_file import load_calibration
from flatview.io.datasets import list_pairs
from flatview.io.images import read_image
from flatview.optics.frame import RawFrame
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.simulation.masks import create_synthetic_calibration
from flatview.simulation.sensor import add_sensor_defects
from support.pairs import (
    compute_held_out_correlation,
    compute_network_psnr,
    create_calibration_at_distance,
    fit_pair_subset,
    simulate_pairs,
)
from support.rigs import capture_run, create_rig

# Name: (run modes, arguments of create_synthetic_calibration, or None for the bundled calibration).
CAMERAS = {
    "slope 0.3, +1°, RGGB": (["quick"], {"slope": 0.3, "angle": 1.0, "falloff": 0.5, "bayer": "RGGB"}),
    "slope −0.8, −1°, GBRG": (
        ["quick", "full"],
        {"slope": -0.8, "angle": -1.0, "falloff": 1.4, "bayer": "GBRG"},
    ),
    "128-pixel scene, 480×640 sensor": (
        ["quick", "full"],
        {"scene_size": 128, "sensor_shape": (480, 640), "margins": (3, 5)},
    ),
    "512-pixel scene": (["quick"], {"scene_size": 512, "slope": 0.3, "angle": 0.4, "bayer": "GRBG"}),
    "the Rice prototype": (["quick", "full"], None),
}
DISTANCE_MM = 320


def print_psnr_difference(name, estimate, ground_truth, pairs):
    reference_psnr = compute_network_psnr(ground_truth, pairs)
    difference = compute_network_psnr(estimate, pairs) - reference_psnr
    print(
        f"{name}: {difference:+.2f} dB (simulated; the ground truth scores {reference_psnr:.2f} dB)",
        flush=True,
    )


def study_pair_fits(data_directory):
    pairs = list_pairs(data_directory / "rice")
    for pair in pairs:
        print(f"Held-out correlation, {pair.name}: {compute_held_out_correlation(pairs, pair):.3f} (real)")
    pairs = list_pairs(data_directory / "reference")
    count = len(pairs) // 2
    print_psnr_difference(
        f"Fit of {count} reference pairs, on the others",
        fit_pair_subset(pairs[:count]),
        load_calibration(data_directory / "reference" / "calibration.mat"),
        [(pair.read_frame().raw, read_image(pair.image_path)) for pair in pairs[count:]],
    )


def study_autofocus():
    """Measure the PSNR that autofocus recovers for a scene at a third of the calibration distance."""
    calibration = create_calibration_at_distance(DISTANCE_MM)
    near_pairs = simulate_pairs(create_calibration_at_distance(DISTANCE_MM / 3))
    pipeline = Pipeline(PipelineConfig(calibration))
    in_focus = compute_network_psnr(calibration, simulate_pairs(calibration))
    defocused = compute_network_psnr(calibration, near_pairs)
    refocused = np.mean(
        [
            compute_network_psnr(pipeline.autofocus(RawFrame(pair[0])).calibration, [pair])
            for pair in near_pairs
        ]
    )
    loss = in_focus - defocused
    print(f"Autofocus recovers {(refocused - defocused) / loss:.0%} of {loss:.2f} dB (simulated)")


def study_runs():
    for seed, (name, (modes, geometry)) in enumerate(CAMERAS.items(), 10):
        mask = create_synthetic_calibration(seed, **geometry) if geometry else load_calibration()
        ground_truth = add_sensor_defects(mask)
        for mode in modes:
            with tempfile.TemporaryDirectory() as directory:
                config = CalibrationConfig(mode=mode, scene_size=ground_truth.scene_shape[0])
                estimate = solve_run(capture_run(create_rig(ground_truth), Path(directory), config))
            print_psnr_difference(
                f"{mode.capitalize()} run, {name}", estimate, ground_truth, simulate_pairs(ground_truth)
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    if data_directory := parser.parse_args().data:
        study_pair_fits(data_directory)
    study_autofocus()
    study_runs()
