"""`flatview resolution`."""

import csv
import json

import cv2
import numpy as np
import pytest
import tifffile

import flatview
from flatview.simulation.charts import create_edge_chart
from flatview.simulation.sensor import simulate_capture
from support.commands import run_flatview
from support.edges import compute_gaussian_mtf50, create_edge


@pytest.fixture
def run_resolution(small_calibration_file):
    return lambda *arguments: run_flatview("resolution", "--calibration", small_calibration_file, *arguments)


@pytest.fixture
def capture_path(tmp_path, small_calibration_file):
    calibration, path = flatview.load_calibration(small_calibration_file), tmp_path / "capture.png"
    cv2.imwrite(str(path), simulate_capture(create_edge_chart(calibration.scene_shape), calibration))
    return path


def parse_records(result):
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_finished_images_of_every_type_give_the_analytic_mtf50(tmp_path, run_resolution):
    light = create_edge(2, levels=(0.03, 0.8), noise=0.002)
    np.save(tmp_path / "a.npy", 1000 * light)
    tifffile.imwrite(tmp_path / "b.tiff", np.dstack([light] * 3).astype(np.float32), photometric="rgb")
    cv2.imwrite(str(tmp_path / "c.png"), np.uint16(light * 65535))
    cv2.imwrite(str(tmp_path / "d.png"), np.uint8(light ** (1 / 2.2) * 255 + 0.5))
    paths = sorted(tmp_path.glob("[a-d].*"))
    records = parse_records(run_resolution(*paths, "--json"))
    assert [record["gamma"] for record in records] == [1, 1, 1, 2.2]
    for record in records:
        assert [edge["mtf50"] for edge in record["edges"]] == [
            pytest.approx(compute_gaussian_mtf50(2), rel=0.02)
        ]
    (linear,) = parse_records(run_resolution(paths[3], "--gamma", 1, "--json"))
    assert linear["edges"][0]["step"] == pytest.approx(0.8 ** (1 / 2.2) - 0.03 ** (1 / 2.2), rel=0.02)


def test_capture_and_its_linear_file_give_the_same_edges(
    tmp_path, run_resolution, capture_path, small_calibration_file
):
    options = "--calibration", small_calibration_file, "--method", "tikhonov", "--format", "tiff"
    assert run_flatview("reconstruct", capture_path, "--out", tmp_path / "out", *options).exit_code == 0
    capture, image = parse_records(run_resolution(capture_path, tmp_path / "out/capture.tiff", "--json"))
    assert (capture["method"], image["method"], len(capture["edges"])) == ("tikhonov", None, 4)
    assert capture["edges"] == image["edges"]
    (smooth,) = parse_records(run_resolution(capture_path, "--lambda", 5 * capture["lambda"], "--json"))
    assert max(edge["mtf50"] for edge in smooth["edges"]) < min(edge["mtf50"] for edge in capture["edges"])


def test_roi_selects_the_edge_and_csv_holds_its_curve(tmp_path, run_resolution, capture_path):
    result = run_resolution(capture_path, "--roi", 20, 2, 24, 28, "--csv", tmp_path / "mtf.csv")
    rows = read_rows(tmp_path / "mtf.csv")
    mtf50 = float(rows[0]["mtf50"])
    assert f"horizontal  MTF50 {mtf50:.4f}" in result.stdout
    assert "--roi 20 2 24 28" in result.stdout
    frequencies, mtf = ([float(row[key]) for row in rows] for key in ("frequency", "mtf"))
    assert np.interp([0, mtf50], frequencies, mtf) == pytest.approx([1, 0.5], abs=1e-3)


def test_csv_replaces_neither_an_input_nor_an_existing_file(
    tmp_path, run_resolution, capture_path, small_calibration_file
):
    (existing_path := tmp_path / "mtf.csv").write_text("keep")
    for path, *flags in (
        (capture_path, "--overwrite"),
        (small_calibration_file, "--overwrite"),
        (existing_path,),
    ):
        content = path.read_bytes()
        assert run_resolution(capture_path, "--csv", path, *flags).exit_code == 1
        assert path.read_bytes() == content


def test_each_bad_input_gets_one_line_and_the_others_are_measured(tmp_path, run_resolution, capture_path):
    np.save(tmp_path / "flat.npy", np.ones((50, 60)))
    np.save(tmp_path / "vector.npy", np.ones(50))
    (tmp_path / "damaged.png").write_bytes(b"not an image")
    paths = [tmp_path / name for name in ("flat.npy", "vector.npy", "damaged.png", "missing.tiff")]
    result = run_resolution(*paths, capture_path)
    assert result.exit_code == 1
    assert result.stdout.count("MTF50") == 4
    lines = result.stderr.splitlines()
    assert all(line.startswith(f"error: {path}") for line, path in zip(lines, paths, strict=True))
    assert "finished 50×60 image" in lines[0]
    assert "no straight edge" in lines[0]


def test_clipped_image_gets_a_warning(tmp_path, run_resolution):
    cv2.imwrite(str(tmp_path / "a.png"), np.uint8(np.minimum(create_edge(2, levels=(50, 300)), 255)))
    assert "is clipped" in run_resolution(tmp_path / "a.png").stderr


def test_calibration_alone_gives_a_prediction(tmp_path, run_resolution):
    (record,) = parse_records(run_resolution("--json", "--csv", tmp_path / "field.csv"))
    centre = record["field"][4]
    assert len(record["field"]) == 9
    assert centre["snr"] == pytest.approx(centre["step"] / centre["noise"])
    assert f"{centre['vertical']['mtf50']:.4f}" in run_resolution().stdout.splitlines()[3 + 4]
    assert str(centre["vertical"]["mtf50"]) in {row["mtf50"] for row in read_rows(tmp_path / "field.csv")}


@pytest.mark.parametrize(
    "arguments",
    [
        ("--roi", 0, 0, 20, 20),
        ("a.png", "--grid", 2),
        ("--method", "network", "--lambda", 1),
        ("--model", "quality"),
    ],
)
def test_options_that_would_be_ignored_are_rejected(run_resolution, arguments):
    result = run_resolution(*arguments)
    assert result.exit_code == 1
    assert len(result.stderr.splitlines()) == 1
    assert not result.stdout
