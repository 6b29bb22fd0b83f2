import shutil

import numpy as np
import pytest

from flatview import load_calibration
from flatview.camera.factory import create_camera
from flatview.io.calibration_registry import SIMULATOR_IDENTITY, find_calibration, register_calibration
from flatview.io.images import write_image
from flatview.processing.pipeline import Pipeline, SourceDefaults
from flatview.simulation.monitor import MonitorConfig
from flatview.utils.errors import CalibrationError
from support.cameras import create_small_calibration, reconstruct_image
from support.commands import run_flatview
from support.rigs import QUICK_CONFIG, capture_run, compute_agreement, create_rig


def reconstruct_simulator_frame(camera):
    """Return the image that a new process shows for `camera` when no calibration is requested."""
    pipeline = Pipeline(defaults=SourceDefaults(camera_identity=camera.open().identity))
    return reconstruct_image(pipeline.calibration, camera.expose_frame(1.0).raw, "tikhonov")


def test_run_is_validated_registered_solved_again_and_resumed(simulator_options, tmp_path):
    directory = tmp_path / "a run"
    result = run_flatview(
        "calibrate", "run", "--quick", *simulator_options, "--out", directory, "--distance", 400
    )
    assert result.exit_code == 0
    assert "Verdict: Excellent" in result.stdout
    assert "Aligned" in result.stderr
    assert find_calibration(SIMULATOR_IDENTITY) == directory / "calibration.mat"
    estimate = load_calibration(directory / "calibration.mat")
    assert (estimate.camera, estimate.distance_mm) == (SIMULATOR_IDENTITY, 400)
    assert compute_agreement(estimate, create_small_calibration()) > 0.96
    assert (directory / "calibration_report.png").is_file()

    assert (
        run_flatview(
            "calibrate", "solve", directory, "--out", tmp_path / "again.mat", "--device", "cpu"
        ).exit_code
        == 0
    )
    assert load_calibration(tmp_path / "again.mat").left == pytest.approx(estimate.left, abs=1e-5)

    (directory / "shots" / "texture_3_negative.tif").unlink()
    assert "unfinished, with 4 of 5" in run_flatview("calibrate", "solve", directory).stderr
    register_calibration(SIMULATOR_IDENTITY, tmp_path / "again.mat")
    resumed = run_flatview("calibrate", "run", "--source", "sim", "--virtual-clock", "--out", directory)
    assert "Resuming the quick run" in resumed.stderr
    assert find_calibration(SIMULATOR_IDENTITY).name == "calibration-2.mat"


def test_simulator_gives_the_same_image_after_a_restart(simulator_options, small_calibration_file, tmp_path):
    mask_path = shutil.copy(small_calibration_file, tmp_path / "mask.mat")
    options = "--quick", *simulator_options, "--calibration", mask_path, "--align-seconds", 0
    assert run_flatview("calibrate", "run", *options, "--out", tmp_path / "run").exit_code == 0
    expected = reconstruct_simulator_frame(create_camera("sim:still", load_calibration(mask_path)))
    mask_path.unlink()
    np.testing.assert_array_equal(reconstruct_simulator_frame(create_camera("sim:still")), expected)

    (tmp_path / "run").rename(tmp_path / "renamed")
    with pytest.raises(CalibrationError, match=r"run.calibration\.mat: .* is missing"):
        Pipeline(defaults=SourceDefaults(camera_identity=SIMULATOR_IDENTITY))
    result = run_flatview("calibrate", "solve", tmp_path / "renamed", "--use")
    assert str(tmp_path / "run" / "calibration.mat") in result.stderr
    np.testing.assert_allclose(reconstruct_simulator_frame(create_camera("sim:still")), expected, atol=1e-3)


def test_solve_never_replaces_an_input(small_calibration_file, tmp_path):
    run = capture_run(create_rig(), tmp_path / "run", QUICK_CONFIG)
    previous_path = shutil.copy(small_calibration_file, tmp_path / "previous.mat")
    names = "run.json", "patterns.npy", "shots/dark.tif", "simulator_ground_truth.mat"
    for path in (previous_path, *(run.directory / name for name in names)):
        content = path.read_bytes()
        result = run_flatview(
            "calibrate", "solve", run.directory, "--calibration", previous_path, "--out", path, "--overwrite"
        )
        assert (result.exit_code, path.read_bytes()) == (1, content)
        assert "is one of the inputs" in result.stderr


def test_failed_run_keeps_the_registered_calibration(simulator_options, small_calibration_file, monkeypatch):
    register_calibration(SIMULATOR_IDENTITY, small_calibration_file)
    monkeypatch.setattr("flatview.simulation.monitor.MonitorConfig", lambda: MonitorConfig(covered=True))
    result = run_flatview("calibrate", "run", "--quick", *simulator_options)
    assert result.exit_code == 1
    assert "camera is covered" in result.stderr.splitlines()[-1]
    assert find_calibration(SIMULATOR_IDENTITY) == small_calibration_file


@pytest.mark.parametrize(
    ("get_options", "message"),
    [
        (lambda path: ["--out", path], "exists and is not empty"),
        (lambda path: ["--out", path / "new.mat"], "expected the run's directory"),
        (lambda path: ["--scene-size", 100], "must be one of"),
        (lambda path: ["--source", path / "frame.png"], "a replay cannot capture"),
        (lambda path: ["--distance", "nan"], "Invalid value"),
    ],
)
def test_invalid_option_is_named(simulator_options, tmp_path, get_options, message):
    write_image(tmp_path / "frame.png", np.zeros((256, 320), np.uint16))
    result = run_flatview("calibrate", "run", *simulator_options, *get_options(tmp_path))
    assert result.exit_code != 0
    assert message in result.stderr
