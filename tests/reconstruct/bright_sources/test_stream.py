import weakref
from dataclasses import replace

import numpy as np
import pytest

from flatview.diagnose.streaks import compare_images
from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.optics.separable import SeparableOperator
from flatview.reconstruct.bright_sources.detector import SourceDetector
from flatview.simulation.scenes import Led
from support.bright_sources import CaptureSimulator, get_trial, load_moving_scene
from support.cameras import create_small_calibration

CALIBRATION = create_small_calibration(sensor_shape=(512, 640), scene_size=128)
LED = Led(45, 85, 0.3)
OTHER_LED = Led(100, 30, 0.15)
CLIPPING_LED = replace(LED, light=0.5)


class Stream:
    """Simulates consecutive frames, and prepares each from the one before."""

    def __init__(self, calibration=CALIBRATION):
        self.trial, self._simulator = get_trial(calibration), CaptureSimulator(calibration)
        self.frame, self._index, self._size = None, 0, calibration.scene_shape[0]

    def advance(self, leds=(), level=0.3, name="astronaut", count=1):
        for _ in range(count):
            self._index += 1
            self._scene = load_moving_scene(name, self._size, self._index // 3)
            self._raw = self._simulator.capture(self._scene, leds, level)
            self.frame = self.trial.prepare(self._raw, self.frame)
        return self.frame.source_fit

    def assert_matches_fresh_solve(self, max_loss_db=0.1):
        fresh = self.trial.prepare(self._raw)
        actual, expected = self.frame.source_fit, fresh.source_fit
        assert actual.is_subtracted == expected.is_subtracted
        for source, other in zip(actual.sources, expected.sources, strict=True):
            assert (source.row, source.column) == pytest.approx((other.row, other.column), abs=0.3)
            assert source.light_fraction == pytest.approx(other.light_fraction, abs=0.01)
        ground_truth = np.minimum(self._scene, 1) ** (1 / DISPLAY_GAMMA)
        tracked_psnr, fresh_psnr = (
            compare_images(self.trial.render(frame), ground_truth, expected.sources).psnr
            for frame in (self.frame, fresh)
        )
        assert fresh_psnr - tracked_psnr < max_loss_db


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(name) or original(*arguments))
    return calls


@pytest.mark.parametrize(
    ("leds", "level"),
    [([], 0.3), ([LED], 0.3), ([LED, OTHER_LED], 0.3), ([CLIPPING_LED], 0.75), ([], 0.98), ([], 1.2)],
    ids=["no_source", "one_source", "two_sources", "clipping_source", "overexposed", "saturated_plane"],
)
def test_settled_stream_matches_the_fresh_solve_with_one_projection(leds, level, monkeypatch):
    stream = Stream()
    stream.advance(leds, level, count=2)
    searches = count_calls(monkeypatch, SourceDetector, "search_candidates")
    projections = count_calls(monkeypatch, SeparableOperator, "project")
    fit = stream.advance(leds, level, count=8)
    assert (len(searches), len(projections), len(fit.sources)) == (0, 8, len(leds))
    assert (fit.repaired is not stream.frame.measurement) == (level > 0.5)
    stream.assert_matches_fresh_solve()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"leds": [LED]}),
        ({"leds": [LED]}, {}),
        ({"leds": [LED]}, {"leds": [LED, OTHER_LED]}),
        ({"leds": [LED, OTHER_LED]}, {"leds": [OTHER_LED]}),
        ({"leds": [LED]}, {"leds": [replace(LED, column=87)]}),
        ({"leds": [LED]}, {"leds": [replace(LED, column=92)]}),
        ({"leds": [LED]}, {"leds": [replace(LED, light=0.1, colour=(1, 0.1, 0.1))]}),
        ({"leds": [LED]}, {"leds": [LED], "level": 0.15}),
        ({"leds": [LED]}, {"leds": [LED], "name": "coffee"}),
    ],
    ids=["on", "off", "second_on", "first_off", "step", "jump", "dimmed", "exposure", "cut"],
)
def test_change_of_the_sources_is_followed_within_two_frames(before, after):
    stream = Stream()
    stream.advance(**before, count=3)
    for source in stream.advance(**after).sources:  # no source is stale, even in the first frame
        assert any(np.hypot(source.row - led.row, source.column - led.column) < 1 for led in after["leds"])
    assert len(stream.advance(**after).sources) == len(after.get("leds", ()))
    stream.assert_matches_fresh_solve()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"leds": [CLIPPING_LED]}),
        ({"leds": [CLIPPING_LED]}, {}),
        ({"leds": [CLIPPING_LED]}, {"leds": [replace(CLIPPING_LED, column=95)]}),
        ({"leds": [CLIPPING_LED]}, {"leds": [replace(CLIPPING_LED, light=0.4)]}),
        ({"leds": [CLIPPING_LED]}, {"leds": [CLIPPING_LED], "level": 0.85}),
        ({"leds": [CLIPPING_LED]}, {"leds": [CLIPPING_LED], "name": "coffee"}),
        ({"level": 0.98}, {"level": 0.98, "name": "coffee"}),
        ({"level": 0.98}, {"level": 1.3}),
    ],
    ids=["on", "off", "jump", "dimmed", "exposure", "cut", "overexposed_cut", "more_planes"],
)
def test_repair_follows_a_change_in_the_same_frame(before, after):
    stream = Stream()
    stream.advance(**{"level": 0.75} | before, count=3)
    stream.advance(**{"level": 0.75} | after)
    stream.assert_matches_fresh_solve(max_loss_db=0.5)


