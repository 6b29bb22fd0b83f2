import numpy as np
import pytest

from flatview.calibrate.config import CalibrationConfig
from flatview.calibrate.solvers.sensor_maps import estimate_sensor_maps
from support.rigs import capture_run, create_ground_truth, create_rig


def test_estimates_dark_level_defective_pixels_gains_and_angle(tmp_path):
    rig, ground_truth = create_rig(), create_ground_truth()
    gains = rig.frame_source.camera.sensor.pixel_gains
    gains[100, 101] = 0.1
    maps = estimate_sensor_maps(capture_run(rig, tmp_path, CalibrationConfig(mode="collect", scene_size=64)))
    assert np.abs(maps.dark - ground_truth.dark).mean() < 0.001
    assert {*map(tuple, maps.hot_pixels)} == {*map(tuple, ground_truth.hot_pixels), (100, 101)}
    interior = np.s_[110:-20, 20:-20]
    assert np.std((maps.gain - gains)[interior]) < 0.5 * np.std(gains[interior])
    assert maps.angle == pytest.approx(ground_truth.angle, abs=0.03)
