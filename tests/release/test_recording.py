"""A recording written by release 0.4.0, with that release's `info` output and Tikhonov image of it."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

import flatview
from flatview.io.images import decode_image, read_image
from flatview.optics.frame import CameraSettings
from support.commands import run_flatview
from support.tolerances import select_tolerance

DATA = Path(__file__).parent / "data" / "recording"
RECORDING = DATA / "take"


def test_frames_have_their_pixels_and_metadata(caplog):
    frames = flatview.open_frames(RECORDING, once=True)
    pages = [*tifffile.imread(RECORDING / "frames_0000.tif"), tifffile.imread(RECORDING / "frames_0001.tif")]
    assert np.array_equal([frame.raw for frame in frames], pages)
    assert [(frame.id, frame.camera_time) for frame in frames] == [(0, 0), (1, 0.02), (4, 0.08)]
    assert {(frame.settings, frame.bayer) for frame in frames} == {(CameraSettings(8, 1.5, 50), "RGGB")}
    assert (frames.focus_mm, frames.simulated, caplog.messages) == (300, True, [])


def test_info_has_the_same_keys_and_values():
    expected = json.loads((DATA / "info.json").read_text(encoding="utf-8"))
    expected |= {"calibration": str(RECORDING / "calibration.mat"), "fps": 50}  # the gap does not count
    assert json.loads(run_flatview("info", RECORDING, "--json").stdout) == expected


def test_verify_accepts_it():
    result = run_flatview("verify", RECORDING)
    assert result.exit_code == 0
    assert "3 frames, all intact\n2 frames never reached the disk" in result.stdout


def test_reconstruction_is_unchanged(tmp_path):
    result = run_flatview(
        "reconstruct", RECORDING, "--method", "tikhonov", "--lambda", 3e-4, "--out", tmp_path
    )
    assert result.exit_code == 0
    expected = read_image(DATA / "tikhonov_000002.png")
    np.testing.assert_allclose(
        read_image(tmp_path / "take_000002.png"), expected, atol=select_tolerance(1.01, 12) / 255
    )


@pytest.mark.parametrize(
    ("output_name", "options", "file_count"),
    [
        ("take.mp4", ["--frames", 2, "--fps", 5, "--method", "tikhonov", "--lambda", 0.01], 1),
        ("stills", ["--every", 2], 2),
        ("one.png", ["--start", 2, "--calibration", RECORDING / "calibration.mat"], 1),
    ],
)
def test_documented_export_options_work(tmp_path, output_name, options, file_count):
    assert run_flatview("export", RECORDING, "--out", tmp_path / output_name, *options).exit_code == 0
    assert len(list(tmp_path.rglob("*.*"))) == file_count


def test_raw_export_is_lossless(tmp_path):
    assert run_flatview("export", RECORDING, "--out", tmp_path, "--raw").exit_code == 0
    assert np.array_equal(
        decode_image(tmp_path / "take_000002.png"), tifffile.imread(RECORDING / "frames_0001.tif")
    )
