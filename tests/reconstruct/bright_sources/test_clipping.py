from dataclasses import replace

import numpy as np
import pytest

from flatview.optics.frame import RawFrame
from flatview.optics.measurement import measure
from flatview.reconstruct.bright_sources.clipping import needs_repair
from flatview.simulation.scenes import Led
from support.bright_sources import get_simulator, get_trial
from support.cameras import create_full_calibration, create_small_calibration, load_scene

SMALL_CALIBRATION = create_small_calibration()


def capture_raw(calibration, leds=(), level=0.4):
    return get_simulator(calibration).capture(load_scene(calibration), leds, level)


def overexpose_frame(raw, clipped_fraction):
    """Return `raw` amplified until `clipped_fraction` of it clips, and the gain."""
    gain = 65535 / np.quantile(raw, 1 - clipped_fraction)
    return np.minimum(raw * gain, 65535).astype(np.uint16), gain


@pytest.mark.parametrize(("leds", "fraction"), [([], 0.1), ([Led(light=0.5)], 0.02), ([Led(light=0.5)], 0.1)])
def test_repair_reduces_the_coefficient_error(leds, fraction):
    calibration = create_full_calibration()
    trial, raw = get_trial(calibration), capture_raw(calibration, leds)
    clipped, gain = overexpose_frame(raw, fraction)
    expected, frame = gain * trial.prepare(raw).coefficients.values, trial.prepare(clipped)
    before, after = frame.coefficients.values, frame.source_fit.repaired_coefficients.values
    assert np.linalg.norm(after - expected) < 0.4 * np.linalg.norm(before - expected)
    assert frame.source_fit.is_subtracted == bool(leds)


def test_repair_uses_the_bayer_order_of_the_frame():
    clipped, _ = overexpose_frame(capture_raw(SMALL_CALIBRATION), 0.1)
    expected, actual = (
        get_trial(calibration).pipeline.prepare_frame(RawFrame(clipped, bayer="BGGR"), fit_sources=True)
        for calibration in (SMALL_CALIBRATION, replace(SMALL_CALIBRATION, bayer="RGGB"))
    )
    assert np.allclose(actual.source_fit.repaired.planes, expected.source_fit.repaired.planes, atol=1e-4)


def test_fully_clipped_plane_keeps_its_colour_channel():
    trial = get_trial(SMALL_CALIBRATION)
    frame, pipeline = trial.prepare(capture_raw(SMALL_CALIBRATION, level=1.3)), trial.pipeline
    plain, repaired = (
        pipeline.tone_mapper.render_image(
            pipeline.create_reconstructor("tikhonov", 3e-4, r).reconstruct_frame(frame)
        )
        for r in (False, True)
    )
    assert plain[..., 0].mean() < 0.2 * plain[..., 1].mean()
    assert repaired[..., 0].mean() > 0.7 * repaired[..., 1].mean()


def test_hot_pixels_need_no_repair():
    raw = capture_raw(SMALL_CALIBRATION)
    raw[13, 5] = raw[100, 7] = 65472
    assert not needs_repair(measure(raw, SMALL_CALIBRATION))
