"""A sensor without colour filters, from calibration to the network."""

import numpy as np
import pytest

import flatview
from flatview.calibrate.solvers.pair_directory import FitOptions, fit_pair_directory
from flatview.calibrate.solvers.run_solver import solve_run
from flatview.io.frames import open_frames
from flatview.simulation.sensor import simulate_capture
from support.cameras import compute_correlation, load_scene, reconstruct_image
from support.commands import run_flatview
from support.pairs import write_pairs
from support.rigs import (
    FULL_CONFIG,
    QUICK_CONFIG,
    capture_run,
    compute_agreement,
    create_ground_truth,
    create_rig,
)


def check_calibration(calibration, ground_truth):
    assert (calibration.bayer, calibration.colour_matrix) == ("MONO", None)
    assert compute_agreement(calibration, ground_truth) > 0.95
    scene = load_scene(ground_truth)
    raw = simulate_capture(scene, ground_truth)
    image, exact_image = (reconstruct_image(used, raw) for used in (calibration, ground_truth))
    assert np.ptp(image, axis=-1).max() < 1e-3
    expected = scene.mean(axis=-1) ** (1 / 2.2)
    exact_correlation = compute_correlation(exact_image[..., 0], expected)
    assert compute_correlation(image[..., 0], expected) > max(exact_correlation - 0.03, 0.85)


@pytest.mark.parametrize("config", [QUICK_CONFIG, FULL_CONFIG], ids=["quick", "full"])
def test_run_calibrates_a_monochrome_sensor(config, tmp_path):
    ground_truth = create_ground_truth(bayer="MONO")
    check_calibration(solve_run(capture_run(create_rig(ground_truth), tmp_path, config)), ground_truth)


@pytest.mark.parametrize(("pair_count", "bayer"), [(3, "MONO"), (6, None)])
def test_fit_calibrates_and_detects_a_monochrome_sensor(pair_count, bayer, tmp_path):
    ground_truth = create_ground_truth(bayer="MONO")
    write_pairs(ground_truth, tmp_path, pair_count)
    check_calibration(fit_pair_directory(tmp_path, FitOptions(bayer=bayer)).calibration, ground_truth)


def test_recording_and_raw_export_stay_monochrome(tmp_path):
    flatview.save_calibration(create_ground_truth(bayer="MONO"), path := tmp_path / "mono.mat")
    recording, exported = tmp_path / "recording", tmp_path / "raw"
    for arguments in (
        ("record", "--source", "sim:still", "--calibration", path, "--frames", 2, "--out", recording),
        ("export", recording, "--raw", "--out", exported),
        ("reconstruct", recording, "--out", tmp_path / "images"),
    ):
        result = run_flatview(*arguments)
        assert result.exit_code == 0, result.stderr
        assert "Bayer" not in result.stderr
    for directory in (recording, exported):
        with open_frames(directory) as frames:
            assert [frame.bayer for frame in frames] == ["MONO", "MONO"]
