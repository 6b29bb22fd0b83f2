import cv2
import numpy as np
import pytest

from flatview.acquisition.capture import CaptureThread, start_capture
from flatview.camera import replay
from flatview.camera.factory import create_camera
from flatview.optics.frame import CameraSettings
from flatview.utils.errors import FileFormatError
from support.cameras import create_small_calibration
from support.devices import wait_until
from support.recordings import create_pixels, write_recording


@pytest.fixture
def directory(tmp_path):
    for number in (1, 2, 10):
        cv2.imwrite(str(tmp_path / f"{number}.png"), create_pixels(number))
    return tmp_path


@pytest.fixture
def open_replay(request):
    def open_replay(path, fps=1000):
        camera = create_camera(str(path), create_small_calibration(), fps)
        request.addfinalizer(camera.close)
        camera.open()
        return camera

    return open_replay


def read_names(camera, count):
    return [camera.read_frame(30).name.removesuffix(".png") for _ in range(count)]


def test_directory_loops_in_natural_order_with_increasing_ids_and_times(open_replay, directory):
    camera = open_replay(directory)
    frames = [camera.read_frame(30) for _ in range(5)]
    assert [frame.name for frame in frames] == ["1.png", "2.png", "10.png", "1.png", "2.png"]
    assert [frame.id for frame in frames] == [0, 1, 2, 3, 4]
    assert frames[3].received_time > frames[2].received_time
    assert np.array_equal(frames[2].raw, create_pixels(10))


def test_default_rate_is_60_fps_or_the_recorded_rate(open_replay, directory, tmp_path_factory):
    recording = write_recording(tmp_path_factory.mktemp("recording"), simulated=True)
    assert open_replay(directory, None).configure(CameraSettings()).fps == 60
    assert open_replay(recording, None).configure(CameraSettings()).fps == pytest.approx(50)
    info = open_replay(recording).open()
    assert (info.kind, info.identity, info.simulated) == ("replay", "Test 7", True)


def test_cache_is_used_and_bounded(open_replay, directory, monkeypatch):
    monkeypatch.setattr(replay, "CACHE_BYTES", 2 * create_pixels(0).nbytes)
    camera = open_replay(directory)
    frames = [camera.read_frame(30) for _ in range(6)]
    assert [frames[index].raw is frames[index + 3].raw for index in range(3)] == [True, True, False]


def test_pause_seek_and_step(open_replay, directory):
    camera = open_replay(directory)
    camera.step_frames(-1)
    assert read_names(camera, 2) == ["10", "10"]
    camera.step_frames()
    assert read_names(camera, 1) == ["1"]
    camera.seek_frame(1)
    camera.is_playing = True
    assert read_names(camera, 2) == ["2", "10"]
    camera.seek_frame(99)
    assert read_names(camera, 1) == ["10"]


def test_unreadable_files_are_skipped_and_counted_once(directory):
    for name in ("0.png", "3.tif", "4.npy"):
        (directory / name).write_bytes(b"\x89PNG")
    capture, frames = CaptureThread(create_camera(str(directory), fps=1000)), []
    capture.add_sink(frames.append)
    capture.start()
    wait_until(lambda: len(frames) >= 6)
    capture.stop()
    assert [frame.name for frame in frames[:6]] == ["1.png", "2.png", "10.png"] * 2
    assert (capture.lost_count, capture.incomplete_count, len(capture.camera.skipped_frames)) == (0, 2, 3)


def test_directory_without_readable_files_raises_with_a_file_name(tmp_path):
    (tmp_path / "a.png").write_bytes(b"")
    with pytest.raises(FileFormatError, match=r"a\.png"):
        start_capture(create_camera(str(tmp_path)))
