"""`open_camera` on the simulator, the fake Spinnaker SDK and files."""

import time

import numpy as np
import pytest

import flatview
from support.cameras import create_small_calibration

CALIBRATION = create_small_calibration()


@pytest.fixture(params=["sim:still", "spinnaker"])
def camera(request, fake_sdk):
    with flatview.open_camera(request.param, calibration=CALIBRATION) as camera:
        yield camera


def get_exposures(frames):
    return pytest.approx([frame.settings.exposure_ms for frame in frames], rel=0.01)


def test_frame_is_new_and_has_the_configured_settings(camera):
    for exposure_ms, gain_db in ((4, 0), (1, 6), (1.005, 6)):
        applied = camera.configure(exposure_ms=exposure_ms, gain_db=gain_db)
        frame = camera.read_frame()
        assert (applied.exposure_ms, applied.gain_db) == pytest.approx((exposure_ms, gain_db), abs=0.02)
        assert (frame.settings.exposure_ms, frame.settings.gain_db) == pytest.approx(
            (applied.exposure_ms, applied.gain_db)
        )
    time.sleep(0.1)
    call_time = time.perf_counter()
    assert camera.read_frame().received_time > call_time


def test_stream_is_consecutive_and_follows_a_change_of_settings(camera):
    identifiers = [frame.id for frame in camera.stream_frames(5)]
    assert list(np.diff(identifiers)) == [1] * 4
    stream = camera.stream_frames()
    next(stream)
    time.sleep(0.05)
    camera.configure(exposure_ms=2)
    assert get_exposures([next(stream)]) == [2]
    times = [frame.received_time for frame in camera.stream_frames(seconds=0.1)]
    assert 0 <= times[-1] - times[0] < 0.1


def test_software_trigger_and_bracket(camera, tmp_path):
    assert get_exposures(camera.read_bracket([1, 4, 2])) == [1, 4, 2]
    assert get_exposures([camera.read_frame()]) == [8]
    camera.set_trigger("software")
    first = camera.read_frame()
    time.sleep(0.1)
    camera.configure(exposure_ms=3)
    second = camera.read_frame()
    assert second.id == first.id + 1
    assert get_exposures([second, *camera.record(tmp_path / "take", 2)]) == [3] * 3


def test_hardware_trigger_keeps_frames_between_reads(flea3):
    with flatview.open_camera("spinnaker", CALIBRATION) as camera:
        camera.set_trigger("line0", strobe="line1")
        with pytest.raises(flatview.CameraError, match="timeout"):
            camera.read_frame(timeout=0.1)
        flea3.apply_edge("Line0")
        time.sleep(0.1)
        assert camera.read_frame().raw.shape == flea3.shape


def test_nodes_are_read_and_written(flea3, fake_sdk):
    with flatview.open_camera("spinnaker", CALIBRATION) as camera:
        assert camera.read_nodes()["ExposureTime"].value == pytest.approx(8000, rel=0.01)
        assert camera.write_node("BlackLevel", 2).value == flea3["BlackLevel"] == 2
    assert fake_sdk.is_released


def test_recorded_sweep_replays_by_its_settings(tmp_path):
    with flatview.open_camera("sim:still", CALIBRATION) as camera:
        camera.start_recording(tmp_path / "sweep", notes="three exposures")
        for exposure_ms in (1, 2, 4):
            camera.configure(exposure_ms=exposure_ms)
            camera.add_note(f"{camera.read_frame().settings.exposure_ms:g} ms")
    recording = flatview.open_frames(tmp_path / "sweep")
    assert [event.text for event in recording.events if event.event == "note"] == ["1 ms", "2 ms", "4 ms"]
    with flatview.open_camera(tmp_path / "sweep") as camera:
        assert camera.calibration.scene_shape == CALIBRATION.scene_shape
        assert [frame.name for frame in camera.stream_frames()] == [frame.name for frame in recording]
        copy = camera.record(tmp_path / "copy", 2)
        np.testing.assert_array_equal([frame.raw for frame in copy], [frame.raw for frame in recording[:2]])
        for exposure_ms in (4, 1):
            camera.configure(exposure_ms=exposure_ms, gain_db=0)
            assert get_exposures([camera.read_frame()]) == [exposure_ms]


def test_capture_without_settings_is_read_with_a_warning(tmp_path, caplog):
    np.save(tmp_path / "a.npy", np.full((256, 320), 30_000, np.uint16))
    with flatview.open_camera(tmp_path / "a.npy", CALIBRATION) as camera:
        camera.configure(exposure_ms=4.0, gain_db=0.0)
        assert [camera.read_frame().settings.exposure_ms for _ in range(2)] == [None, None]
    assert "holds no frame with" in caplog.text
