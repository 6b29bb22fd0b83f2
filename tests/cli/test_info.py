import json

import numpy as np
import scipy.io

from flatview.inference.models import DEFAULT_MODEL
from flatview.inference.session import get_bundled_model_path
from flatview.io.images import decode_image, write_image
from flatview.io.recording.reader import Recording
from support.commands import run_flatview
from support.recordings import create_pixels, write_recording


def read_info(*arguments):
    return json.loads(run_flatview("info", *arguments, "--json").stdout)


def assert_refused(result, cause):
    assert result.exit_code != 0
    assert cause in result.stderr.splitlines()[-1]


def test_info_describes_how_a_recording_was_made(tmp_path, small_calibration_file):
    options = (
        "--frames",
        6,
        "--exposure",
        10,
        "--notes",
        "first\x1b[2J",
        "--calibration",
        small_calibration_file,
    )
    assert run_flatview("record", "--source", "sim:still", "--out", tmp_path, *options).exit_code == 0
    info = read_info(tmp_path)
    assert (info["frames"], info["missing"], info["simulated"], info["shape"]) == (6, 0, True, "256×320")
    assert info["model_sha256"] == read_info(get_bundled_model_path(DEFAULT_MODEL))["sha256"]
    assert {frame.settings.exposure_ms for frame in Recording(tmp_path)} == {10}
    assert read_info(tmp_path / "calibration.mat") == read_info(small_calibration_file)
    assert "first [2J" in run_flatview("info", tmp_path).stdout
    assert "6 frames, all intact" in run_flatview("verify", tmp_path).stdout


def test_verify_fails_on_a_flipped_bit_and_export_skips_that_frame(tmp_path):
    directory = write_recording(tmp_path / "take")
    content = bytearray((directory / "frames_0000.tif").read_bytes())
    content[Recording(directory).get_entry(2).offset] ^= 0x80
    (directory / "frames_0000.tif").write_bytes(content)
    result = run_flatview("verify", directory)
    assert_refused(result, "1 problem")
    assert "frame 2 (page 2)" in result.stdout
    assert_refused(run_flatview("export", directory, "--raw", "--out", tmp_path / "raw"), "1 frame left out")
    stills = [decode_image(path) for path in sorted((tmp_path / "raw").iterdir())]
    assert np.array_equal(stills, [*map(create_pixels, (0, 1, 3, 4))])


def test_info_describes_captures_and_calibrations(small_calibration_file, tmp_path):
    write_image(tmp_path / "b.png", create_pixels(0))
    scipy.io.savemat(tmp_path / "c.mat", {"capture": create_pixels(0)})
    (tmp_path / "a.png").write_bytes(b"")
    assert "4×122×152" in run_flatview("info", small_calibration_file).stdout
    assert (
        read_info(tmp_path / "b.png")["shape"] == read_info(tmp_path / "c.mat")["shape"] == "12×16 raw mosaic"
    )
    assert "a.png" in read_info(tmp_path)["unreadable"]
    for name in ("a.png", "absent.mat", "absent.onnx", "absent"):
        assert_refused(run_flatview("info", tmp_path / name), name)
    assert_refused(run_flatview("verify", tmp_path), "not a recording")


def test_info_applies_the_bit_depth(tmp_path):
    write_image(tmp_path / "a.png", np.full((8, 8), 1023, np.uint16))
    assert read_info(tmp_path / "a.png")["at_full_scale"] == "100.000%"
    assert read_info(tmp_path / "a.png", "--bit-depth", 12)["mean"] == 0.2498


def test_info_summarises_a_model():
    path = get_bundled_model_path(DEFAULT_MODEL)
    text = run_flatview("info", path).stdout
    assert "any calibration" in text
    assert len(text.splitlines()) < 12
    assert read_info(path)["metadata"]["input"] == "spectrum"
