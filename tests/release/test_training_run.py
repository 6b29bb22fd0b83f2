"""Models, training runs and scores that release 0.4.0 wrote for three simulated pairs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import flatview
from flatview.io.datasets import list_pairs
from flatview.training.history import read_history
from support.commands import run_flatview
from support.tolerances import select_tolerance
from support.training import QUICK_OPTIONS

DATA = Path(__file__).parent / "data"
RUNS, MODELS = DATA / "training_run", DATA / "model"
PAIR_OPTIONS = RUNS / "pairs", "--calibration", RUNS / "calibration.mat"
DOCUMENTED_OPTIONS = {
    "train": "out photos file-lists preset calibration fine-tune from-scratch model steps minutes batch "
    "learning-rate perceptual perceptual-crop adversarial width halve-every inversion-rate warm-up crop "
    "slope geometry angle bayer scene-size seed accelerator devices nodes no-mixed-precision checkpoints "
    "resume",
    "evaluate": "file-lists calibration method model lpips no-lpips out json overwrite",
    "model export": "out overwrite",
    "model import": "out calibration overwrite",
}


def assert_image_matches_release(model_path, name):
    calibration = flatview.load_calibration(RUNS / "calibration.mat")
    reconstruct = flatview.reconstructor("network", calibration, model=model_path, remove_lamps=False)
    with np.load(MODELS / "images.npz") as images:
        actual = reconstruct(list_pairs(RUNS / "pairs")[0].read_frame())
        np.testing.assert_allclose(actual, images[name], atol=2e-3)


def resume_run(name, directory, *options):
    shutil.copytree(RUNS / name, directory, dirs_exist_ok=True)
    options = *QUICK_OPTIONS, "--steps", 4, "--resume", "--out", directory, *options
    result = run_flatview("train", *PAIR_OPTIONS, *options)
    assert result.stdout.strip() == str(directory / "model.onnx"), result.stderr
    return read_history(directory / "history.jsonl")


@pytest.mark.parametrize("name", ["paper", "compact"])
def test_model_reconstructs_the_same_image(name):
    assert_image_matches_release(MODELS / f"{name}.onnx", name)


@pytest.mark.parametrize("name", ["paper", "compact", "tuned"])
@pytest.mark.usefixtures("float32_network")
def test_checkpoint_exports_the_same_model(tmp_path, name):
    assert run_flatview("model", "export", RUNS / name, "--out", tmp_path / "a.onnx").exit_code == 0
    assert_image_matches_release(tmp_path / "a.onnx", name)


def test_paper_run_resumes_with_the_same_losses(tmp_path):
    actual = resume_run("paper", tmp_path, "--preset", "proposed-t", "--width", 2, "--perceptual", 0)
    expected = read_history(RUNS / "resumed_history.jsonl")
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row | {"seconds": 0} == pytest.approx(expected_row | {"seconds": 0}, rel=2e-3)


def test_fine_tuning_run_resumes(tmp_path):
    first, last = resume_run("tuned", tmp_path, "--model", MODELS / "compact.onnx")
    assert (first["step"], last["step"]) == (2, 4)
    assert 0 < abs(last["psnr"] - first["psnr"]) < 0.5


def test_scores_have_the_same_keys_and_values():
    options = "--method", "tikhonov", "--model", MODELS / "paper.onnx", "--no-lpips", "--json"
    actual = json.loads(run_flatview("evaluate", *PAIR_OPTIONS, *options, "--lambda", 3e-4).stdout)
    for title in ("Tikhonov", "Tikhonov, toned"):
        assert actual["methods"][title].pop("lambda") == 3e-4  # the release's default for every calibration
    expected = json.loads((DATA / "scores" / "scores.json").read_text())
    assert actual | {"methods": list(actual["methods"])} == expected | {"methods": list(expected["methods"])}
    for title, expected_summary in expected["methods"].items():
        actual_rows = [*actual["methods"][title].pop("pictures"), actual["methods"][title]]
        expected_rows = [*expected_summary.pop("pictures"), expected_summary]
        for actual_row, expected_row in zip(actual_rows, expected_rows, strict=True):
            assert list(actual_row) == list(expected_row)
            assert actual_row.pop("name", None) == expected_row.pop("name", None)
            assert actual_row | {"ms": 0} == pytest.approx(
                expected_row | {"ms": 0}, rel=select_tolerance(1e-3, 1e-2)
            )


@pytest.mark.parametrize(("command", "names"), DOCUMENTED_OPTIONS.items(), ids=DOCUMENTED_OPTIONS)
def test_documented_options_exist(command, names):
    words = run_flatview(*command.split(), "--help").stdout.replace(",", " ").split()
    assert {f"--{name}" for name in names.split()} <= set(words)
