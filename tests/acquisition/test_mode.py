"""Triggers, the strobe output and exposure brackets, on the fake SDK and on the simulator."""

import itertools
import json
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from flatview.acquisition.capture import CaptureState
from flatview.calibrate.capture.frame_source import LiveFrameSource
from flatview.camera.factory import create_camera
from flatview.camera.mode import FREE_RUNNING, AcquisitionMode
from flatview.io.recording.reader import Recording
from flatview.optics.frame import CameraSettings
from flatview.utils.errors import CameraError, ParameterError
from support.cameras import create_small_calibration
from support.commands import run_flatview
from support.devices import run_capture, wait_until

SOFTWARE = AcquisitionMode("software")


@contextmanager
def collect_frames(mode, source="spinnaker", calibration=None):
    """Yield the capture thread and the growing list of its frames in `mode`."""
    with run_capture(create_camera(source, calibration)) as capture:
        capture.set_mode(SOFTWARE)
        frames = []
        capture.add_sink(frames.append)
        capture.set_mode(mode)
        yield capture, frames


def get_exposures(frames):
    return [frame.settings.exposure_ms for frame in frames]


@pytest.mark.parametrize("has_chunks", [True, False])
def test_each_software_trigger_gives_one_frame_with_the_latest_settings(flea3, has_chunks):
    if not has_chunks:
        del flea3.nodes["ChunkModeActive"]
    with collect_frames(SOFTWARE) as (capture, frames):
        for index, exposure_ms in enumerate((2, 300, 5)):
            capture.request_settings(CameraSettings(exposure_ms))
            capture.send_trigger(2)
            wait_until(lambda index=index: len(frames) == 2 * index + 2 and capture.is_waiting_for_trigger)
    assert get_exposures(frames) == [2, 2, 300, 300, 5, 5]
    assert [flea3.sent_frames[frame.id][1]["ExposureTime"] / 1000 for frame in frames] == get_exposures(
        frames
    )
    assert frames[0].settings.fps is None


def test_ignored_or_incomplete_software_trigger_is_repeated(flea3, monkeypatch):
    monkeypatch.setattr("flatview.acquisition.sequencer._RETRY_TIMEOUT_S", 0.02)
    with collect_frames(SOFTWARE) as (capture, frames):
        flea3.ignored_trigger_count = 1
        flea3.faults.append("incomplete")
        capture.send_trigger(2)
        wait_until(lambda: len(frames) == 2)
        flea3.ignored_trigger_count = 10**6
        capture.send_trigger()
        capture.set_mode(FREE_RUNNING)
        wait_until(lambda: len(frames) > 2)
    assert capture.incomplete_count == 1


def test_waiting_for_a_hardware_trigger_is_not_a_stall(flea3, monkeypatch):
    with collect_frames(AcquisitionMode("Line0", "falling", strobe="line1")) as (capture, frames):
        readings = itertools.count(start_time := time.monotonic())  # each one second later
        clock = SimpleNamespace(monotonic=lambda: times.append(next(readings)) or times[-1])
        times = [start_time]
        monkeypatch.setattr("flatview.acquisition.capture.READ_TIMEOUT_S", 0.001)
        monkeypatch.setattr("flatview.acquisition.capture.time", clock)
        flea3.apply_edge("Line0", "RisingEdge")
        wait_until(lambda: times[-1] > start_time + 100)
        assert (capture.state, capture.error_message, frames) == (CaptureState.STREAMING, "", [])
        assert capture.is_waiting_for_trigger
        assert capture.reconnection_count == 0
        flea3.apply_edge("Line0", "FallingEdge")
        wait_until(lambda: frames)
        with pytest.raises(CameraError, match="software trigger is not selected"):
            capture.send_trigger()
    assert (len(frames), flea3.strobe_pulses) == (1, ["Line1"])


def test_silent_unplug_is_detected_while_waiting_and_the_mode_is_reapplied(flea3, monkeypatch):
    monkeypatch.setattr("flatview.camera.genicam.camera._PROBE_INTERVAL_S", 0.01)
    flea3.reports_unplug = False
    with collect_frames(AcquisitionMode("line0", strobe="line2")) as (capture, frames):
        flea3.unplug()
        wait_until(lambda: capture.state is CaptureState.RECONNECTING)
        with pytest.raises(CameraError, match="reconnect"):
            capture.set_mode(FREE_RUNNING)
        flea3.replug()
        wait_until(lambda: capture.is_waiting_for_trigger)
        flea3.apply_edge("Line0")
        wait_until(lambda: frames)
    assert flea3.strobe_pulses == ["Line2"]


def test_camera_state_is_restored_by_free_running_and_by_close(flea3):
    def get_state():
        lines = [flea3.get_line_value(name, "Line2") for name in ("LineMode", "LineSource")]
        return [flea3["TriggerMode"], flea3["AcquisitionFrameRateEnabled"], *lines]

    initial_state = ["Off", True, "Input", "ExternalTriggerActive"]
    with collect_frames(AcquisitionMode("software", strobe="line2")) as (capture, _):
        assert (capture.info.trigger_sources, capture.info.strobe_lines) == (
            ("line0", "line2", "software"),
            ("line1", "line2"),
        )
        assert get_state() == ["On", False, "Output", "ExposureActive"]
        capture.set_mode(FREE_RUNNING)
        assert (get_state(), capture.settings.fps) == (initial_state, 60)
        capture.set_mode(AcquisitionMode("line0", strobe="line2"))
    assert get_state() == initial_state
    assert (flea3["TriggerSource"], flea3["TriggerActivation"]) == ("Line0", "FallingEdge")


