from dataclasses import replace

import cv2
import numpy as np
import pytest
import scipy.io

import flatview
from flatview.io.images import read_image
from flatview.optics.colour import SENSOR_COLOUR_MATRIX, ColourSettings
from flatview.optics.frame import RawFrame
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.processing.tone import ToneMapper
from flatview.reconstruct.base import Reconstruction
from flatview.simulation.sensor import simulate_capture
from support.cameras import compute_correlation, create_small_calibration, load_scene

CALIBRATION = create_small_calibration()
RAW = simulate_capture(load_scene(CALIBRATION), CALIBRATION)
RAMP = Reconstruction(
    np.float32([0.5, 1, 0.8])[:, None, None] * np.tile(np.linspace(0, 1, 64, dtype="f4"), (64, 1))
)


def map_ramp(**settings):
    return ToneMapper(replace(CALIBRATION, **settings)).map_image(RAMP).to_float32()


def write_plain_rice_file(source, path, **factors):
    stored = {name: value for name, value in scipy.io.loadmat(source).items() if name[0] in "PQca"}
    scipy.io.savemat(path, stored | {name: stored[name] * factor for name, factor in factors.items()})
    return flatview.load_calibration(path)


def test_white_balance_from_a_pixel_makes_it_grey():
    gains = ToneMapper(CALIBRATION).estimate_white_balance(RAMP, 10, 40)
    assert gains == pytest.approx((2, 1, 1.25))
    assert np.ptp(map_ramp(white_balance=gains), axis=2).max() < 1e-3
    with pytest.raises(flatview.FlatviewError, match="too dark"):
        ToneMapper(CALIBRATION).estimate_white_balance(RAMP, 10, 0)


def test_saturation_gamma_and_black_level_follow_their_definitions():
    ramp = np.linspace(0, 1, 64)
    assert np.ptp(map_ramp(saturation=0), axis=2).max() < 1e-3
    np.testing.assert_allclose(map_ramp(gamma=1.5)[0, :, 1], ramp ** (1 / 1.5), atol=1e-3)
    np.testing.assert_allclose(
        map_ramp(gamma=1, black_level=0.2)[0, :, 1], np.maximum(ramp - 0.2, 0) / 0.8, atol=1e-3
    )


@pytest.mark.parametrize(
    "settings", [{"saturation": -1}, {"white_balance": (1, 0, 1)}, {"black_level": np.nan}]
)
def test_invalid_colour_settings_are_rejected(settings):
    with pytest.raises(flatview.FlatviewError, match=next(iter(settings))):
        replace(CALIBRATION, **settings)


def test_colour_settings_survive_refocus_and_saving_and_leave_linear_output_unchanged(tmp_path):
    settings, original = ColourSettings((1.5, 1, 0.5), 1.3, 1.8, 0.05), Pipeline(PipelineConfig(CALIBRATION))
    adjusted = original.adjust_colour(settings)
    assert adjusted.replace(focus_mm=100).calibration.colour_settings == settings
    flatview.save_calibration(adjusted.base_calibration, tmp_path / "colour.mat")
    reconstruction = original.reconstruct_frame(RawFrame(RAW), original.create_reconstructor())
    actual = flatview.reconstructor("network", flatview.load_calibration(tmp_path / "colour.mat"))(RAW)
    np.testing.assert_allclose(actual, adjusted.tone_mapper.render_image(reconstruction), atol=1e-4)
    np.testing.assert_array_equal(
        *(item.tone_mapper.render_linear(reconstruction) for item in (original, adjusted))
    )


@pytest.mark.usefixtures("float32_network")
def test_plain_rice_file_gets_colour_matrix_and_balanced_planes(small_calibration_file, tmp_path):
    assert flatview.load_calibration(small_calibration_file).colour_matrix is None
    plain = write_plain_rice_file(small_calibration_file, tmp_path / "plain.mat")
    unequal = write_plain_rice_file(small_calibration_file, tmp_path / "unequal.mat", P1r=3, Q1gb=0.4)
    np.testing.assert_array_equal(plain.colour_matrix, SENSOR_COLOUR_MATRIX)
    np.testing.assert_allclose(
        *(flatview.reconstructor("network", item)(RAW) for item in (unequal, plain)), atol=0.02
    )


def test_bundled_calibration_reproduces_authors_images(shared_data):
    reconstruct = flatview.reconstructor("tikhonov", lam=1e-3)
    for frame in flatview.open_frames(shared_data / "rice" / "captures"):
        assert (
            compute_correlation(reconstruct(frame), read_image(shared_data / "rice/pictures" / frame.name))
            >= 0.999
        )


def test_authors_file_gives_saturation_of_authors_network(shared_data):
    calibration = flatview.load_calibration(shared_data / "rice" / "flatcam_prototype2_calibdata.mat")
    np.testing.assert_array_equal(calibration.colour_matrix, flatview.load_calibration().colour_matrix)
    image = flatview.reconstructor("network", calibration)(
        flatview.open_frames(shared_data / "rice/captures/fc_8.png")[0]
    )
    images = image, read_image(shared_data / "rice" / "flatnet_output_fc_8.png")
    actual, expected = (cv2.cvtColor(item, cv2.COLOR_RGB2HSV)[..., 1].mean() for item in images)
    assert actual == pytest.approx(expected, rel=0.15)
