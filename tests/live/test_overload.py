import pytest

from flatview.live.overload import OverloadDetector


def list_states(*phases):
    """Return the state after each phase of (duration_s, capture_fps, display_fps)."""
    detector, states, sample_index = OverloadDetector(), [], 0
    for duration_s, capture_fps, display_fps in phases:
        for _ in range(round(5 * duration_s)):
            detector.add_rates(capture_fps, display_fps, (sample_index := sample_index + 1) / 5)
        states.append(detector.is_overloaded)
    return states


def test_state_changes_only_after_three_seconds():
    assert list_states((2.5, 60, 41), (1, 60, 41), (2.5, 60, 60), (1, 60, 60)) == [False, True, True, False]


def test_rate_between_the_thresholds_keeps_the_state():
    assert list_states((10, 60, 55), (4, 60, 41), (10, 60, 55)) == [False, True, True]


def test_separate_stalls_do_not_accumulate():
    assert not any(list_states(*[(2.4, 60, 30), (0.4, 60, 60)] * 5))


@pytest.mark.parametrize(("capture_fps", "display_fps"), [(0, 0), (1, 0.5), (5, 4), (20, 20)])
def test_slow_camera_is_not_an_overload(capture_fps, display_fps):
    assert list_states((10, capture_fps, display_fps)) == [False]
