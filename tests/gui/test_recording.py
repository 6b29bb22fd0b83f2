import threading
from functools import partial

import numpy as np
import pytest
from PyQt5.QtCore import Qt

from flatview import load_calibration, save_calibration
from flatview.gui.controls import ReconstructionControls
from flatview.gui.opening import OpenFeature
from flatview.gui.playback import PlaybackControls
from flatview.gui.recording import RecordControls
from flatview.io.recording.reader import Recording
from flatview.io.recording.verify import verify_recording
from flatview.io.recording.writer import RecordingWriter
from flatview.reconstruct.network import NetworkReconstructor
from support.cameras import create_small_calibration
from support.fake_pyspin import FakeCamera


@pytest.fixture
def start_recording(open_window, wait_until):
    def open_window_and_record(source="sim:still"):
        window = open_window(source, fps=30)
        controls = window.get_feature(RecordControls)
        controls.action.trigger()
        recorder = controls.controller.recorder
        wait_until(lambda: recorder.writer.frame_count > 3)
        return window, controls, recorder

    return open_window_and_record


def verify_intact(recorder):
    report = verify_recording(recorder.writer.directory)
    assert (report.errors, report.frame_count) == ([], recorder.writer.frame_count)
    return report


def test_recording_stores_notes_focus_and_model(open_window, wait_until, qtbot, flatview_home):
    window = open_window()
    controls, session = window.get_feature(RecordControls), window.state.session
    assert controls.action.shortcut().toString() == "R"
    assert "a minute" in controls.progress_label.text()
    session.set_focus(200)
    controls.notes.setText("<b>chart</b>")
    controls.action.trigger()
    recorder = controls.controller.recorder
    wait_until(lambda: recorder.writer.frame_count > 2 and "frames" in controls.progress_label.text())
    controls.notes.setText("LED on")
    qtbot.keyClick(controls.notes, Qt.Key_Return)
    controls.action.trigger()
    wait_until(lambda: "none missing" in window.statusBar().currentMessage())
    recording = Recording(recorder.writer.directory)
    assert recording.path.parent == flatview_home / "documents" / "recordings"
    assert (recording.header.notes, recording.focus_mm) == ("<b>chart</b>", 200)
    assert recording.header.model_sha256 == session.pipeline.model.sha256
    assert [event.text for event in recording.events] == ["", "LED on", "stopped"]
    verify_intact(recorder)


def test_recording_stores_the_calibration_in_use(open_window, tmp_path):
    save_calibration(calibration := create_small_calibration(), path := tmp_path / "mine.mat")
    window = open_window(calibration=path)
    save_calibration(create_small_calibration(3), path, overwrite=True)
    window.get_feature(RecordControls).start_recording(tmp_path / "recording")
    window.close()
    stored = load_calibration(tmp_path / "recording" / "calibration.mat")
    np.testing.assert_array_equal(stored.left, calibration.left)


def test_pre_trigger_shows_its_memory_and_adds_earlier_frames(open_window, wait_until):
    window = open_window()
    controls, capture = window.get_feature(RecordControls), window.state.session.capture
    controls.pre_trigger.setValue(0.5)
    wait_until(lambda: controls.memory_label.text() == "1.6 MB of memory")
    frame_count = capture.frame_count
    wait_until(lambda: capture.frame_count > frame_count + 12)
    controls.action.trigger()
    controls.action.trigger()
    wait_until(lambda: controls.reports)
    assert controls.reports[0]["frames"] >= 10


def test_closing_the_window_writes_every_queued_frame(start_recording, wait_until, monkeypatch):
    window, controls, recorder = start_recording()
    capture, unblocked, write_frame = (
        window.state.session.capture,
        threading.Event(),
        RecordingWriter.write_frame,
    )
    monkeypatch.setattr(
        RecordingWriter, "write_frame", lambda *args: unblocked.wait(60) and write_frame(*args)
    )
    captured_count = capture.frame_count
    wait_until(lambda: capture.frame_count > captured_count + 5)
    written_count = recorder.writer.frame_count
    threading.Timer(0.2, unblocked.set).start()
    window.close()
    report = verify_intact(recorder)
    assert (report.end_reason, report.missing_count) == ("the window was closed", 0)
    assert report.frame_count >= written_count + 4
    assert "none missing" in controls.reports[0]["summary"]


@pytest.mark.parametrize("block_seconds", [60, 0], ids=["blocked", "failing"])
def test_faulty_worker_causes_no_missing_frames(start_recording, wait_until, monkeypatch, block_seconds):
    window, controls, recorder = start_recording()
    unblocked = threading.Event()
    monkeypatch.setattr(
        NetworkReconstructor, "reconstruct_frame", lambda *_: unblocked.wait(block_seconds) / 0
    )
    written_count = recorder.writer.frame_count
    wait_until(lambda: recorder.writer.frame_count > written_count + 10)
    unblocked.set()
    wait_until(lambda: window.state.session.worker.error_message)
    controls.action.trigger()
    wait_until(recorder.finished.is_set)
    assert (verify_intact(recorder).missing_count, recorder.error_message) == (0, "")


