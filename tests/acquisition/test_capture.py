import weakref

import pytest

from flatview.acquisition import capture as capture_module
from flatview.acquisition.capture import CaptureState, start_capture
from flatview.acquisition.controller import RecordingController, RecordingMetadata
from flatview.camera.factory import create_camera
from flatview.optics.frame import CameraSettings
from flatview.utils.errors import CameraError
from flatview.utils.workers import LatestValueQueue
from support.cameras import create_small_calibration
from support.devices import run_capture, wait_until
from support.fake_pyspin import FakeCamera


@pytest.fixture
def capture(fake_sdk):
    with run_capture(create_camera("spinnaker")) as capture:
        yield capture


def test_missing_camera_raises_instead_of_simulating(fake_sdk):
    fake_sdk.cameras.clear()
    with pytest.raises(CameraError, match="no camera is attached"):
        start_capture(create_camera("spinnaker"))


def test_lost_and_incomplete_frames_are_counted_separately(flea3):
    flea3.faults += [None, "incomplete", "skip", "incomplete", None, "skip", "skip"]
    with run_capture(create_camera("spinnaker")) as capture:
        wait_until(lambda: capture.frame_count > 10)
    assert (capture.lost_count, capture.incomplete_count) == (3, 2)


@pytest.mark.parametrize("reports_unplug", [True, False])
def test_reconnection_restores_the_same_camera_and_settings(fake_sdk, flea3, monkeypatch, reports_unplug):
    monkeypatch.setattr(capture_module, "REOPEN_TIMEOUT_S", 0.2)
    flea3.reports_unplug = reports_unplug
    fake_sdk.cameras.append(FakeCamera("42"))
    with run_capture(create_camera("spinnaker")) as capture:
        capture.request_settings(CameraSettings(exposure_ms=3, gain_db=4))
        wait_until(lambda: capture.settings.gain_db == 4)
        flea3.unplug()
        wait_until(lambda: "1701 is not attached" in capture.error_message)
        assert capture.state is CaptureState.RECONNECTING
        flea3.replug()
        wait_until(lambda: flea3.next_id > 3 and not capture.error_message)
    assert (capture.info.serial, flea3["PixelFormat"]) == ("1701", "BayerBG16")
    assert (flea3["ExposureTime"], flea3["Gain"]) == (3000, 4)


def test_stall_message_distinguishes_timeouts_from_incomplete_frames(capture, flea3, monkeypatch):
    monkeypatch.setattr(capture_module, "STALL_TIMEOUT_S", 0.05)
    flea3.is_silent = True
    wait_until(lambda: "SpinView" in capture.error_message)
    flea3.faults += ["incomplete"] * 100_000
    flea3.is_silent = False
    wait_until(lambda: "incomplete" in capture.error_message)
    flea3.faults.clear()
    wait_until(lambda: capture.state is CaptureState.STREAMING)


def test_failing_sink_does_not_affect_other_sinks(capture):
    frames = []
    capture.add_sink(lambda frame: 1 / 0)
    capture.add_sink(frames.append)
    wait_until(lambda: len(frames) > 5)
    assert capture.state is CaptureState.STREAMING


def test_unread_latest_value_queue_retains_one_frame(capture):
    queue, referenced_frames = LatestValueQueue(), weakref.WeakSet()
    capture.add_sink(referenced_frames.add)
    capture.add_sink(queue.put)
    wait_until(lambda: queue.skipped_count > 50)
    capture.stop()
    assert list(referenced_frames) == [queue.get()]


@pytest.mark.parametrize(("source", "message"), [("spinnaker:9", "not attached"), ("spinnaker:42", "denied")])
def test_failed_switch_leaves_capture_and_recording_running(fake_sdk, capture, tmp_path, source, message):
    fake_sdk.cameras.append(FakeCamera("42"))
    fake_sdk.cameras[1].refused_writes.add("Init")
    controller = RecordingController(capture)
    recorder = controller.start(tmp_path, RecordingMetadata(create_small_calibration()))
    with pytest.raises(CameraError, match=message):
        start_capture(create_camera(source), capture)
    frame_count = recorder.writer.frame_count
    wait_until(lambda: recorder.writer.frame_count > frame_count + 5)
    assert controller.close("stopped") == [recorder]
    assert (recorder.missing_count, recorder.error_message, capture.reconnection_count) == (0, "", 0)


@pytest.mark.parametrize("source", ["spinnaker", "spinnaker:1701"])
def test_switch_to_the_running_device_returns_its_capture(capture, source):
    assert start_capture(create_camera(source), capture) is capture
    frame_count = capture.frame_count
    wait_until(lambda: capture.frame_count > frame_count + 5)
    assert (capture.lost_count, capture.reconnection_count) == (0, 0)


@pytest.mark.parametrize(("source", "stop_first"), [("spinnaker:42", False), ("spinnaker:1701", True)])
def test_switch_opens_another_or_a_stopped_device(fake_sdk, capture, source, stop_first):
    fake_sdk.cameras.append(FakeCamera("42"))
    if stop_first:
        capture.stop()
    new_capture = start_capture(create_camera(source), capture)
    capture.stop()
    wait_until(lambda: new_capture.frame_count > 5)
    new_capture.stop()
    assert f"spinnaker:{new_capture.info.serial}" == source
