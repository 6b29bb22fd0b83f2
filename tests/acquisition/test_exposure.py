import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flatview.acquisition.exposure import AutoExposureController, find_exposure
from flatview.camera.factory import create_camera
from flatview.camera.simulated import SimulatedCamera
from flatview.optics.frame import CameraSettings
from flatview.simulation.scenes import SCENES, Led
from support.cameras import create_small_calibration
from support.devices import run_capture, wait_until
from support.exposure import ExposureLoop, count_settling_frames


def create_loop(scene="still", **options):
    return ExposureLoop(SimulatedCamera(create_small_calibration(), SCENES[scene]()), **options)


def assert_well_exposed(frame):
    assert 0.82 < frame.raw.max() / 65535 < 0.995


@settings(max_examples=15)
@given(st.floats(0.003, 1), st.integers(0, 2))
def test_auto_exposure_settles_within_ten_frames_of_a_light_change(light, latency):
    loop = create_loop(latency=latency)
    loop.run_frames(20)
    for led in (Led(20, 40, light), None):
        loop.camera.led = led
        frames = loop.run_frames(40)
        assert count_settling_frames(frames) <= 10
        assert_well_exposed(frames[-1])


@pytest.mark.parametrize("light", [0.0166, 0.017, 0.0176, 0.0178])
def test_peak_within_the_noise_of_saturation_is_corrected_at_once(light):
    loop = create_loop(latency=0)
    loop.run_frames(20)
    loop.camera.led = Led(20, 40, light)
    assert count_settling_frames(loop.run_frames(40)) <= 10


def test_one_shot_auto_exposure_deactivates_after_converging():
    loop = create_loop(continuous=False)
    settled_frame = loop.run_frames(15)[-1]
    assert_well_exposed(settled_frame)
    assert not loop.auto_exposure.is_active
    loop.camera.led = Led(20, 40)
    assert loop.run_frames(10)[-1].settings == settled_frame.settings


def test_manual_change_deactivates_auto_exposure():
    loop = create_loop()
    loop.run_frames(30)
    loop.camera.configure(CameraSettings(exposure_ms=2))
    assert loop.run_frames(10)[-1].settings.exposure_ms == 2
    assert not loop.auto_exposure.is_active


def test_dark_scene_settles_at_maximum_gain_and_full_frame_rate():
    frames = create_loop("covered").run_frames(30)
    assert count_settling_frames(frames) <= 10
    assert frames[-1].settings.gain_db == 18
    assert 15 < frames[-1].settings.exposure_ms < 1000 / 60


def test_hot_pixels_do_not_reduce_the_exposure():
    loop = create_loop()
    loop.camera.sensor.pixel_gains[::97, ::101] = 1000
    frames = loop.run_frames(30)
    assert count_settling_frames(frames) <= 10
    assert np.quantile(frames[-1].raw, 0.999) / 65535 > 0.75


@pytest.mark.parametrize("period", [2, 7, 12])
def test_flicker_causes_no_oscillation(period):
    loop, frames = create_loop(), []
    for index in range(160):
        loop.camera.led = Led(20, 40, 0.1) if index % period < period / 2 else None
        frames += loop.run_frames(1)
    assert count_settling_frames(frames) < 80
    assert max(frame.raw.max() for frame in frames[80:]) < 65000


def test_controller_adjusts_a_stream_and_stops_on_a_source_switch(flea3):
    with run_capture(create_camera("spinnaker")) as capture:
        controller = AutoExposureController(capture)
        controller.start(continuous=True)
        wait_until(lambda: capture.settings.exposure_ms > 14)
        controller.switch_capture(capture)
        assert (controller.is_supported, controller.is_continuous) == (True, True)
        with run_capture(create_camera("sim:covered", create_small_calibration())) as other_capture:
            controller.switch_capture(other_capture)
        assert not controller.is_active


@pytest.mark.parametrize(
    ("level_per_ms", "expected_ms", "is_clipped"),
    [(0.004, 200, False), (0.1, 8, False), (10, 0.08, False), (0, 500, False), (1000, 0.016, True)],
)
def test_search_reaches_the_target_or_a_range_limit(level_per_ms, expected_ms, is_clipped):
    requests = []

    def measure_peak(exposure_ms):
        requests.append(exposure_ms)
        return exposure_ms, min(0.01 + level_per_ms * exposure_ms, 1)

    result = find_exposure(measure_peak, (0.016, 500), target_level=0.81)
    assert result.exposure_ms == requests[-1] == pytest.approx(expected_ms, rel=0.04)
    assert result.is_clipped == is_clipped
