from dataclasses import replace

import numpy as np
import pytest

from flatview.camera.base import CameraInfo
from flatview.camera.factory import create_camera
from flatview.camera.simulated import SimulatedCamera
from flatview.io.calibration_registry import SIMULATOR_IDENTITY, register_calibration
from flatview.simulation.scenes import SCENES
from flatview.utils.errors import ParameterError
from support.cameras import create_small_calibration


@pytest.mark.parametrize("scene", SCENES)
def test_simulated_source_streams_at_the_requested_rate(scene):
    camera = create_camera(f"sim:{scene}", create_small_calibration(), fps=25)
    assert camera.open().simulated
    assert camera.read_frame(30).settings.fps == 25


def test_default_source_without_sdk_is_the_simulator(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert isinstance(create_camera(None, create_small_calibration()), SimulatedCamera)


def test_simulator_keeps_the_optics_that_it_was_calibrated_with(small_calibration_file, tmp_path):
    (result_path := tmp_path / "result.mat").touch()
    register_calibration(SIMULATOR_IDENTITY, result_path, small_calibration_file)
    camera = create_camera("sim")
    assert camera.open().identity == SIMULATOR_IDENTITY
    assert np.array_equal(camera.calibration.left, create_small_calibration().left)


@pytest.mark.parametrize(
    ("source", "fps", "message"),
    [
        ("sim:moon", None, "scenes are"),
        ("spinaker", None, "no such"),
        ("", None, "no such"),
        ("sim", 0, "rate"),
    ],
)
def test_invalid_source_is_rejected(source, fps, message):
    with pytest.raises(ParameterError, match=message):
        create_camera(source, fps=fps)


def test_calibration_of_another_camera_is_reported():
    def describe_mismatch(camera_identity, **info_changes):
        info = replace(CameraInfo("camera", "Flea3", "1", (256, 320)), **info_changes)
        return info.describe_calibration_mismatch(replace(create_small_calibration(), camera=camera_identity))

    assert describe_mismatch("Flea3 1") == ""
    assert "made for Flea3 2, not for Flea3 1" in describe_mismatch("Flea3 2")
    assert "not marked" in describe_mismatch("")
    assert "100×100" in describe_mismatch("Flea3 1", shape=(100, 100))
    assert describe_mismatch("Flea3 2", kind="simulated") == ""