def test_change_of_source_ends_the_recording(start_recording, wait_until):
    window, controls, recorder = start_recording()
    window.get_feature(OpenFeature).open_source("sim:chart")
    wait_until(lambda: controls.reports)
    assert verify_intact(recorder).end_reason == "the source was changed"
    controls.action.trigger()
    wait_until(lambda: controls.controller.recorder.writer.frame_count > 0)


@pytest.mark.parametrize("source", ["spinnaker:0", "spinnaker"], ids=["absent", "already open"])
def test_opening_an_unavailable_camera_does_not_stop_the_recording(
    fake_sdk, start_recording, wait_until, source
):
    fake_sdk.cameras[0] = FakeCamera(shape=create_small_calibration().sensor_shape)
    window, controls, recorder = start_recording("spinnaker")
    capture = window.state.session.capture
    window.get_feature(OpenFeature).open_source(source)
    wait_until(lambda: not window.state.tasks.pending_count)
    assert bool(window.notifier.get_banner("error")) == (source == "spinnaker:0")
    written_count = recorder.writer.frame_count
    wait_until(lambda: recorder.writer.frame_count > written_count + 10)
    assert (window.state.session.capture, controls.controller.recorder) == (capture, recorder)
    window.close()
    assert verify_intact(recorder).end_reason == "the window was closed"


def test_change_of_focus_or_calibration_is_logged_once(start_recording, wait_until, small_calibration_file):
    window, controls, recorder = start_recording()
    session = window.state.session
    set_focus = partial(session.set_focus, 200)
    for job in (set_focus, set_focus, partial(session.load_calibration, small_calibration_file)):
        window.state.change_session(job)
        wait_until(lambda: not window.state.tasks.pending_count)
    controls.action.trigger()
    wait_until(recorder.finished.is_set)
    logged = [event.text for event in Recording(recorder.writer.directory).events if event.event == "setup"]
    assert logged == ["focus 200 mm", "calibration small.mat", "focus at the calibration's distance"]
    verify_intact(recorder)


def test_full_disk_shows_a_persistent_banner(start_recording, wait_until, monkeypatch):
    window, controls, recorder = start_recording()
    monkeypatch.setattr("flatview.io.recording.writer.get_free_bytes", lambda directory: 0)
    wait_until(lambda: "stopped early: the disk is full" in window.notifier.get_banner("recording failed"))
    verify_intact(recorder)
    controls.action.trigger()
    assert "Not recording" in window.notifier.get_banner("error")
    assert window.notifier.get_banner("recording failed")


def test_disconnection_is_shown_and_the_recording_continues(fake_sdk, start_recording, wait_until):
    fake_sdk.cameras[0] = camera = FakeCamera(shape=create_small_calibration().sensor_shape)
    window, _, recorder = start_recording("spinnaker")
    get_banner = window.notifier.get_banner
    assert camera.serial in get_banner("mismatch")
    camera.unplug()
    wait_until(lambda: "waiting for it to reconnect" in get_banner("capture"))
    camera.replug()
    wait_until(lambda: not get_banner("capture") and "missing" in get_banner("recording"))
    window.close()
    assert verify_intact(recorder).missing_count > 0


def test_replay_can_be_paused_scrubbed_stepped_and_rendered_again(start_recording, wait_until):
    window, controls, recorder = start_recording()
    state, playback = window.state, window.get_feature(PlaybackControls)
    assert not playback.bar.isVisible()
    controls.action.trigger()
    wait_until(recorder.finished.is_set)
    recording = Recording(recorder.writer.directory)
    window.get_feature(OpenFeature).open_paths(recording.path)
    wait_until(lambda: playback.bar.isVisible() and state.result)
    assert state.session.pipeline.calibration_path == recording.calibration_path

    def is_shown(index):
        return np.array_equal(state.result.frame.raw, recording[index].raw)

    playback.pause_action.trigger()
    playback.slider.setValue(1)
    playback.slider.setValue(2)
    wait_until(lambda: is_shown(2))
    playback.forward_action.trigger()
    wait_until(lambda: is_shown(3) and playback.label.text().startswith(f"4 of {len(recording)}"))
    window.get_feature(ReconstructionControls).weight.spin_box.setValue(0.02)
    generation = state.result.generation
    window.get_feature(OpenFeature).load_model(None)
    wait_until(lambda: state.result.generation > generation and not state.tasks.pending_count)
    assert is_shown(3)
    assert (state.result.views[1].regularization_weight, playback.pause_action.iconText()) == (0.02, "Play")
    playback.pause_action.trigger()
    wait_until(lambda: not is_shown(3))
