import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flatview
from flatview.diagnose.diagnosis import diagnose, diagnose_frame
from flatview.diagnose.records import create_record
from flatview.diagnose.tracking import SourceTracker
from flatview.optics.frame import RawFrame
from flatview.optics.measurement import measure
from flatview.reconstruct.bright_sources.source import BrightSource
from flatview.simulation.scenes import Led
from flatview.simulation.sensor import simulate_capture
from support.bright_sources import get_simulator, get_trial
from support.cameras import create_full_calibration, create_small_calibration, load_scene

CALIBRATION = create_full_calibration()
SCENE = load_scene(CALIBRATION)


def capture_raw(leds=(), level=0.4):
    return get_simulator(CALIBRATION).capture(SCENE, leds, level)


def diagnose_raw(raw, calibration=CALIBRATION):
    return diagnose_frame(get_trial(calibration).prepare(raw))


@pytest.mark.parametrize(("level", "status"), [(0.6, "ok"), (0.1, "dim"), (0.97, "clipped"), (5, "clipped")])
def test_status_follows_the_exposure(level, status):
    assert diagnose_raw(capture_raw(level=level)).advice.status == status


def test_underexposure_is_judged_by_the_mean_of_all_planes():
    raw = capture_raw(level=0.17)
    assert raw.mean() / 65535 == pytest.approx(0.11, abs=0.01)
    advice = diagnose_raw(raw).advice
    assert (advice.status, advice.text.split(":")[0]) == ("dim", "Underexposed")


def test_public_function_names_the_led():
    raw = capture_raw([Led(90, 170, 0.48, colour=(1, 1, 1))])
    diagnosis = diagnose(measure(raw, CALIBRATION), CALIBRATION)
    assert diagnosis.advice.text == "An LED at (170, 90) takes 48% of the light: dim or shade it"
    assert diagnosis.sources[0].colour_name == "white"


def test_stops_equal_the_exposure_reduction():
    on, off = capture_raw([Led(light=0.5, colour=(1, 1, 1))]), capture_raw()
    scene_gain = 0.5 * on.mean() / off.mean()
    expected = np.log2(np.quantile(on, 0.9999) / np.quantile(off, 0.9999) / scene_gain)
    assert diagnose_raw(on).sources[0].stops == pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize("black_level", [0, 3000])
def test_covered_camera_has_no_signal(black_level):
    diagnosis = diagnose_raw(simulate_capture(0 * SCENE, CALIBRATION, level=None) + np.uint16(black_level))
    assert (diagnosis.advice.status, diagnosis.sources) == ("no_signal", ())


@pytest.mark.parametrize("leds", [[], [Led(light=0.4)]])
def test_calibration_of_another_camera_is_reported(leds):
    raw = capture_raw(leds, level=0.55)
    right, wrong = diagnose_raw(raw), diagnose_raw(raw, create_full_calibration(1))
    assert right.fit_quality.residual < 1.2 < 1.6 < wrong.fit_quality.residual
    assert (wrong.advice.status, wrong.sources) == ("wrong_calibration", ())


def test_rotated_mask_is_reported_as_stale():
    diagnosis = diagnose_raw(capture_raw(level=0.8), replace(CALIBRATION, angle=CALIBRATION.angle + 2))
    assert diagnosis.advice.status == "stale_calibration"


def test_noise_is_estimated_from_a_mosaic_and_from_planes():
    raw = simulate_capture(SCENE, CALIBRATION, level=0.5)
    for samples in (raw, measure(raw, CALIBRATION).planes):
        diagnosis = diagnose_raw(samples)
        assert diagnosis.advice.status == "ok"
        assert diagnosis.fit_quality.noise == pytest.approx(0.007, rel=0.3)


def test_moving_and_blinking_sources_keep_their_ids():
    tracker = SourceTracker()

    def assign_ids(*positions):
        return tracker.assign_ids([BrightSource(*position, (1, 1), 0.1, (1, 1, 1)) for position in positions])

    assert assign_ids((10, 10), (100, 100)) == [1, 2]
    assert assign_ids((104, 98), (14, 12)) == [2, 1]
    assert assign_ids((200, 200)) == [3]
    assert assign_ids((104, 98), (200, 200)) == [2, 3]
    for _ in range(100):
        assign_ids()
    assert assign_ids((200, 200)) == [1]


@given(st.integers(0, 65535), st.integers(0, 65535), st.sampled_from([0, 0.001, 0.5]), st.booleans())
def test_any_frame_gives_a_finite_record_and_image(first_value, second_value, fraction, is_striped):
    trial = get_trial(create_small_calibration())
    mask = np.random.default_rng(first_value).random((1 if is_striped else 256, 320)) < fraction
    raw = np.broadcast_to(np.where(mask, second_value, first_value), (256, 320)).astype(np.uint16)
    frame, pipeline = trial.prepare(raw), trial.pipeline
    json.dumps(create_record(RawFrame(raw), diagnose_frame(frame)), allow_nan=False)
    reconstruction = pipeline.create_reconstructor("tikhonov", remove_sources=True).reconstruct_frame(frame)
    rgb = pipeline.tone_mapper.render_image(reconstruction)
    assert 0 <= rgb.min() <= rgb.max() <= 1


def test_reference_leds_are_detected_and_subtracted(shared_data):
    directory = shared_data / "reference"
    trial = get_trial(flatview.load_calibration(directory / "calibration.mat"))
    leds = json.loads((directory / "lamps" / "truth.json").read_text())
    for frame in flatview.open_frames(directory / "lamps"):
        fit, expected = trial.prepare(frame.raw).source_fit, leds.pop(frame.name)
        (source,) = fit.sources
        assert np.hypot(source.row - expected["row"], source.column - expected["column"]) < 2
        assert source.light_fraction == pytest.approx(expected["share"], abs=0.03)
        assert fit.is_subtracted
    assert not leds


def test_captures_are_ok_only_with_their_own_calibration(shared_data):
    bundled, reference = map(flatview.load_calibration, (None, shared_data / "reference" / "calibration.mat"))
    for name, own, other in (("rice", bundled, reference), ("reference", reference, bundled)):
        for frame in flatview.open_frames(shared_data / name / "captures"):
            assert diagnose_raw(frame.raw, own).advice.status == "ok"
            assert diagnose_raw(frame.raw, other).advice.status == "wrong_calibration"
