from dataclasses import replace

import numpy as np
import pytest

from flatview.camera.simulated import SimulatedCamera
from flatview.live.background import BackgroundSubtractor, compute_exposure_ratio
from flatview.optics.frame import CameraSettings
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.simulation.scenes import StillScene
from support.cameras import compute_correlation, create_small_calibration, load_scene

CALIBRATION = create_small_calibration()
ROOM, SUBJECT = (0.5 * load_scene(CALIBRATION, name) for name in ("coffee", "astronaut"))


def capture_frame(light, exposure_ms=8.0, gain_db=0.0):
    camera = SimulatedCamera(CALIBRATION, StillScene(light), seed=round(10 * exposure_ms + light.sum()))
    camera.open()
    camera.configure(CameraSettings(exposure_ms, gain_db))
    return camera.expose_frame(0)


def reconstruct_linear(pipeline, frame):
    reconstruction = pipeline.reconstruct_frame(frame, pipeline.create_reconstructor("tikhonov", 0.01))
    return pipeline.tone_mapper.render_linear(reconstruction)


@pytest.mark.parametrize(("exposure_ms", "gain_db"), [(8, 0), (4, 0), (2, 6)])
def test_room_light_is_removed_at_any_exposure(exposure_ms, gain_db):
    pipeline = Pipeline(PipelineConfig(CALIBRATION))
    frame = capture_frame(ROOM + SUBJECT, exposure_ms, gain_db)
    difference = BackgroundSubtractor(pipeline, capture_frame(ROOM)).measure_difference(frame)
    # Regress each image on the images of the two lights, at this frame's exposure.
    scale = exposure_ms / 8 * 10 ** (gain_db / 20)
    lights = np.stack(
        [scale * reconstruct_linear(pipeline, capture_frame(light)).ravel() for light in (ROOM, SUBJECT)],
        axis=1,
    )
    before, after = (
        np.linalg.lstsq(lights, reconstruct_linear(pipeline, item).ravel(), rcond=None)[0]
        for item in (frame, difference)
    )
    assert before == pytest.approx([1, 1], abs=0.1)
    assert after == pytest.approx([0, 1], abs=0.1)


@pytest.mark.parametrize("sign", [1, -1])
def test_light_that_was_removed_stays_negative_with_either_polarity(sign):
    pipeline = Pipeline(PipelineConfig(replace(CALIBRATION, left=sign * CALIBRATION.left)))
    subtractor = BackgroundSubtractor(pipeline, capture_frame(ROOM + SUBJECT))
    actual = reconstruct_linear(pipeline, subtractor.measure_difference(capture_frame(ROOM)))
    assert compute_correlation(actual, SUBJECT) < -0.7


def test_unknown_settings_count_as_unchanged():
    assert compute_exposure_ratio(CameraSettings(4, 20), CameraSettings()) == 1
    assert compute_exposure_ratio(CameraSettings(4, 20), CameraSettings(8, 0)) == pytest.approx(5)
