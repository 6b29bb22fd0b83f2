import csv
import json

import cv2
import numpy as np
import pytest

from flatview.simulation.scenes import Led
from support.bright_sources import get_simulator
from support.cameras import create_small_calibration, load_scene
from support.commands import run_flatview


def capture_raw(leds=(), level=0.4):
    calibration = create_small_calibration()
    return get_simulator(calibration).capture(load_scene(calibration), leds, level)


def write_png(path, raw):
    path.write_bytes(cv2.imencode(".png", raw)[1].tobytes())
    return path


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def captures(tmp_path):
    directory = tmp_path / "prises de vue é"
    directory.mkdir()
    write_png(directory / "=led.png", capture_raw([Led(20, 40, 0.4)]))
    write_png(directory / "plain.png", capture_raw())
    return directory


@pytest.fixture
def run_diagnose(small_calibration_file):
    return lambda *arguments: run_flatview("diagnose", *arguments, "--calibration", small_calibration_file)


def test_json_has_one_line_per_frame_with_the_documented_keys(run_diagnose, captures):
    result = run_diagnose(captures, "--json")
    led, plain = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, led["file"], plain["sources"], plain["clipped"]) == (0, "=led.png", [], 0)
    (source,) = led["sources"]
    assert (source["row"], source["column"]) == pytest.approx((20, 40), abs=0.5)
    assert source["share"] == pytest.approx(0.4, abs=0.03)
    assert plain["residual"] == pytest.approx(1, abs=0.25)
    assert set(source) == {"id", "row", "column", "share", "size", "colour", "rgb", "stops", "outside"}
    assert set(led) == {
        *("file", "frame", "camera_time", "exposure_ms", "gain_db", "sources", "clipped", "clipped_by_plane"),
        *("level_by_plane", "noise", "residual", "snr_db", "status", "advice"),
    }


def test_text_output_contains_the_recommendation(run_diagnose, captures):
    assert run_diagnose(captures / "=led.png").stdout.startswith("=led.png: An LED at (40, 20) takes ")


def test_csv_escapes_formulas_and_keeps_an_existing_file(run_diagnose, captures, tmp_path):
    csv_path = tmp_path / "out.csv"
    assert run_diagnose(captures, "--csv", csv_path).exit_code == 0
    led, plain = read_rows(csv_path)
    assert (led["file"], led["sources"], plain["source1_share"]) == ("'=led.png", "1", "")
    assert float(led["source1_column"]) == pytest.approx(40, abs=0.5)
    result = run_diagnose(captures / "plain.png", "--csv", csv_path)
    assert (result.exit_code, "already exists" in result.stderr, len(read_rows(csv_path))) == (1, True, 2)
    assert run_diagnose(captures / "plain.png", "--csv", csv_path, "--overwrite").exit_code == 0
    assert len(read_rows(csv_path)) == 1


def test_csv_never_replaces_an_input(run_diagnose, captures, small_calibration_file):
    for path in (captures / "plain.png", small_calibration_file):
        content = path.read_bytes()
        result = run_diagnose(captures, "--csv", path, "--overwrite")
        assert (result.exit_code, "one of the inputs" in result.stderr) == (1, True)
        assert path.read_bytes() == content


@pytest.mark.parametrize("bit_depth", [10, 12, 14])
def test_clipping_is_found_at_the_inferred_bit_depth(run_diagnose, tmp_path, bit_depth):
    raw = capture_raw(level=0.97)
    path = write_png(tmp_path / "clipped.png", np.where(raw >= 65472, 65535, raw) >> (16 - bit_depth))
    record = json.loads(run_diagnose(path, "--json").stdout)
    assert (record["status"], record["clipped"]) == ("clipped", pytest.approx(np.mean(raw > 65207), rel=0.1))


def test_bit_depth_option_sets_the_pixel_scale(run_diagnose, tmp_path):
    path = write_png(tmp_path / "dim.png", capture_raw() >> 6)
    record = json.loads(run_diagnose(path, "--json", "--bit-depth", 12).stdout)
    assert (record["status"], record["level_by_plane"]["r"]) == ("dim", pytest.approx(0.1, abs=0.01))


def test_unreadable_files_are_named_and_the_rest_are_diagnosed(run_diagnose, captures):
    (captures / "broken.png").write_bytes(b"not an image")
    result = run_diagnose(captures / "missing.png", captures, "--json")
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 2)
    assert "broken.png" in result.stderr
    assert "missing.png" in result.stderr


def test_frames_of_another_shape_leave_no_csv_file(captures, tmp_path):
    result = run_flatview("diagnose", captures, "--csv", tmp_path / "out.csv")
    assert (result.exit_code, result.stdout, list(tmp_path.glob("*.csv"))) == (1, "", [])
    assert "bundled calibration" in result.stderr
    assert any("plain.png" in line and "256×320" in line for line in result.stderr.splitlines())


def test_recording_supplies_its_own_calibration(tmp_path, small_calibration_file):
    recording, csv_path = tmp_path / "recording", tmp_path / "recording.csv"
    options = "--out", recording, "--frames", 3, "--calibration", small_calibration_file
    run_flatview("record", "--source", "sim:still", *options)
    assert run_flatview("diagnose", recording, "--csv", csv_path).exit_code == 0
    assert [(row["status"], row["exposure_ms"]) for row in read_rows(csv_path)] == [("ok", "8.0")] * 3
