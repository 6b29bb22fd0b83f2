"""A user's access to nodes through the capture thread, and the choice of a monochrome format."""

import json
from contextlib import closing

import pytest

from flatview.acquisition.capture import CaptureState
from flatview.acquisition.controller import RecordingController, RecordingMetadata
from flatview.camera.factory import create_camera
from flatview.utils.errors import CameraError, ParameterError
from support.cameras import create_small_calibration
from support.devices import run_capture, wait_until
from support.fake_pyspin import FakeCamera


@pytest.fixture
def capture(flea3):
    with run_capture(create_camera("spinnaker")) as capture:
        yield capture


def test_nodes_have_values_limits_and_access(capture):
    nodes = {node.name: node for node in capture.read_nodes()}
    delay = nodes["TriggerDelay"]
    assert (delay.value, delay.limits, delay.unit, delay.read_only_reason) == (0, (0, 65000), "us", "")
    assert (nodes["LineSelector"].entries, delay.category) == (("Line0", "Line1", "Line2"), "TriggerControl")
    assert (nodes["DeviceUserID"].requires_restart, delay.requires_restart) == (True, False)
    assert "does not allow" in nodes["DeviceTemperature"].read_only_reason
    assert "unavailable" in nodes["HueEnabled"].read_only_reason


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("PixelFormat", "Mono8", "depend on the format"),
        ("OffsetX", 2, "depend on the format"),
        ("GammaEnabled", True, "linear"),
        ("ExposureAuto", "Continuous", "true exposure"),
        ("TriggerMode", "On", "trigger controls"),
        ("AcquisitionStop", None, "controls the stream"),
        ("UserSetLoad", None, "could not be undone"),
        ("TriggerDelay", -1, "expected a number from 0 to 65000"),
        ("TriggerDelay", "nan", "expected a number"),
        ("LineInverter", "maybe", "expected true or false"),
        ("LineSelector", "Line9", "expected Line0 or Line1 or Line2"),
    ],
)
def test_protected_nodes_and_invalid_values_are_refused(capture, name, value, message):
    node = capture.read_node(name)
    with pytest.raises((CameraError, ParameterError), match=message):
        capture.write_node(name, value)
    assert (capture.read_node(name), capture.node_changes) == (node, [])


def test_write_with_a_side_effect_on_the_format_is_undone(capture, flea3):
    flea3.nodes["TriggerDelay"].on_write = lambda: setattr(
        flea3.nodes["Width"], "value", 40 - flea3["TriggerDelay"]
    )
    with pytest.raises(CameraError, match="it also changes Width"):
        capture.write_node("TriggerDelay", 8)
    assert flea3["Width"] == 40


def test_changes_are_recorded_survive_a_reconnection_and_are_undone(capture, flea3, tmp_path):
    controller = RecordingController(capture)
    capture.write_node("LineSelector", "line1")
    recorder = controller.start(tmp_path / "recording", RecordingMetadata(create_small_calibration()))
    wait_until(lambda: recorder.writer.frame_count)
    assert capture.write_node("LineInverter", "true").value is True
    capture.write_node("LineSelector", "Line2")
    assert capture.write_node("DeviceUserID", "bench").value == "bench"
    capture.write_node("ExposureTime", "2500")
    assert capture.settings.exposure_ms == 2.5
    frame_count = capture.frame_count
    wait_until(lambda: capture.frame_count > frame_count)
    controller.close("stopped")
    events = map(json.loads, (tmp_path / "recording/events.jsonl").read_text().splitlines())
    assert [event["text"] for event in events if event["event"] not in ("start", "end")] == [
        "LineSelector = Line1",
        "LineInverter = True",
        "LineSelector = Line2",
        "DeviceUserID = bench (the stream was restarted)",
        "ExposureTime = 2500.0",
    ]

    def get_state():
        return flea3.get_line_value("LineInverter", "Line1"), flea3["LineSelector"], flea3["DeviceUserID"]

    flea3.unplug()
    wait_until(lambda: capture.state is CaptureState.RECONNECTING)
    flea3.replug()
    wait_until(lambda: capture.state is CaptureState.STREAMING)
    assert get_state() == (True, "Line2", "bench")
    capture.stop()
    assert get_state() == (False, "Line0", "")
    with pytest.raises(CameraError, match="not open"):
        capture.read_nodes()


def test_sensor_without_colour_filter_streams_mono16(fake_sdk):
    fake_sdk.cameras[0] = device = FakeCamera(tile=None, shape=create_small_calibration().frame_shape)
    with closing(create_camera("spinnaker")) as camera:
        info = camera.open()
        assert (device["PixelFormat"], info.bayer, camera.read_frame(1).bayer) == ("Mono16", "MONO", "MONO")
    assert not info.warnings
    assert "is for a colour sensor" in info.describe_calibration_mismatch(create_small_calibration())


def test_mono_format_of_a_colour_sensor_is_never_used(flea3):
    flea3.nodes["PixelFormat"].entries = ("Mono8", "Mono16", "BayerBG8")
    del flea3.nodes["PixelColorFilter"]
    with pytest.raises(CameraError, match="no Bayer format"):
        create_camera("spinnaker").open()
