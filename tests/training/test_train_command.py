import shutil
from dataclasses import replace

import numpy as np
import pytest

from flatview import reconstructor
from flatview.io.datasets import list_pairs
from flatview.io.images import write_image
from flatview.utils.errors import FlatviewError
from flatview.utils.output import REPLACE_EXISTING
from support.cameras import create_small_calibration
from support.commands import run_flatview
from support.training import QUICK_OPTIONS, are_weights_equal, read_run_weights

TINY_OPTIONS = [*QUICK_OPTIONS, "--width", "2", "--perceptual", "0"]


@pytest.mark.parametrize(("preset", "source"), [("naive", "pairs"), ("proposed-t", "photos")])
def test_run_exports_a_model_that_accepts_only_its_camera(pair_set, tmp_path, preset, source):
    data = (
        [pair_set.directory] if source == "pairs" else ["--photos", pair_set.photograph_directory / "*.jpg"]
    )
    options = "--preset", preset, "--calibration", pair_set.calibration_path, "--out", tmp_path
    result = run_flatview("train", *data, *options, *TINY_OPTIONS)
    model = result.stdout.strip()
    assert model == str(tmp_path / "model.onnx"), result.stderr
    assert "step 2, loss" in result.stderr
    assert {"curves.png", "validation-000002.png", "history.jsonl"} < {p.name for p in tmp_path.iterdir()}
    frame = list_pairs(pair_set.directory)[0].read_frame()
    assert reconstructor("network", create_small_calibration(), model=model)(frame).shape == (64, 64, 3)
    with pytest.raises(FlatviewError, match=r"model\.onnx: .*'Other'.* masks differ"):
        reconstructor("network", replace(create_small_calibration(1), camera="Other"), model=model)


def test_resumed_run_equals_an_uninterrupted_run(pair_set, tmp_path):
    command = "train", pair_set.directory, "--preset", "proposed-r", "--scene-size", 32, *TINY_OPTIONS
    complete, resumed = tmp_path / "complete", tmp_path / "resumed"
    assert "calibration" not in run_flatview(*command, "--out", complete).stderr
    run_flatview(*command, "--out", resumed, "--steps", 1)
    assert not are_weights_equal(read_run_weights(complete), read_run_weights(resumed))
    assert "--resume" in run_flatview(*command, "--out", resumed).stderr
    assert (
        "another preset, width" in run_flatview(*command, "--out", resumed, "--resume", "--width", 4).stderr
    )
    assert run_flatview(*command, "--out", resumed, "--resume").exit_code == 0
    assert are_weights_equal(read_run_weights(complete), read_run_weights(resumed))

    export = "model", "export", complete, "--out"
    assert "agree" in run_flatview(*export, tmp_path / "copy.onnx").stderr
    assert (tmp_path / "copy.onnx").read_bytes() == (complete / "model.onnx").read_bytes()
    assert "--overwrite" in run_flatview(*export, tmp_path / "copy.onnx").stderr
    for name in ("checkpoint.safetensors", "model.json"):
        assert "one of the inputs" in run_flatview(*export, complete / name, "--overwrite").stderr
    with pytest.raises(FlatviewError, match=r"1024.+1280"):
        reconstructor("network", model=complete / "model.onnx")


def test_invalid_pair_fails_before_the_run_starts(pair_set, tmp_path):
    pairs = shutil.copytree(pair_set.directory, tmp_path / "pairs")
    write_image(pairs / "captures" / "7.png", np.full((100, 320), 30_000, np.uint16), REPLACE_EXISTING)
    result = run_flatview("train", pairs, "--preset", "proposed-r", "--out", tmp_path / "run", *TINY_OPTIONS)
    assert all(text in result.stderr.splitlines()[-1] for text in ("7.png: ", "100", "256"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["captures", "pictures", "photos"])
def test_run_directory_cannot_be_an_input_directory(pair_set, name):
    data = ["--photos", pair_set.photograph_directory] if name == "photos" else [pair_set.directory]
    options = "--preset", "naive", "--calibration", pair_set.calibration_path, *TINY_OPTIONS
    assert (
        "input directory" in run_flatview("train", *data, *options, "--out", pair_set.directory / name).stderr
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--photos x", "exactly one of PAIRS"),
        ("--width 8", "--width is for the paper's presets"),
        ("--preset naive --fine-tune", "--fine-tune is for --preset compact"),
        ("--from-scratch --model a.onnx", "--model contradicts --from-scratch"),
        ("--preset proposed-t --slope 0.4", "--slope is for --preset proposed-r"),
        ("--preset proposed-r --geometry 1.2 320 400 5300", "check the units"),
        ("--preset proposed-r --bayer RGB", "bayer is 'RGB'; expected one of"),
        ("--perceptual inf", "finite"),
        ("--preset proposed-r --minutes -1", "minutes is -1"),
        ("--preset proposed-r --width 2 --perceptual 0 --device abacus", "cannot train on"),
    ],
)
def test_invalid_option_is_named(pair_set, tmp_path, options, message):
    result = run_flatview("train", pair_set.directory, "--out", tmp_path / "run", *options.split())
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]


def test_export_refuses_a_directory_without_a_run(tmp_path):
    result = run_flatview("model", "export", tmp_path, "--out", tmp_path / "a.onnx")
    assert "not a training run directory" in result.stderr


def test_model_json_of_another_program_is_not_replaced(pair_set, tmp_path):
    (path := tmp_path / "model.json").write_text(content := '{"layers": 3}')
    result = run_flatview(
        "train", pair_set.directory, "--preset", "proposed-r", "--out", tmp_path, *TINY_OPTIONS
    )
    assert (result.exit_code, path.read_text()) == (1, content)
    assert "model.json: already exists" in result.stderr
