import errno
import shutil
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from flatview.acquisition import power
from flatview.acquisition import recorder as recorder_module
from flatview.acquisition.controller import RecordingController, RecordingMetadata
from flatview.acquisition.recorder import Recorder, RecordingLimits
from flatview.camera.factory import create_camera
from flatview.io.calibration_file import load_calibration
from flatview.io.recording.reader import Recording
from flatview.io.recording.verify import verify_recording
from flatview.io.recording.writer import RecordingWriter
from support.cameras import create_small_calibration
from support.devices import run_capture, wait_until
from support.recordings import create_header, create_pixels, create_test_frame


class BlockedWriter(RecordingWriter):
    """Blocks in `write_frame` until `unblocked` is set."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.unblocked = threading.Event()

    def write_frame(self, *arguments):
        assert self.unblocked.wait(60)
        super().write_frame(*arguments)


@pytest.fixture
def controller(fake_sdk):
    with run_capture(create_camera("spinnaker")) as capture:
        controller = RecordingController(capture)
        yield controller
        controller.close("stopped")


@pytest.fixture
def metadata():
    return RecordingMetadata(create_small_calibration())


def finish_recording(recorder, frames=()):
    for frame in frames:
        recorder.submit_frame(frame)
    recorder.stop()
    assert recorder.finished.wait(60)
    assert verify_recording(recorder.writer.directory).errors == []
    return Recording(recorder.writer.directory)


def get_entry_values(recording, field):
    return [getattr(recording.get_entry(index), field) for index in range(len(recording))]


def get_event_texts(recording, kind):
    return [event.text for event in recording.events if event.event == kind]


@pytest.mark.parametrize(
    ("limits", "expected_count"),
    [(RecordingLimits(), 9), (RecordingLimits(frame_count=4), 4), (RecordingLimits(duration_s=0.11), 6)],
)
def test_recording_stops_at_its_limit(tmp_path, limits, expected_count):
    recorder = Recorder(RecordingWriter(tmp_path, create_header()), limits)
    recording = finish_recording(recorder, map(create_test_frame, range(9)))
    assert np.array_equal([frame.raw for frame in recording], [*map(create_pixels, range(expected_count))])


def test_time_lapse_stores_one_frame_per_interval_and_counts_empty_intervals(tmp_path):
    recorder = Recorder(RecordingWriter(tmp_path, create_header(interval_s=0.25)))
    recording = finish_recording(recorder, map(create_test_frame, [*range(30), *range(51, 70)]))
    assert get_entry_values(recording, "id") == [0, 13, 25, 51, 63]
    assert get_entry_values(recording, "missing") == [0, 0, 0, 1, 0]


def test_gaps_and_notes_are_logged_at_their_frame_index(tmp_path):
    recorder = Recorder(RecordingWriter(tmp_path, create_header()))
    recorder.submit_frame(create_test_frame(5))
    recorder.add_note("LED on\n«now»")
    frames = create_test_frame(6), create_test_frame(9), replace(create_test_frame(60), id=0)
    recording = finish_recording(recorder, frames)
    assert get_entry_values(recording, "missing") == [0, 0, 2, 50]
    events = [(event.event, event.frames) for event in recording.events]
    assert events[1:-1] == [("note", 1), ("gap", 2), ("reconnected", 3), ("gap", 3)]
    assert get_event_texts(recording, "note") == ["LED on\n«now»"]
    assert verify_recording(tmp_path).missing_count == recorder.missing_count == 52


def test_note_with_surrogates_does_not_end_the_recording(tmp_path):
    recorder = Recorder(RecordingWriter(tmp_path, create_header()))
    recorder.add_note("calibration sc\udce8ne.mat", "setup")
    recording = finish_recording(recorder, [create_test_frame(0)])
    assert (len(recording), get_event_texts(recording, "setup")) == (1, [r"calibration sc\udce8ne.mat"])


def test_slow_disk_warns_before_dropping_and_queue_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "MAX_QUEUE_FRAMES", 10)
    recorder = Recorder(writer := BlockedWriter(tmp_path, create_header()))
    for index in range(15):
        assert ("too slow" in recorder.warning) == (index > 2)
        recorder.submit_frame(create_test_frame(index))
    writer.unblocked.set()
    wait_until(lambda: writer.frame_count == 10)
    assert not recorder.warning
    recording = finish_recording(recorder, [create_test_frame(15)])
    assert get_entry_values(recording, "id") == [*range(10), 15]
    assert recording.get_entry(10).missing == 5
    assert get_event_texts(recording, "gap") == ["5 frames dropped: the disk was too slow"]
    assert len(get_event_texts(recording, "slow disk")) == 1


def test_pre_trigger_frames_are_not_dropped_and_cause_no_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "MAX_QUEUE_FRAMES", 10)
    recorder = Recorder(writer := BlockedWriter(tmp_path, create_header()))
    recorder.submit_pre_trigger_frames(map(create_test_frame, range(30)))
    recorder.submit_frame(create_test_frame(30))
    assert not recorder.warning
    writer.unblocked.set()
    assert get_entry_values(finish_recording(recorder), "id") == list(range(31))


def test_full_disk_ends_the_recording_with_intact_frames(tmp_path, monkeypatch):
    recorder = Recorder(writer := RecordingWriter(tmp_path, create_header()))
    monkeypatch.setattr(
        "flatview.io.recording.writer.get_free_bytes", lambda _: 10**6 * (writer.frame_count < 3)
    )
    recording = finish_recording(recorder, map(create_test_frame, range(9)))
    assert len(recording) == 3
    assert [recorder.error_message] == get_event_texts(recording, "end") == ["the disk is full"]
    assert recorder.failure_message.endswith("intact")


def test_fsync_error_fails_the_recording(tmp_path, monkeypatch):
    def fail_fsync(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    recorder = Recorder(RecordingWriter(tmp_path, create_header()))
    monkeypatch.setattr("os.fsync", fail_fsync)
    finish_recording(recorder, [create_test_frame(0)])
    assert recorder.error_message == "Input/output error"


def test_frame_of_another_shape_fails_the_recording(tmp_path):
    recorder = Recorder(RecordingWriter(tmp_path, create_header()))
    frames = create_test_frame(0), create_test_frame(1, (4, 4)), create_test_frame(2)
    assert len(finish_recording(recorder, frames)) == 1
    assert "4×4" in recorder.error_message
    assert "12×16" in recorder.error_message


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not delete open files")
@pytest.mark.parametrize("later_frame_count", [0, 3])
def test_deleted_directory_is_reported_without_claiming_intact_frames(tmp_path, later_frame_count):
    recorder = Recorder(RecordingWriter(tmp_path / "recording", create_header()))
    recorder.submit_frame(create_test_frame(0))
    wait_until(lambda: recorder.writer.frame_count == 1)
    shutil.rmtree(tmp_path / "recording")
    for index in range(later_frame_count):
        recorder.submit_frame(create_test_frame(1 + index))
    recorder.stop()
    assert recorder.finished.wait(60)
    assert "deleted" in recorder.failure_message
    assert "intact" not in recorder.failure_message
    assert "none missing" not in recorder.summary


def test_windows_sleep_is_prevented_until_the_recording_ends(tmp_path, monkeypatch):
    calls = []

    def set_execution_state(flags):
        calls.append((threading.get_ident(), flags.value))

    windll = SimpleNamespace(kernel32=SimpleNamespace(SetThreadExecutionState=set_execution_state))
    monkeypatch.setattr(power, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr("ctypes.windll", windll, raising=False)
    recorder = Recorder(RecordingWriter(tmp_path, create_header(interval_s=30)))
    recorder.submit_frame(create_test_frame(0))
    wait_until(lambda: recorder.writer.frame_count == 1)
    calls_while_recording = calls.copy()
    finish_recording(recorder)
    ((thread_id, flags),) = calls_while_recording
    assert (flags, calls[1:]) == (0x80000001, [(thread_id, 0x80000000)])


def test_pre_trigger_and_live_frames_are_contiguous(controller, metadata, tmp_path):
    capture = controller.capture
    assert controller.set_pre_trigger(20 / 60) == (20 / 60, 20 * 2 * 32 * 40)
    initial_count = capture.frame_count
    wait_until(lambda: capture.frame_count > initial_count + 40)
    recorder = controller.start(tmp_path, replace(metadata, model_sha256="ab", notes="hello"))
    count_at_start = capture.frame_count
    wait_until(lambda: recorder.writer.frame_count > 40)
    recording = finish_recording(recorder)
    ids = get_entry_values(recording, "id")
    assert ids == list(range(ids[0], ids[0] + len(ids)))
    assert initial_count + 19 <= ids[0] <= count_at_start - 20
    assert (recording.header.model_sha256, recording.header.notes) == ("ab", "hello")
    assert np.array_equal(load_calibration(recording.calibration_path).left, metadata.calibration.left)


def test_pre_trigger_is_limited_to_half_of_the_memory(controller, monkeypatch):
    monkeypatch.setattr(
        "flatview.acquisition.controller.virtual_memory", lambda: SimpleNamespace(total=60 * 2 * 32 * 40)
    )
    assert controller.set_pre_trigger(10) == (0.5, 30 * 2 * 32 * 40)


def test_recording_continues_after_incomplete_frames_timeout_and_unplug(
    controller, metadata, flea3, tmp_path
):
    recorder = controller.start(tmp_path, metadata)
    wait_until(lambda: recorder.writer.frame_count > 3)
    flea3.faults += ["incomplete", "incomplete", -1011, None]
    wait_until(lambda: recorder.missing_count == 2)
    assert controller.get_status().warnings["missing_frames"] == "2 frames missing"
    flea3.unplug()
    wait_until(lambda: "waiting for it to reconnect" in controller.capture.status_message)
    assert (controller.poll(), controller.recorder) == ([], recorder)
    sent_frames = dict(flea3.sent_frames)
    flea3.replug()
    wait_until(lambda: recorder.missing_count > 2)
    recording = finish_recording(recorder)
    assert get_event_texts(recording, "gap")[0].startswith("2 frames lost or incomplete")
    (resume_index,) = (event.frames for event in recording.events if event.event == "reconnected")
    frames = list(recording)
    assert (frames[resume_index - 1].id, frames[resume_index].id) == (max(sent_frames), 0)
    assert all(np.array_equal(frame.raw, sent_frames[frame.id][0]) for frame in frames[:resume_index])


@pytest.mark.parametrize("reason", ["the source was changed", "the source was closed"])
def test_recording_ends_with_its_source_and_is_reported_once(controller, metadata, tmp_path, reason):
    recorder, reported = controller.start(tmp_path, metadata), []
    with run_capture(create_camera("sim:covered", metadata.calibration)) as other_capture:
        if reason == "the source was changed":
            controller.switch_capture(other_capture)
        else:
            controller.capture.stop()
        wait_until(lambda: reported.extend(controller.poll()) or reported)
    assert (reported, controller.poll(), controller.get_status()) == ([recorder], [], None)
    assert (verify_recording(tmp_path).end_reason, recorder.failure_message) == (reason, "")
