import json
import os
import shutil
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

from flatview.inference.models import load_model
from flatview.io.calibration_file import load_calibration, save_calibration
from flatview.io.recording.reader import Recording
from flatview.io.recording.verify import verify_recording
from support.cameras import create_small_calibration
from support.commands import run_flatview
from support.devices import wait_until
from support.recordings import create_pixels, write_recording


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "prise é"


@pytest.fixture
def run_record(small_calibration_file, directory):
    def run_record(*options, source="sim:still", calibration=small_calibration_file):
        return run_flatview(
            "record", "--source", source, "--out", directory, "--calibration", calibration, *options
        )

    return run_record


def assert_fails(result, message):
    assert result.exit_code != 0
    assert message in result.stderr.splitlines()[-1]


def call_before_frame(monkeypatch, device, frame_id, callback):
    expose_frame = device.expose_frame

    def call_and_expose():
        if device.next_id == frame_id:
            callback()
        return expose_frame()

    monkeypatch.setattr(device, "expose_frame", call_and_expose)


def test_recording_stores_its_metadata(run_record, directory):
    assert run_record("--frames", 6, "--exposure", 10, "--notes", "first\x1b[2J").exit_code == 0
    info = json.loads(run_flatview("info", directory, "--json").stdout)
    assert (info["frames"], info["missing"], info["simulated"], info["shape"]) == (6, 0, True, "256×320")
    assert info["model_sha256"] == load_model(device="cpu").sha256
    assert {frame.settings.exposure_ms for frame in Recording(directory)} == {10}
    assert np.array_equal(
        load_calibration(directory / "calibration.mat").left, create_small_calibration().left
    )
    assert "first [2J" in run_flatview("info", directory).stdout
    assert "6 frames, all intact" in run_flatview("verify", directory).stdout


def test_recording_stores_the_loaded_calibration_if_its_file_changes(
    run_record, directory, tmp_path, monkeypatch
):
    def replace_file(pipeline, uses_model):
        assert pipeline.base_calibration is not None
        save_calibration(create_small_calibration(1), path, overwrite=True)

    save_calibration(create_small_calibration(), path := tmp_path / "calibration.mat")
    monkeypatch.setattr("flatview.cli.record.announce_pipeline", replace_file)
    assert run_record("--frames", 1, calibration=path).exit_code == 0
    assert np.array_equal(load_calibration(path).left, create_small_calibration(1).left)
    assert np.array_equal(
        load_calibration(directory / "calibration.mat").left, create_small_calibration().left
    )


@pytest.mark.parametrize(("shift", "options"), [(0, []), (6, ["--bit-depth", 12])])
def test_replay_is_recorded_from_its_first_frame_at_its_bit_depth(
    run_record, directory, tmp_path, shift, options
):
    (tmp_path / "captures").mkdir()
    captures = [create_pixels(index) >> shift for index in range(3)]
    for index, capture in enumerate(captures):
        cv2.imwrite(str(tmp_path / "captures" / f"{index}.png"), capture)
    result = run_record("--frames", 4, "--exposure", 3, *options, source=tmp_path / "captures")
    expected = np.array([*captures, captures[0]]) << (4 if options else 0)
    assert np.array_equal([frame.raw for frame in Recording(directory)], expected)
    assert "exposure_ms is fixed" in result.stderr


def test_camera_is_configured_before_its_first_frame(fake_sdk, run_record, directory):
    result = run_record("--frames", 2, "--exposure", 3, "--gain", 2, "--focus", 90, source="spinnaker")
    assert result.exit_code == 0
    recording = Recording(directory)
    assert (recording[0].id, recording[0].settings) == (0, recording.header.settings)
    assert (recording.header.settings.exposure_ms, recording.focus_mm, recording.simulated) == (3, 90, False)
    assert "pgrDefectPixelCorrectionEnable=False" in recording.header.camera.notes[0]


def test_time_lapse_spans_its_intervals(run_record, directory):
    assert run_record("--interval", 0.1, "--frames", 3).exit_code == 0
    assert Recording(directory).duration_s >= 0.2


def test_invalid_requests_create_no_directory(fake_sdk, run_record, directory):
    assert_fails(run_flatview("record", "--out", directory), "--source")
    assert_fails(run_record(source="spinnaker:5"), "camera 5 is not attached")
    assert_fails(run_record("--seconds", 1e8), "will not fit")
    assert_fails(run_record("--interval", 0.001), "two frames or more")
    assert_fails(run_record("--gain", "nan"), "--gain")
    for seconds in ("0", "-1", "nan", "inf"):
        assert_fails(run_record("--seconds", seconds), "--seconds")
    assert not directory.exists()


def test_existing_recording_is_not_overwritten(run_record, directory):
    write_recording(directory)
    assert_fails(run_record("--frames", 1), "never overwritten")
    assert len(Recording(directory)) == 5


def test_full_disk_fails_with_intact_frames(run_record, directory, monkeypatch):
    def get_free_bytes(directory):
        return 10**6 - sum(path.stat().st_size for path in directory.glob("*.tif"))

    monkeypatch.setattr("flatview.io.recording.writer.get_free_bytes", get_free_bytes)
    result = run_record("--seconds", 1e8, "--fill-disk")
    assert_fails(result, "the disk is full")
    assert "Recorded 6 frames" in result.stdout
    assert run_flatview("verify", directory).exit_code == 0


@pytest.mark.skipif(os.name == "nt", reason="Windows does not delete open files")
def test_deleted_directory_fails_without_a_summary(flea3, run_record, directory, monkeypatch):
    def delete_directory():
        wait_until((directory / "frames_0000.tif").exists)
        shutil.rmtree(directory)

    call_before_frame(monkeypatch, flea3, 4, delete_directory)
    result = run_record(source="spinnaker")
    assert_fails(result, "deleted")
    assert ("intact" in result.stderr, result.stdout) == (False, "")


def test_timed_recording_ends_if_the_camera_never_reconnects(flea3, run_record, directory, monkeypatch):
    call_before_frame(monkeypatch, flea3, 4, flea3.unplug)
    result = run_record("--seconds", 1, source="spinnaker")
    assert "waiting for it to reconnect" in result.stderr
    assert_fails(result, "camera")
    assert (len(Recording(directory)), verify_recording(directory).errors) == (5, [])


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_closes_the_recording(small_calibration_file, tmp_path, signal_number):
    command = [sys.executable, "-m", "flatview", "record", "--source", "sim:still", "--out", tmp_path]
    with subprocess.Popen(
        [*command, "--calibration", small_calibration_file],
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    ) as process:
        wait_until((tmp_path / "frames_0000.tif").exists)
        process.send_signal(signal_number)
    report = verify_recording(tmp_path)
    assert (process.returncode, report.end_reason, report.errors) == (0, "interrupted", [])
