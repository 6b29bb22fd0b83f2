import itertools
from types import SimpleNamespace

import pytest

from flatview.gui import status
from flatview.gui.recording import RecordControls
from flatview.live.statistics import Rates
from flatview.optics.frame import CameraSettings

MESSAGE = "Showing 41 of 60 fps: this computer cannot keep up."


@pytest.fixture
def overloaded_window(open_window, wait_until, monkeypatch):
    """Return a window that reports 41 of 60 fps, with a clock that advances 2 s per refresh."""
    window = open_window()
    monkeypatch.setattr(status, "time", SimpleNamespace(monotonic=itertools.count(1e9, 2).__next__))
    monkeypatch.setattr(window.state.statistics, "compute_recent_rates", lambda: Rates(60, 41, 20, 30))
    wait_until(window.get_feature(status.StatusFeature).overload_label.isVisible)
    return window


def test_overload_message_describes_the_recording_only_while_it_is_complete(overloaded_window, tmp_path):
    feature, recording = map(overloaded_window.get_feature, (status.StatusFeature, RecordControls))
    assert feature.overload_label.text() == MESSAGE
    assert feature.label.text().startswith("Latency 30 ms")
    recording.start_recording(tmp_path / "recording")
    feature.refresh()
    assert feature.overload_label.text() == f"{MESSAGE} The recording gets every frame."
    recording.controller.recorder.missing_count = 1
    feature.refresh()
    assert feature.overload_label.text() == MESSAGE


def test_simulator_is_compared_with_its_nominal_rate(overloaded_window, wait_until, monkeypatch):
    label, state = overloaded_window.get_feature(status.StatusFeature).overload_label, overloaded_window.state
    monkeypatch.setattr(state.statistics, "compute_recent_rates", lambda: Rates(10, 10, 20, 30))
    wait_until(lambda: label.isVisible() and label.text().startswith("Showing 10 of 20 fps"))
    state.session.capture.apply_settings(CameraSettings(exposure_ms=100))
    wait_until(label.isHidden)


def test_pause_and_hidden_window_clear_the_overload_message(overloaded_window, wait_until):
    feature, session = overloaded_window.get_feature(status.StatusFeature), overloaded_window.state.session
    session.set_paused(True)
    feature.refresh()
    assert feature.overload_label.isHidden()
    session.set_paused(False)
    feature.refresh()
    assert feature.label.text().startswith("Capture 60 fps")
    wait_until(feature.overload_label.isVisible)
    overloaded_window.hide()
    wait_until(feature.overload_label.isHidden)
