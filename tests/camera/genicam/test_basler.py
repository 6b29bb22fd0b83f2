"""The Basler adapter, through pylon's own stack and its in-process emulator."""

import sys
from contextlib import closing
from dataclasses import astuple

import cv2
import numpy as np
import pytest
import tifffile

from flatview.camera.base import IncompleteFrameError
from flatview.camera.factory import create_camera, find_attached_source
from flatview.camera.genicam.basler import BaslerDevice
from flatview.camera.mode import FREE_RUNNING, AcquisitionMode
from flatview.io.recording.reader import Recording
from flatview.optics.frame import CameraSettings
from flatview.utils.errors import CameraError
from support.commands import run_flatview
from support.devices import run_capture, wait_until
from support.recordings import create_pixels

pylon = pytest.importorskip("pypylon.pylon")


@pytest.fixture
def serve_images(tmp_path, monkeypatch):
    def serve_images(shape=(48, 64)):
        images = [create_pixels(index, shape) for index in range(3)]
        (tmp_path / "images").mkdir()
        for index, image in enumerate(images):
            cv2.imwrite(str(tmp_path / "images" / f"{index}.png"), image)
        monkeypatch.setenv("FLATVIEW_EMULATOR_IMAGES", str(tmp_path / "images"))
        return images

    monkeypatch.setenv("PYLON_CAMEMU", "2")
    monkeypatch.setattr(
        pylon.TlFactory, "EnumerateDevices", lambda *_: pytest.fail("enumerated all transports")
    )
    return serve_images


@pytest.fixture
def camera(serve_images):
    serve_images()
    with closing(create_camera("basler:0815-0001")) as camera:
        yield camera


def test_full_frames_are_recorded_losslessly(serve_images, tmp_path):
    images, directory = serve_images((1024, 1280)), tmp_path / "recording"
    result = run_flatview("record", "--source", "basler:0815-0000", "--out", directory, "--frames", 6)
    assert result.exit_code == 0, result.stderr
    assert np.array_equal(tifffile.imread(directory / "frames_0000.tif"), images * 2)
    with Recording(directory) as recording:
        assert recording.simulated
        assert [(frame.id, frame.bayer) for frame in recording] == [(index, "BGGR") for index in range(6)]


def test_settings_change_while_streaming_and_persist_after_reopening(camera):
    assert camera.open().serial == "0815-0001"
    expected = pytest.approx((20, 6, 30), rel=0.01)
    assert astuple(camera.configure(CameraSettings(20, 6, 30))) == expected
    camera.close()
    camera.open()
    assert astuple(camera.read_frame(30).settings) == expected


def test_failed_buffers_raise_incomplete_frame_error_and_stream_continues(camera):
    camera.open()
    camera.device.set_value("ForceFailedBufferCount", 2)
    camera.device.execute_command("ForceFailedBuffer")
    results = ""
    while not results.endswith("xx."):
        assert len(results) < 1000
        try:
            results += "." if camera.read_frame(30) else "?"
        except IncompleteFrameError:
            results += "x"
    assert results.strip(".") == "xx"


def test_timeout_returns_none(camera):
    camera.open()
    camera.device.set_value("TriggerMode", "On")
    assert any(camera.read_frame(0.05) is None for _ in range(300))


def test_12_bit_samples_are_left_aligned(serve_images, monkeypatch):
    with closing(create_camera("basler:0815-0000")) as camera:
        list_entries = camera.device.list_entries
        monkeypatch.setattr(
            camera.device,
            "list_entries",
            lambda name: [entry for entry in list_entries(name) if "16" not in entry],
        )
        camera.open()
        raw = camera.read_frame(30).raw
    assert raw.max() > 2**15
    assert not np.any(raw & 0xF)


def test_emulator_is_not_selected_by_default(serve_images):
    assert not (find_attached_source() or "").startswith("basler:0815")


def test_missing_pypylon_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypylon.pylon", None)
    with pytest.raises(CameraError, match=r"\[basler\]"):
        create_camera("basler").open()


def test_software_trigger_bracket_and_strobe(camera):
    with run_capture(camera) as capture:
        capture.set_mode(AcquisitionMode("software", strobe="line2", bracket_ms=[1, 4]))
        assert capture.read_node("LineSource").value == "ExposureActive"
        frames = []
        capture.add_sink(frames.append)
        capture.send_trigger(3)
        wait_until(lambda: len(frames) == 3 and capture.is_waiting_for_trigger)
        assert [frame.settings.exposure_ms for frame in frames] == [1, 4, 1]
        capture.set_mode(FREE_RUNNING)
        assert capture.read_node("LineSource").value == "Off"
        wait_until(lambda: len(frames) > 5)
    assert np.diff([frame.id for frame in frames]).tolist() == [1] * (len(frames) - 1)


def test_no_writable_node_changes_the_pixels(serve_images):
    images = [image.tobytes() for image in serve_images()]
    with run_capture(create_camera("basler:0815-0001")) as capture:
        frames = []
        capture.add_sink(frames.append)
        nodes = [node for node in capture.read_nodes() if not node.read_only_reason]
        assert {"TriggerDelay", "LineInverter", "DeviceUserID", "Gain"} <= {node.name for node in nodes}
        for node in nodes:
            if node.kind == "Boolean":
                assert capture.write_node(node.name, not node.value).value != node.value
            elif node.entries:
                assert capture.write_node(node.name, node.entries[0]).value == node.entries[0]
        assert capture.write_node("TriggerDelay", "12").value == 12
        frame_count = len(frames)
        wait_until(lambda: len(frames) > frame_count + 2)
    assert all(frame.raw.tobytes() in images for frame in frames)
    assert capture.lost_count == capture.reconnection_count == 0


def test_monochrome_format_streams_losslessly(serve_images, monkeypatch):
    images, list_entries = serve_images(), BaslerDevice.list_entries

    def list_monochrome_entries(device, name):
        return [entry for entry in list_entries(device, name) if name != "PixelFormat" or "Mono" in entry]

    monkeypatch.setattr(BaslerDevice, "list_entries", list_monochrome_entries)
    with closing(create_camera("basler:0815-0001")) as camera:
        assert camera.open().bayer == "MONO"
        assert np.array_equal(camera.read_frame(10).raw, images[0])
