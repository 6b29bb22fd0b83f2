from contextlib import suppress

import cv2
import numpy as np
import pytest

from flatview.calibrate.capture.controller import CancelledError, ProcedureController
from flatview.calibrate.capture.frame_source import VirtualFrameSource
from flatview.calibrate.sensor_correction import capture_dark_frame, capture_flat_field
from flatview.camera.simulated import SimulatedCamera
from flatview.optics.convolution.calibration import ConvolutionCalibration
from flatview.optics.frame import CameraSettings, RawFrame
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.simulation.optics import OpticsSimulator
from flatview.simulation.psfs import create_diffuser_psf
from flatview.simulation.scenes import SCENES, StillScene, load_sample_scene
from flatview.simulation.sensor import add_sensor_defects
from flatview.utils.errors import CalibrationError
from support.cameras import compute_correlation, create_small_calibration, load_scene

CALIBRATION = create_small_calibration()
Y, X = np.mgrid[-1:1:64j, -1:1:64j].astype(np.float32)[..., None]
UNIFORM = np.full((64, 64, 3), 0.4, np.float32)


def create_source(ground_truth=CALIBRATION):
    return VirtualFrameSource(SimulatedCamera(ground_truth))


def run_procedure(procedure, source, light, calibration=CALIBRATION, exposure_ms=8.0, gain_db=0.0):
    source.camera.scene = StillScene(light)
    source.request_settings(CameraSettings(exposure_ms, gain_db))
    return procedure(source, calibration, ProcedureController())


def compute_residual_power(source, calibration):
    """Return the relative error power of a temporally filtered Tikhonov image, against an ideal sensor's."""
    camera, pipeline = source.camera, Pipeline(PipelineConfig(calibration, thread_count=1))
    camera.scene = StillScene(load_scene(CALIBRATION))
    source.request_settings(CameraSettings(8.0, 0.0))
    reconstructor = pipeline.create_reconstructor("tikhonov", temporal=True)
    for _ in range(60):
        actual = pipeline.reconstruct_frame(source.read_frame_after(0), reconstructor)
    ideal = Pipeline(PipelineConfig(CALIBRATION, thread_count=1))
    light = OpticsSimulator(CALIBRATION).render_mosaic(load_scene(CALIBRATION))
    expected = ideal.reconstruct_frame(RawFrame(light), ideal.create_reconstructor("tikhonov"))
    return 1 - compute_correlation(actual.planes, expected.planes) ** 2


def test_dark_frame_and_flat_field_remove_the_fixed_pattern():
    ground_truth = add_sensor_defects(CALIBRATION, hot_fraction=3e-4)
    source = create_source(ground_truth)
    with_dark = run_procedure(capture_dark_frame, source, 0 * UNIFORM)
    assert np.array_equal(with_dark.hot_pixels, ground_truth.hot_pixels)
    with_both = run_procedure(capture_flat_field, source, UNIFORM, with_dark)
    before, after_dark, after_both = (
        compute_residual_power(source, calibration) for calibration in (CALIBRATION, with_dark, with_both)
    )
    assert after_dark < 0.5 * before
    assert after_both < 0.7 * after_dark


@pytest.mark.parametrize(
    "falloff", [0.4 * X + 0.3 * Y + 0.2 * X * Y, np.exp(-4 * ((X - 0.3) ** 2 + Y**2)) - 0.3]
)
def test_flat_field_tolerates_smooth_illumination(falloff):
    source = create_source()
    calibration = run_procedure(capture_flat_field, source, UNIFORM * (1 + falloff))
    assert compute_residual_power(source, calibration) < 0.75 * compute_residual_power(source, CALIBRATION)


@pytest.mark.parametrize("contrast", [0.02, 0.1, 0.3])
def test_flat_field_of_a_faint_scene_is_refused_or_helps(contrast):
    source, light = create_source(), (1 - contrast) * UNIFORM + 2 * contrast * load_sample_scene("coffee", 64)
    with suppress(CalibrationError):
        calibration = run_procedure(capture_flat_field, source, light)
        assert compute_residual_power(source, calibration) < compute_residual_power(source, CALIBRATION)


@pytest.mark.parametrize(
    ("procedure", "light", "settings", "message"),
    [
        (capture_flat_field, load_sample_scene("astronaut"), {}, "not uniform"),
        (capture_flat_field, UNIFORM, {"exposure_ms": 60}, "clip"),
        (capture_flat_field, UNIFORM, {"exposure_ms": 0.5}, "lengthen the exposure"),
        (capture_dark_frame, UNIFORM, {}, "light reaches"),
        (capture_dark_frame, UNIFORM / 50, {}, "light reaches"),
    ],
)
def test_unsuitable_capture_is_refused(procedure, light, settings, message):
    with pytest.raises(CalibrationError, match=message):
        run_procedure(procedure, create_source(), light, **settings)


def test_flat_field_of_a_convolution_camera_measures_the_pixel_gains(monkeypatch):
    shape = 192, 256
    calibration = ConvolutionCalibration(create_diffuser_psf(shape)[None], sensor_shape=shape, bayer="MONO")
    source = create_source(calibration)
    # A diffuser against the mask has no field edge, unlike a simulated scene.
    shading = cv2.resize(np.exp(-0.3 * (X**2 + (Y - 0.2) ** 2)), shape[::-1], interpolation=cv2.INTER_CUBIC)
    monkeypatch.setattr(source.camera, "_render_light", lambda *_: np.float32(0.4 * shading))
    gain, expected = (
        capture_flat_field(source, calibration, ProcedureController()).gain,
        source.camera.sensor.pixel_gains,
    )
    assert np.var(gain / expected) < 0.25 * np.var(expected)


def test_dark_frame_accepts_a_high_black_level_at_high_gain():
    source = create_source(add_sensor_defects(CALIBRATION, dark_level=0.08))
    calibration = run_procedure(capture_dark_frame, source, 0 * UNIFORM, exposure_ms=200, gain_db=18)
    assert calibration.dark.mean() == pytest.approx(0.08, abs=0.002)


def test_capture_can_be_cancelled():
    source, controller = create_source(), ProcedureController(lambda progress: controller.cancel())
    source.camera.scene = SCENES["covered"]()
    with pytest.raises(CancelledError):
        capture_dark_frame(source, CALIBRATION, controller)
