"""Light-field files of earlier releases, and the commands of the 0.4.0 manual.

format1.onnx was exported by 0.2.0. Release 0.4.0 wrote the other files: a three-step run of the `sweep`
network with `TINY_UNET_WIDTHS`, the outputs for coded.png, and the full-size networks' tensor shapes.
"""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data

from flatview.io.images import write_image
from flatview.lightfield.aperture import COMET_CODE, encode_views
from flatview.lightfield.formats import read_coded_image, read_views, write_mosaic
from flatview.lightfield.model import LightFieldModel
from flatview.lightfield.training.task import LightFieldTask, LightFieldTrainingConfig
from flatview.lightfield.warp import Layer, ViewSynthesizer
from flatview.utils.images import to_float32
from support.commands import run_flatview
from support.light_fields import TINY_UNET_WIDTHS, create_planar_views

DATA_DIRECTORY = Path(__file__).parent / "data" / "lightfield"


def assert_matches_release(name, model_path):
    """Synthesise the model's layers as 0.4.0 does: averaged with those of the transposed image."""
    model, image = LightFieldModel(model_path), to_float32(read_coded_image(DATA_DIRECTORY / "coded.png"))
    pairs = zip(model.estimate_layers(image), model.estimate_layers(image.swapaxes(0, 1)), strict=True)
    synthesizer = ViewSynthesizer(
        [Layer(*((a + cv2.transpose(b)) / 2 for a, b in zip(*pair, strict=True))) for pair in pairs]
    )
    synthesizer.enforce_data_consistency(image, model.code)
    views = synthesizer.synthesize_views()
    with np.load(DATA_DIRECTORY / "expected.npz") as expected:
        assert np.abs(views[::3, ::3].astype(int) - expected[f"{name}_views"]).max() <= 1
        assert synthesizer.disparity == pytest.approx(expected[f"{name}_disparity"], abs=1e-3)


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_released_model_gives_released_layers_and_reconstructs(tmp_path, name):
    model_path, coded_path = DATA_DIRECTORY / f"{name}.onnx", DATA_DIRECTORY / "coded.png"
    assert_matches_release(name, model_path)
    options = "--model", model_path, "--out", tmp_path
    assert run_flatview("lightfield", "reconstruct", coded_path, *options).exit_code == 0
    coded_image = encode_views(read_views(tmp_path / "views.png"), COMET_CODE, noise=0)
    assert np.abs(to_float32(coded_image) - to_float32(read_coded_image(coded_path))).mean() < 2 / 255


@pytest.mark.parametrize("network", ["sweep", "deep", "paper"])
def test_checkpoint_keys_and_their_order_are_unchanged(network):
    expected = json.loads((DATA_DIRECTORY / "checkpoint_keys.json").read_text())[network]
    tensors = LightFieldTask(LightFieldTrainingConfig(network), None, {}).network.state_dict()
    assert [(key, "x".join(map(str, value.shape))) for key, value in tensors.items()] == list(
        expected.items()
    )


def test_released_checkpoint_exports_released_model_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("flatview.lightfield.training.sweep.UNET_WIDTHS", TINY_UNET_WIDTHS)
    (directory := tmp_path / "run").mkdir()
    for name in ("checkpoint.safetensors", "history.jsonl"):
        shutil.copy(DATA_DIRECTORY / name, directory)
    for name in ("a.png", "b.png"):
        write_image(tmp_path / "photos" / name, data.chelsea()[:96, :96])
    options = ["--resume", "--scenes", 1, "--size", 32, "--batch", 1, "--no-mixed-precision"]
    command = "lightfield", "train", tmp_path / "photos", "--out", directory, *options
    assert run_flatview(*command, "--steps", 3).exit_code == 0
    assert_matches_release("format2", directory / "model.onnx")
    assert run_flatview(*command, "--steps", 4).exit_code == 0
    released, resumed = map(json.loads, (directory / "history.jsonl").read_text().splitlines())
    assert (released["step"], resumed["step"], list(resumed)) == (3, 4, list(released))


def test_documented_options_and_json_keys_are_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DATA_DIRECTORY / "format2.onnx", "m.onnx")
    write_mosaic(tmp_path / "scene_7x7.png", create_planar_views(1, 16, 16)[::-1])
    for command in (
        "encode scene_7x7.png --out coded.png --model m.onnx --noise 0.01 --seed 1 --flip rows --overwrite",
        "reconstruct coded.png --out result --model m.onnx --linear --overwrite",
        "animate result/views.png --out parallax.gif --focus 0.4 --aperture 1 --flip columns",
        "mask --aperture-mm 14 --out mask.svg --model m.onnx",
        "evaluate scene_7x7.png --model m.onnx --noise 0 --seed 2 --flip rows --json",
    ):
        assert (result := run_flatview("lightfield", *command.split())).exit_code == 0
    assert " ".join(json.loads(result.stdout)) == (
        "scene psnr baseline_psnr gain ssim baseline_ssim "
        "disparity_mae disparity_rmse right_sign disparity_against"
    )
