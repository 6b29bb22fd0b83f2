"""A calibration file with every optional field, written by release 0.4.0."""

from pathlib import Path

import numpy as np
import pytest

import flatview

PATH = Path(__file__).parent / "data" / "calibration" / "all_fields.mat"


def create_expected_matrices(row_count, offset):
    return (np.arange(4 * row_count * 16).reshape(4, row_count, 16) % 61 - offset) / 1024


@pytest.mark.parametrize("save_again", [False, True])
def test_every_field_is_loaded(tmp_path, save_again):
    calibration = flatview.load_calibration(PATH)
    if save_again:
        flatview.save_calibration(calibration, tmp_path / "copy.mat")
        calibration = flatview.load_calibration(tmp_path / "copy.mat")
    pixel_indices = np.arange(48 * 56).reshape(48, 56)
    expected_fields = {
        "left": create_expected_matrices(20, 30),
        "right": create_expected_matrices(24, 29),
        "angle": -0.25,
        "sensor_shape": (48, 56),
        "dark": pixel_indices % 7 / 256,
        "gain": 1 + pixel_indices % 5 / 64,
        "hot_pixels": [[0, 3], [47, 55]],
        "colour_matrix": [[1.5, -0.25, -0.25], [-0.125, 1.25, -0.125], [0, -0.5, 1.5]],
        "gamma": 1.75,
        "row_falloff": np.linspace(0.25, 1, 16),
        "column_falloff": np.linspace(1, 0.5, 16),
        "scene_blur": 0.75,
        "distance_mm": 275,
        "gap_mm": 1.5,
    }
    for name, expected in expected_fields.items():
        np.testing.assert_allclose(getattr(calibration, name), expected, rtol=1e-6, err_msg=name)
    assert (calibration.bayer, calibration.camera) == ("GBRG", "Flea3 é 123")
    assert calibration.provenance == "All optional fields"
