import numpy as np
import pytest

from flatview.camera.simulated import SimulatedCamera
from flatview.io.calibration_file import load_calibration
from flatview.optics.frame import FULL_SCALE, CameraSettings
from flatview.optics.radiometry import NOISE_STD
from flatview.simulation.optics import OpticsSimulator
from flatview.simulation.scenes import SCENES, Led, StillScene
from flatview.simulation.sensor import add_sensor_defects
from support.cameras import create_small_calibration, reconstruct_image


@pytest.fixture
def camera():
    camera = SimulatedCamera(create_small_calibration(), SCENES["still"]())
    camera.open()
    return camera


def measure_level_and_noise(camera, exposure_ms, gain_db):
    camera.configure(CameraSettings(exposure_ms, gain_db))
    first, second = (camera.expose_frame(1).raw / 65535 for _ in range(2))
    return first.mean(), np.std(first - second) / 2**0.5


def test_exposure_improves_snr_and_gain_does_not(camera):
    level, noise = measure_level_and_noise(camera, 4, 0)
    long_exposure_level, long_exposure_noise = measure_level_and_noise(camera, 8, 0)
    assert long_exposure_level == pytest.approx(2 * level, 0.03)
    assert measure_level_and_noise(camera, 4, 6.02) == pytest.approx((2 * level, 2 * noise), 0.05)
    assert noise < long_exposure_noise < 1.5 * noise
    assert 0.004 < long_exposure_noise < 0.008


def test_samples_are_clipped_and_quantized_to_10_bits(camera):
    camera.configure(CameraSettings(exposure_ms=100))
    assert np.median(camera.expose_frame(1).raw) == FULL_SCALE
    camera.configure(CameraSettings(exposure_ms=5))
    assert not np.any(camera.expose_frame(1).raw % 64)


def test_led_is_reconstructed_at_its_position(camera):
    camera.led = Led(row=20, column=45, light=0.05)
    image = reconstruct_image(camera.calibration, camera.expose_frame(1).raw, "tikhonov").sum(axis=-1)
    assert np.unravel_index(image.argmax(), image.shape) == (20, 45)


@pytest.mark.parametrize(
    "changes",
    [
        {"led": Led(20, 45, 0.1)},
        {"led": Led(30, 10)},
        {"led": None},
        {"distance_mm": 100},
        {"scene": SCENES["chart"]()},
    ],
)
def test_change_gives_the_frame_of_a_camera_that_started_with_it(changes):
    calibration, frames = add_sensor_defects(create_small_calibration()), []
    for initial_changes in ({}, changes):
        camera = SimulatedCamera(calibration, SCENES["still"]())
        camera.open()
        camera.configure(CameraSettings(exposure_ms=4))
        vars(camera).update({"led": Led(20, 45)} | initial_changes)
        first = camera.expose_frame(1).raw
        vars(camera).update(changes)
        frames.append((first, camera.expose_frame(2).raw))
    assert not np.array_equal(frames[0][0], frames[1][0])
    assert np.array_equal(frames[0][1], frames[1][1])


def test_led_adds_the_light_of_a_scene_that_contains_it(camera):
    scene, led = camera.scene.render(None, (64, 64)), Led(20, 45, 0.08)
    camera.led = led
    separate = camera.expose_frame(1).raw
    combined_camera = SimulatedCamera(camera.calibration, StillScene(scene + led.render((64, 64))))
    combined_camera.open()
    np.testing.assert_allclose(separate, combined_camera.expose_frame(1).raw, rtol=0.01)


def test_error_of_fast_rendering_is_far_below_the_noise():
    optics, scene = OpticsSimulator(load_calibration()), SCENES["moving"]().render(30, (256, 256))
    precise = optics.render_mosaic(scene)
    fast = optics.render_into(scene, np.empty_like(precise), precise=False)
    np.testing.assert_allclose(fast, optics.render_mosaic(scene, precise=False), rtol=1e-5)
    assert np.std(fast - precise) * 0.4 / precise.mean() < 0.02 * NOISE_STD


def test_moving_scene_changes_over_time():
    scene = SCENES["moving"]()
    first, second = (scene.render(scene.get_state(time, time), (64, 64)) for time in (1, 2))
    assert np.abs(first - second).mean() > 0.02
