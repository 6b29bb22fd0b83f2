"""The webcam source, on a fake `cv2.VideoCapture`."""

import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from flatview.acquisition.capture import CaptureState
from flatview.acquisition.exposure import AutoExposureController
from flatview.camera.factory import create_camera
from flatview.io.calibration_registry import register_calibration
from flatview.io.recording.reader import Recording
from flatview.optics.frame import FULL_SCALE, CameraSettings, RGBFrame
from flatview.utils.errors import CameraError, ParameterError
from support.commands import run_flatview
from support.devices import run_capture, wait_until

LIGHT_PER_MS = np.array([0.04, 0.02, 0.0002])  # red, green, blue


class FakeWebcam:
    """Webcam 1: sRGB frames in BGR order, with V4L2's exposure unit of 100 µs."""

    def __init__(self):
        self.is_attached, self.is_open, self.backend = True, False, "V4L2"
        self.properties = {
            cv2.CAP_PROP_AUTO_EXPOSURE: 3,
            cv2.CAP_PROP_EXPOSURE: 100,
            cv2.CAP_PROP_AUTO_WB: 1,
            cv2.CAP_PROP_FPS: 30,
            cv2.CAP_PROP_FRAME_HEIGHT: 48,
            cv2.CAP_PROP_FRAME_WIDTH: 64,
        }

    def __call__(self, index, backend):
        self.is_open = self.is_attached and index == 1
        return self

    def isOpened(self):
        return self.is_open

    def getBackendName(self):
        return self.backend

    def get(self, key):
        return self.properties[key]

    def set(self, key, value):
        is_locked = key == cv2.CAP_PROP_EXPOSURE and self.properties[cv2.CAP_PROP_AUTO_EXPOSURE] != 1
        if not is_locked:
            self.properties[key] = value
        return not is_locked

    def read(self):
        time.sleep(0.002)
        light = np.minimum(LIGHT_PER_MS[::-1] * self.get(cv2.CAP_PROP_EXPOSURE) / 10, 1)
        codes = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
        shape = self.get(cv2.CAP_PROP_FRAME_HEIGHT), self.get(cv2.CAP_PROP_FRAME_WIDTH), 3
        return (True, np.full(shape, np.round(255 * codes), np.uint8)) if self.is_attached else (False, None)

    def release(self):
        self.is_open = False


@pytest.fixture
def webcam(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", webcam := FakeWebcam())
    monkeypatch.setattr("flatview.acquisition.capture.RECONNECT_INTERVAL_S", 0.01)
    initial_properties = dict(webcam.properties)
    yield webcam
    assert (webcam.is_open, webcam.properties) == (False, initial_properties)


def test_frames_are_linear_rgb_with_their_exposure(webcam):
    with closing(create_camera("webcam:1")) as camera:
        info = camera.open()
        assert (info.shape, info.raw_shape, info.is_raw) == ((48, 64), (48, 64, 3), False)
        assert (webcam.get(cv2.CAP_PROP_AUTO_EXPOSURE), webcam.get(cv2.CAP_PROP_AUTO_WB)) == (1, 0)
        for exposure_ms in (5, 20):
            assert camera.configure(CameraSettings(exposure_ms)).exposure_ms == exposure_ms
            first, *_, frame = (camera.read_frame(1) for _ in range(7))
            assert (first.settings.exposure_ms, frame.settings.exposure_ms) == (None, exposure_ms)
            assert (type(frame), frame.raw.dtype) == (RGBFrame, np.uint16)
            assert frame.raw[0, 0] / FULL_SCALE == pytest.approx(LIGHT_PER_MS * exposure_ms, 0.01, 2e-4)


def test_unknown_backend_has_no_exposure_control(webcam):
    webcam.backend = "AVFOUNDATION"
    with closing(create_camera("webcam:1")) as camera:
        assert camera.open().exposure_range_ms is None
        assert camera.configure(CameraSettings(5)) == camera.read_frame(1).settings == CameraSettings(fps=30)


def test_auto_exposure_and_reconnection(webcam):
    with run_capture(create_camera("webcam:1")) as capture:
        (controller := AutoExposureController(capture)).start(continuous=False)
        wait_until(lambda: not controller.is_active)
        assert capture.settings.exposure_ms * LIGHT_PER_MS[0] == pytest.approx(0.93, abs=0.06)
        webcam.is_attached = False
        wait_until(lambda: capture.state is CaptureState.RECONNECTING)
        webcam.is_attached = True
        wait_until(lambda: capture.state is CaptureState.STREAMING)


def test_recording_says_that_frames_are_not_raw(webcam, tmp_path):
    arguments = "--source", "webcam:1", "--out", tmp_path / "out", "--frames", 3, "--bracket", "5,20"
    result = run_flatview("record", *arguments)
    assert result.exit_code == 0, result.stderr
    assert "not raw" in result.stderr
    with Recording(tmp_path / "out") as recording:
        assert "not raw" in recording.header.camera.notes[0]
        assert [frame.raw[0, 0, 0] / FULL_SCALE for frame in recording] == pytest.approx(
            [0.2, 0.8, 0.2], 0.01
        )


def test_resolution_follows_the_registered_calibration(webcam, small_calibration_file):
    register_calibration("Webcam 1", small_calibration_file)
    with closing(create_camera("webcam:1")) as camera:
        assert camera.open().shape == (256, 320)
    webcam.properties |= {cv2.CAP_PROP_FRAME_HEIGHT: 48, cv2.CAP_PROP_FRAME_WIDTH: 64}


def test_missing_webcam_and_invalid_index(webcam):
    with pytest.raises(CameraError, match="webcam 0 is not attached"):
        create_camera("webcam").open()
    with pytest.raises(ParameterError, match="webcam index is '-1'"):
        create_camera("webcam:-1")