def test_slowly_moving_source_is_followed_without_a_search(monkeypatch):
    stream = Stream()
    stream.advance([LED])
    searches = count_calls(monkeypatch, SourceDetector, "search_candidates")
    for step in range(1, 9):
        led = replace(LED, row=LED.row + 0.1 * step, column=LED.column + 0.3 * step)
        (source,) = stream.advance([led]).sources
        assert (source.row, source.column) == pytest.approx((led.row, led.column), abs=0.3)
    assert not searches
    stream.assert_matches_fresh_solve()


def test_source_that_fades_in_is_detected():
    stream = Stream()
    for light in np.arange(0.005, 0.06, 0.005):
        fit = stream.advance([replace(LED, light=light)])
    assert len(fit.sources) == 1


def test_rejected_candidates_are_searched_again_with_backoff(monkeypatch):
    trial, frame = get_trial(CALIBRATION), None
    leds = [replace(LED, column=column, light=0.2) for column in (79, 85, 91)] + [
        Led(row, 20, 0.1) for row in (20, 60, 100)
    ]
    raw = CaptureSimulator(CALIBRATION).capture(load_moving_scene("astronaut", 128, 0), leds, 0.2)
    searches, indices = count_calls(monkeypatch, SourceDetector, "search_candidates"), []
    for index in range(20):
        frame = trial.prepare(raw, frame)
        indices += [index] * (len(searches) - len(indices))
    assert frame.source_fit.rejected_components
    assert indices == [0, 3, 8, 17]


def test_previous_frame_of_another_operator_is_ignored():
    other, stream = Stream(create_small_calibration()), Stream()
    other.advance([Led(20, 40, 0.5)], 0.75, count=2)
    stream.frame = other.frame
    assert stream.advance([LED]).fit_state is None
    stream.assert_matches_fresh_solve()


@pytest.mark.parametrize("value", [0, 65535])
def test_stream_recovers_from_a_constant_frame(value):
    stream = Stream()
    stream.advance([CLIPPING_LED], 0.75, count=3)
    for _ in range(2):
        stream.frame = stream.trial.prepare(np.full(CALIBRATION.frame_shape, value, np.uint16), stream.frame)
        assert not stream.frame.source_fit.sources
    stream.advance([CLIPPING_LED], 0.75)
    stream.assert_matches_fresh_solve()


def test_previous_frame_is_neither_modified_nor_retained():
    stream = Stream()
    stream.advance([CLIPPING_LED], 0.75, count=3)
    previous, raw = stream.frame, stream.frame.measurement.frame.raw
    first, second = (stream.trial.prepare(raw, previous).source_fit for _ in range(2))
    assert np.array_equal(first.scene_coefficients.augmented, second.scene_coefficients.augmented)
    references = [weakref.ref(item) for item in (previous.source_fit, previous.source_fit.repaired)]
    del previous
    stream.advance([CLIPPING_LED], 0.75)
    assert [reference() for reference in references] == [None, None]


def test_method_without_removal_sees_the_clipped_frame():
    stream = Stream()
    fit = stream.advance([CLIPPING_LED], 0.75, count=4)
    expected = fit.operator.project(stream.frame.measurement).values
    np.testing.assert_array_equal(stream.frame.get_coefficients(fit.operator).values, expected)
    assert np.abs(fit.repaired_coefficients.values - expected).max() > 0.1
