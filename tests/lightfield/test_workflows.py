import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from flatview.cli.lightfield import _DEFAULT_NOISE
from flatview.io.images import write_image
from flatview.lightfield.aperture import COMET_CODE, DEFAULT_NOISE, encode_views
from flatview.lightfield.formats import read_views, write_mosaic
from flatview.lightfield.workflows import load_light_field
from support.commands import run_flatview
from support.light_fields import create_planar_views, load_bundled_model


@pytest.fixture
def mosaic_path(tmp_path):
    write_mosaic(path := tmp_path / "scène 1.png", create_planar_views(-0.8, 90, 100))
    return path


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_command_default_noise_equals_library_default():
    assert _DEFAULT_NOISE == DEFAULT_NOISE


def test_encode_reconstruct_and_animate(mosaic_path, tmp_path):
    coded_path, directory = tmp_path / "coded.png", tmp_path / "out"
    assert run_flatview("lightfield", "encode", mosaic_path, "--out", coded_path).stdout == f"{coded_path}\n"
    reconstruct = "lightfield", "reconstruct", coded_path, "--out", directory, "--device", "cpu"
    assert run_flatview(*reconstruct).exit_code == 0
    expected = read_views(mosaic_path).astype(float)
    baseline_error = (expected.mean((0, 1)) - expected).std()
    assert (read_views(directory / "views.png") - expected).std() < 0.7 * baseline_error
    assert np.median(np.load(directory / "disparity.npy")) < -0.5
    result = run_flatview("lightfield", "animate", directory / "views.png", "--out", directory / "a.gif")
    assert result.exit_code == 0
    result = run_flatview(*reconstruct)
    assert (result.exit_code, "already exists" in result.stderr) == (1, True)
    assert run_flatview(*reconstruct, "--overwrite").exit_code == 0


def test_bit_depth_rescales_coded_image(tmp_path):
    write_image(tmp_path / "c.png", np.full((16, 16, 3), 2048, np.uint16))
    reconstruct = "lightfield", "reconstruct", tmp_path / "c.png", "--out", tmp_path / "out", "--overwrite"
    assert "bit depth" in run_flatview(*reconstruct).stderr
    assert "does not fit a bit depth of 10" in run_flatview(*reconstruct, "--bit-depth", 10).stderr
    assert run_flatview(*reconstruct, "--bit-depth", 12).exit_code == 0
    assert read_views(tmp_path / "out" / "views.png").mean() == pytest.approx(128, abs=3)


def test_evaluate_reports_baseline_and_disparity_error(mosaic_path, tmp_path):
    np.save(tmp_path / "scène 1_disparity.npy", np.full((90, 100), -0.8))
    row = json.loads(run_flatview("lightfield", "evaluate", tmp_path, "--json").stdout)
    views = read_views(mosaic_path) / 255
    baseline_psnr = -10 * np.log10(((views - views.mean((0, 1))) ** 2).mean((2, 3, 4))).mean()
    assert row["baseline_psnr"] == pytest.approx(baseline_psnr, abs=0.01)
    assert row["psnr"] > baseline_psnr + 3
    assert (row["disparity_against"], row["disparity_mae"] < 0.3) == ("truth", True)


def test_coded_image_and_mosaic_both_load_as_light_fields(tmp_path):
    views = create_planar_views(1, 98, 98)
    write_image(tmp_path / "coded.png", encode_views(views, COMET_CODE))
    write_mosaic(tmp_path / "mosaic.png", views)
    for name in ("coded.png", "mosaic.png"):
        light_field = load_light_field(load_bundled_model(), tmp_path / name)
        assert light_field.views.shape == views.shape
        assert np.median(light_field.disparity) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("encode odd.png --out c.png", "odd.png: 100×70 pixels do not divide into 7×7 views"),
        ("encode absent.png --out c.png", "absent.png: No such file"),
        ("encode even.png --out c.png --noise nan", "from 0 to 1"),
        ("reconstruct odd.png --out o --model odd.png", "not an ONNX model"),
        ("reconstruct odd.png --out even.png", "expected a directory"),
        ("animate even.png --out a.avi", "must be one of .gif"),
        ("animate even.png --out a.gif --aperture 9", "radius must be from 0"),
        ("mask --out m.svg --aperture-mm -1", "between 0 and 1000 mm"),
        ("view", "either a file or --source"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_image(tmp_path / "odd.png", np.zeros((70, 100, 3)))
    write_image(tmp_path / "even.png", np.zeros((70, 70, 3)))
    result = run_flatview("lightfield", *arguments.split())
    assert (result.exit_code, result.stdout, len(list(tmp_path.iterdir()))) == (1, "", 2)
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "arguments",
    [
        "encode views.png --out views.png",
        "encode views.png --out new/../views.png",
        "encode scene --out scene/24.png",
        "encode views.png --model model.png --out model.png",
        "reconstruct views.png --out .",
        "animate views.png --out views.png",
        "animate scene --out scene/0.png",
        "mask --aperture-mm 14 --model model.png --out model.png",
        "view views.png --seconds 0 --screenshot views.png",
        "view scene --seconds 0 --screenshot scene/3.png",
        "view --source frames --seconds 0 --screenshot frames/a.png",
    ],
)
def test_overwrite_never_replaces_an_input(qapp, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    views = create_planar_views(1, 16, 16)
    write_mosaic(tmp_path / "views.png", views)
    write_image(tmp_path / "frames" / "a.png", views[3, 3, ..., 1])
    for index, view in enumerate(views.reshape(49, 16, 16, 3) if "scene" in arguments else ()):
        write_image(tmp_path / "scene" / f"{index}.png", view)
    shutil.copy(Path(__file__).parents[1] / "release/data/lightfield/format2.onnx", "model.png")
    contents = read_tree(tmp_path)
    result = run_flatview("lightfield", *arguments.split(), "--overwrite")
    assert (result.exit_code, "is one of the inputs" in result.stderr) == (1, True)
    assert read_tree(tmp_path) == contents
