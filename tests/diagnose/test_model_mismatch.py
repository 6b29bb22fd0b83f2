import numpy as np
import pytest

import flatview
from flatview.diagnose.diagnosis import diagnose_frame
from flatview.diagnose.fit_quality import describe_model_mismatch
from flatview.optics.frame import RawFrame
from flatview.simulation.scenes import Led
from support.bright_sources import get_simulator, get_trial
from support.cameras import create_small_calibration, load_scene

CALIBRATION = create_small_calibration()
SCENE = load_scene(CALIBRATION)
RED = np.float32([1, 0, 0])


def prepare_raw(raw, calibration=CALIBRATION, bayer=None, fit_sources=False):
    frame = RawFrame(np.ascontiguousarray(raw), bayer=bayer)
    return get_trial(calibration).pipeline.prepare_frame(frame, fit_sources=fit_sources)


@pytest.mark.parametrize("fit_sources", [False, True])
@pytest.mark.parametrize(
    ("colour", "leds", "level"),
    [
        *((1, [], level) for level in (0, 0.02, 0.5, 0.95, 1.1, 3)),
        *((1, [Led(20, 40, 0.6, colour=colour)], 0.7) for colour in ((1, 1, 1), (0, 1, 0), (1, 0, 1))),
        *((colour, [], 0.5) for colour in (RED, 1 - RED, RED + RED[::-1])),
    ],
)
def test_frames_that_fit_give_no_warning(colour, leds, level, fit_sources):
    raw = get_simulator(CALIBRATION).capture(SCENE * colour, leds, level)
    assert describe_model_mismatch(prepare_raw(raw, fit_sources=fit_sources)) == ""


def test_flipped_frame_and_foreign_calibration_give_the_residual():
    raw = get_simulator(CALIBRATION).capture(SCENE)
    frames = prepare_raw(raw[:, ::-1]), prepare_raw(raw[::-1]), prepare_raw(raw, create_small_calibration(1))
    for frame in frames:
        assert describe_model_mismatch(frame).startswith("the calibration does not fit (residual ")


@pytest.mark.parametrize("bayer", ["RGGB", "GBRG", "GRBG"])
def test_wrong_bayer_order_is_named(bayer):
    frame = prepare_raw(get_simulator(CALIBRATION).capture(SCENE), bayer=bayer, fit_sources=True)
    assert describe_model_mismatch(frame) == f"the Bayer order {bayer} does not fit; the frame matches BGGR"
    advice = diagnose_frame(frame).advice
    assert (advice.status, advice.text[-4:]) == ("wrong_bayer_order", "BGGR")


def test_real_captures_fit_unless_flipped_or_reordered(shared_data):
    calibration = flatview.load_calibration(shared_data / "rice" / "flatcam_prototype2_calibdata.mat")
    for frame in flatview.open_frames(shared_data / "rice" / "captures"):
        assert describe_model_mismatch(prepare_raw(frame.raw, calibration)) == ""
        assert "residual" in describe_model_mismatch(prepare_raw(frame.raw[:, ::-1], calibration))
        assert "matches BGGR" in describe_model_mismatch(prepare_raw(frame.raw, calibration, "RGGB"))
