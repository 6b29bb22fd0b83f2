"""Calibration runs, collected pairs and registry entries written by release 0.4.0, and its options."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer

from flatview import load_calibration
from flatview.calibrate.config import CalibrationConfig, DisplayRegion
from flatview.calibrate.run_directory import CalibrationRun
from flatview.camera.factory import create_camera
from flatview.cli.calibrate import app
from flatview.io.calibration_registry import SIMULATOR_IDENTITY, find_calibration, find_calibration_for_pairs
from flatview.io.datasets import list_pairs
from flatview.utils.directories import get_config_directory
from flatview.utils.errors import CalibrationError
from support.commands import run_flatview
from support.rigs import compute_model_error
from support.tolerances import select_tolerance

DATA = Path(__file__).parent / "data"
MASK_PATH = DATA / "calibration_run" / "mask.mat"
SIMULATOR_OPTIONS = "--source", "sim", "--calibration", MASK_PATH, "--virtual-clock"
RIG_OPTIONS = (
    "--source --out --scene-size --monitor --side --corner --align-seconds --calibration --virtual-clock"
)


def list_keys(value):
    return {key: list_keys(item) for key, item in value.items()} if isinstance(value, dict) else None


def test_finished_run_solves_to_the_calibration_of_the_release(tmp_path):
    directory = shutil.copytree(DATA / "calibration_run" / "finished", tmp_path / "run")
    region = DisplayRegion(monitor="HDMI-1", left=448, top=28, size=1024)
    assert CalibrationRun(directory).config == CalibrationConfig(
        scene_size=32, distance_mm=300, gap_mm=1.5, region=region
    )
    assert run_flatview("calibrate", "solve", directory, "--calibration", MASK_PATH).exit_code == 0
    expected, actual = (
        load_calibration(directory / name) for name in ("calibration.mat", "calibration-2.mat")
    )
    for name in ("left", "right", "angle", "dark", "gain", "distance_mm", "gap_mm"):
        tolerance = select_tolerance(1e-4, 1e-2 if name in ("angle", "gain") else 2e-4)
        np.testing.assert_allclose(
            getattr(actual, name), getattr(expected, name), atol=tolerance, err_msg=name
        )
    assert (actual.bayer, actual.camera, actual.provenance) == ("GRBG", expected.camera, expected.provenance)
    expected, actual = (
        json.loads((directory / f"{stem}_report.json").read_text())
        for stem in ("calibration", "calibration-2")
    )
    assert actual.keys() == expected.keys()
    assert actual["score"] == pytest.approx(expected["score"], abs=1e-3)


def test_interrupted_run_resumes(tmp_path):
    directory = shutil.copytree(DATA / "calibration_run" / "interrupted", tmp_path / "run")
    contents = {path: path.read_bytes() for path in directory.rglob("*.*")}
    result = run_flatview("calibrate", "run", *SIMULATOR_OPTIONS, "--out", directory)
    assert "Verdict: Excellent" in result.stdout
    assert {path: path.read_bytes() for path in contents} == contents
    assert (
        compute_model_error(load_calibration(directory / "calibration.mat"), load_calibration(MASK_PATH))
        < 0.1
    )


def test_new_run_has_the_file_names_and_keys_of_the_release(tmp_path):
    options = "--quick", "--scene-size", 32, "--align-seconds", 0, "--no-use", "--out", tmp_path
    assert run_flatview("calibrate", "run", *SIMULATOR_OPTIONS, *options).exit_code == 0
    release = DATA / "calibration_run" / "finished"
    assert all((tmp_path / path.relative_to(release)).exists() for path in release.rglob("*"))
    actual, expected = (json.loads((path / "run.json").read_text()) for path in (tmp_path, release))
    actual["plan"]["square"] = CalibrationRun(release).config.region.model_dump(by_alias=True)
    assert list_keys(actual) == list_keys(expected)


def test_collection_resumes(tmp_path):
    directory = shutil.copytree(DATA / "collected_pairs" / "pairs", tmp_path / "pairs")
    (directory / "captures" / "image_2.png").unlink()
    result = run_flatview(
        "collect", DATA / "collected_pairs" / "sources", *SIMULATOR_OPTIONS, "--out", directory
    )
    assert "Pairs: 4" in result.stdout
    pairs = list_pairs(directory)
    assert [pair.name for pair in pairs] == [f"image_{index}" for index in range(4)]
    actual, expected = (
        list_pairs(path)[2].read_frame().raw for path in (directory, DATA / "collected_pairs" / "pairs")
    )
    # The release's simulator had no stray light, so its captures differ slightly in level.
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.06)


def test_collected_pairs_fit_to_the_calibration_of_the_release(tmp_path):
    directory, path = DATA / "collected_pairs", tmp_path / "fit.mat"
    assert run_flatview("calibrate", "fit", directory / "pairs", "--gamma", 2.3, "--out", path).exit_code == 0
    actual, expected = load_calibration(path), load_calibration(directory / "fit.mat")
    assert (actual.bayer, actual.provenance) == (expected.bayer, expected.provenance)
    assert compute_model_error(actual, expected) < 0.01


def test_registry_entries_are_found_and_the_simulator_matches_its_entry():
    directory = shutil.copytree(DATA / "calibration_registry" / "cameras", get_config_directory() / "cameras")
    with pytest.raises(CalibrationError, match=r"calibrations.calibration\.mat"):
        find_calibration("Flea3 é 123")
    path = DATA / "calibration_run" / "finished" / "calibration.mat"
    for entry_path in directory.iterdir():
        entry_path.write_text(json.dumps(json.loads(entry_path.read_text()) | {"calibration": str(path)}))
    assert find_calibration("Flea3 é 123") == find_calibration(SIMULATOR_IDENTITY) == path
    assert find_calibration_for_pairs(DATA / "collected_pairs" / "pairs") == path
    np.testing.assert_array_equal(create_camera("sim").calibration.left, load_calibration(path).left)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("calibrate run", f"{RIG_OPTIONS} --quick --distance --gap --use --no-use"),
        ("calibrate solve", "--out --calibration --use --no-use --overwrite"),
        (
            "calibrate fit",
            "--out --gamma --scene-size --max-pairs --bayer --distance --gap --camera --overwrite",
        ),
        ("calibrate fit", "--falloff --mask-blur --scene-blur --white-balance --saturation --tone"),
        ("collect", f"{RIG_OPTIONS} --frames"),
    ],
)
def test_options_of_the_release_exist(command, options):
    node = typer.main.get_command(app)
    for name in command.split():
        node = node.commands[name]
    assert set(options.split()) <= {
        name for option in node.params for name in option.opts + option.secondary_opts
    }
