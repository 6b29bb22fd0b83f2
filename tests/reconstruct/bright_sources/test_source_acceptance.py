import cv2
import numpy as np
import pytest

import flatview
from flatview.diagnose.diagnosis import diagnose_frame
from flatview.simulation.scenes import Led
from support.bright_sources import (
    DARK_SCENE_KINDS,
    create_dark_scene,
    get_simulator,
    get_trial,
    simulate_planes,
)
from support.cameras import create_full_calibration, load_scene

CALIBRATION = create_full_calibration()
SCENE = load_scene(CALIBRATION)


def assert_no_loss_on_dark_scenes(calibration, kind, scene_count):
    trial, rng = get_trial(calibration), np.random.default_rng([0, DARK_SCENE_KINDS.index(kind)])
    for _ in range(scene_count):
        image = create_dark_scene(kind, rng, SCENE)
        frame = trial.prepare(simulate_planes(image**2.2, calibration, rng))
        assert trial.compute_loss(frame, image) <= 0.5


def prepare_scene(scene):
    return get_trial(CALIBRATION).prepare(simulate_planes(scene, CALIBRATION, np.random.default_rng(0)))


def draw_content(name):
    canvas = np.zeros((256, 256, 3), np.uint8)
    if name == "text":
        cv2.putText(canvas, "Open", (90, 120), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    elif name == "square":
        canvas[60:78, 150:168] = 255
    elif name == "strip":
        canvas[100:103, 80:120] = 255
    else:
        canvas[90:138, 90:138] = 255 * np.minimum(cv2.resize(SCENE, (48, 48)), 1) ** (1 / 2.2)
    return np.float32(canvas / 255) ** 2.2


@pytest.mark.parametrize("kind", DARK_SCENE_KINDS)
def test_default_is_as_good_as_plain_reconstruction_on_dark_scenes(kind):
    assert_no_loss_on_dark_scenes(CALIBRATION, kind, 4)


def test_default_is_as_good_as_plain_reconstruction_with_the_rice_calibration(shared_data):
    calibration = flatview.load_calibration(shared_data / "rice" / "flatcam_prototype2_calibdata.mat")
    for kind in DARK_SCENE_KINDS:
        assert_no_loss_on_dark_scenes(calibration, kind, 2)


@pytest.mark.parametrize("background", [0, 0.01])
@pytest.mark.parametrize("name", ["text", "square", "strip", "object"])
def test_extended_content_is_not_reported_as_an_led(name, background):
    diagnosis = diagnose_frame(prepare_scene(np.maximum(draw_content(name), background)))
    assert (diagnosis.sources, diagnosis.advice.status) == ((), "ok")


@pytest.mark.parametrize("background", [0, 0.01])
def test_led_without_a_scene_is_reported_but_not_subtracted(background):
    frame = prepare_scene(background + Led(60, 200, 0.01).render((256, 256)))
    assert diagnose_frame(frame).advice.text.startswith("An LED at (200, 60)")
    assert get_trial(CALIBRATION).reconstruct(frame).sources == ()


def test_more_sources_than_can_be_removed_are_left_in():
    leds = [Led(row, column, 0.06) for row in (80, 128, 176) for column in (80, 128, 176)]
    fit = get_trial(CALIBRATION).prepare(get_simulator(CALIBRATION).capture(SCENE, leds)).source_fit
    assert fit.sources
    assert not fit.is_subtracted


def test_led_is_subtracted_while_bright_text_stays():
    scene = 0.3 * SCENE + 3 * draw_content("text") + Led(200, 50, 0.05).render((256, 256))
    fit = prepare_scene(scene).source_fit
    assert [(round(source.row), round(source.column)) for source in fit.sources] == [(200, 50)]
    assert fit.is_subtracted