def test_refused_mode_leaves_the_previous_one_streaming(flea3):
    with collect_frames(FREE_RUNNING) as (capture, frames):
        flea3.refused_writes.add("LineSource")
        with pytest.raises(CameraError, match="register"):
            capture.set_mode(AcquisitionMode("line0", strobe="line2"))
        assert (capture.mode, flea3["TriggerMode"]) == (FREE_RUNNING, "Off")
        assert flea3.get_line_value("LineMode", "Line2") == "Input"
        frame_count = len(frames)
        wait_until(lambda: len(frames) > frame_count)
    assert capture.lost_count == capture.reconnection_count == 0


@pytest.mark.parametrize("has_chunks", [True, False])
def test_free_running_bracket_delivers_only_its_cycle(flea3, has_chunks):
    if not has_chunks:
        del flea3.nodes["ChunkModeActive"]
    with collect_frames(AcquisitionMode(bracket_ms=[1, 4, 16])) as (capture, frames):
        wait_until(lambda: len(frames) >= 7)
        capture.set_mode(FREE_RUNNING)
        assert capture.settings.exposure_ms == 8
    frames = frames[:7]
    assert get_exposures(frames) == [1, 4, 16, 1, 4, 16, 1]
    assert np.diff([frame.id for frame in frames]).tolist() == [1] * 6
    levels = [frame.raw.mean() / 65472 / flea3.light for frame in frames]
    assert levels == pytest.approx(get_exposures(frames), rel=0.02)


def test_hardware_triggered_bracket_keeps_every_frame_without_chunks(flea3, monkeypatch):
    del flea3.nodes["ChunkModeActive"]
    monkeypatch.setattr("flatview.acquisition.capture.READ_TIMEOUT_S", 0.005)
    with collect_frames(AcquisitionMode("line0", bracket_ms=[1, 4])) as (capture, frames):
        for index, exposure_ms in enumerate((1, 4, 1)):
            wait_until(lambda exposure_ms=exposure_ms: capture.settings.exposure_ms == exposure_ms)
            wait_until(lambda: not any(capture.camera._unsettled_frame_counts.values()))
            flea3.apply_edge("Line0")
            wait_until(lambda index=index: len(frames) > index)
    assert get_exposures(frames) == [1, 4, 1]


def test_exposure_request_ends_a_bracket(flea3):
    with collect_frames(AcquisitionMode(bracket_ms=[1, 4])) as (capture, frames):
        capture.request_settings(CameraSettings(6))
        wait_until(lambda: get_exposures(frames[-5:]) == [6] * 5)
        assert capture.mode == FREE_RUNNING


def test_simulator_follows_the_software_trigger():
    mode = AcquisitionMode("software", bracket_ms=[1, 4])
    with collect_frames(mode, "sim:still", create_small_calibration()) as (capture, frames):
        capture.send_trigger(3)
        wait_until(lambda: len(frames) == 3)
        with pytest.raises(ParameterError, match="no trigger source 'line0'; it has software"):
            capture.set_mode(AcquisitionMode("line0"))
    assert get_exposures(frames) == [1, 4, 1]
    assert frames[1].raw.mean() > 3 * frames[0].raw.mean()


def test_calibration_source_suspends_the_mode(flea3):
    mode = AcquisitionMode("line0", bracket_ms=[1, 4])
    with collect_frames(mode) as (capture, _):
        with closing(LiveFrameSource(capture)) as source:
            assert source.read_frame_after(0).settings.fps == 60
        assert capture.mode == mode


def record_frames(directory, *arguments):
    result = run_flatview("record", "--source", "spinnaker", "--out", directory, *arguments)
    assert result.exit_code == 0, result.stderr
    events = map(json.loads, (directory / "events.jsonl").read_text().splitlines())
    with Recording(directory) as recording:
        return list(recording), [event["text"] for event in events if event["event"] in ("camera", "gap")]


@pytest.mark.parametrize(
    ("arguments", "timing"),
    [
        ((), "free-running"),
        (("--interval", 0.05), "software trigger every 0.05 s"),
        (("--trigger", "software", "--fps", 100), "software trigger every 0.02 s"),
    ],
)
def test_record_stores_brackets_and_the_mode(flea3, tmp_path, arguments, timing):
    arguments += ("--bracket", "2,8", "--strobe", "line1", "--node", "BlackLevel=2", "--frames", 5)
    frames, events = record_frames(tmp_path / "recording", *arguments)
    assert get_exposures(frames) == [2, 8, 2, 8, 2]
    assert events == [f"{timing}; strobe on line1; bracket of 2, 8 ms", "BlackLevel = 2.0"]
    assert (flea3["TriggerMode"], flea3["BlackLevel"]) == ("Off", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--trigger", "line7"), "no trigger source 'line7'; it has line0, line2, software"),
        (("--strobe", "line0"), "no strobe output 'line0'"),
        (("--trigger", "line2", "--strobe", "Line2"), "both"),
        (("--trigger", "line0", "--interval", 1), "requires the software trigger"),
        (("--bracket", "1,x"), "expected exposures in ms"),
        (("--bracket", "1,nan"), "expected positive exposures"),
        (("--bracket", "1,5000"), "expected 0.016 to"),
        (("--node", "Width=16"), "Width cannot be changed"),
        (("--node", "Wdth=16"), "no node named 'Wdth'"),
    ],
)
def test_record_rejects_an_invalid_mode(flea3, tmp_path, arguments, message):
    result = run_flatview("record", "--source", "spinnaker", "--out", tmp_path / "out", *arguments)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not (tmp_path / "out").exists()
