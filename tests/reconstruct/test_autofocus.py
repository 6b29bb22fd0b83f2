import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flatview.camera.simulated import SimulatedCamera
from flatview.optics.focus import refocus_calibration
from flatview.optics.measurement import measure
from flatview.reconstruct.autofocus import estimate_focus_distance
from flatview.simulation.scenes import SCENES
from flatview.simulation.sensor import simulate_capture
from flatview.utils.errors import ParameterError
from support.cameras import create_small_calibration, load_scene
from support.pairs import create_calibration_at_distance
from support.rigs import compute_model_error


def create_calibration(distance_mm):
    return create_calibration_at_distance(distance_mm, (200, 240), 96)


def estimate_distance(raw, calibration):
    return estimate_focus_distance(measure(raw, calibration), calibration)


def test_refocused_calibration_matches_mask_at_that_distance():
    far, near = create_calibration(320), create_calibration(50)
    assert compute_model_error(far, near) > 0.4
    assert compute_model_error(refocus_calibration(far, 50), near) < 0.06


@settings(max_examples=6)
@given(distance_mm=st.floats(30, 1000))
def test_autofocus_estimates_scene_distance(distance_mm):
    ground_truth = create_calibration(distance_mm)
    raw = simulate_capture(load_scene(ground_truth), ground_truth)
    assert 1 / estimate_distance(raw, create_calibration(320)) == pytest.approx(1 / distance_mm, abs=6e-4)


def test_autofocus_keeps_calibration_distance_for_dark_frame():
    calibration = create_small_calibration()
    dark = simulate_capture(np.zeros((64, 64, 3), np.float32), calibration, level=None)
    for raw in (dark, np.zeros_like(dark)):
        assert estimate_distance(raw, calibration) == calibration.focus_distance_mm


def test_simulated_camera_applies_scene_distance():
    camera = SimulatedCamera(calibration := create_small_calibration(), SCENES["still"]())
    camera.open()
    camera.distance_mm = 40
    assert estimate_distance(camera.expose_frame(1).raw, calibration) == pytest.approx(40, rel=0.05)


def test_refocus_accepts_infinity_and_rejects_invalid_distances():
    assert np.isfinite(refocus_calibration(create_small_calibration(), math.inf).left).all()
    for distance_mm in (0, -5, math.nan):
        with pytest.raises(ParameterError, match="cannot focus"):
            refocus_calibration(create_small_calibration(), distance_mm)
