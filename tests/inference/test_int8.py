"""The int8 version of the live network, and the choice of precision."""

import shutil

import numpy as np
import onnx
import pytest

import flatview
from flatview.evaluation.metrics import compute_scores
from flatview.inference import int8
from flatview.inference.models import load_model, resolve_model_path
from flatview.simulation.scenes import Led
from flatview.simulation.sensor import simulate_capture
from support.cameras import create_small_calibration, load_scene


def create_reconstructors(monkeypatch, calibration, **options):
    """Return a float32 and an int8 reconstructor."""
    for value in "01":
        monkeypatch.setenv("FLATVIEW_INT8", value)
        yield flatview.reconstructor("network", calibration, device="cpu", **options)


def test_int8_loses_under_five_hundredths_of_a_decibel(monkeypatch):
    calibration = flatview.load_calibration()
    scenes = [
        load_scene(calibration, name) for name in ("chelsea", "camera", "coins", "ihc", "brick", "retina")
    ]
    pairs = [(simulate_capture(scene, calibration), (scene / scene.max()) ** (1 / 2.2)) for scene in scenes]
    float32_psnr, int8_psnr = (
        np.mean([compute_scores(reconstruct(raw), image)[0] for raw, image in pairs])
        for reconstruct in create_reconstructors(monkeypatch, calibration)
    )
    assert 0 < abs(float32_psnr - int8_psnr) < 0.05


def test_linear_output_is_float32_whatever_the_choice(monkeypatch, tmp_path):
    calibration = create_small_calibration()
    scene = 0.03 * load_scene(calibration)
    scene[20:26, 30:36] = 1
    raw = simulate_capture(scene, calibration)
    expected, actual = (
        item(raw) for item in create_reconstructors(monkeypatch, calibration, output="linear")
    )
    np.testing.assert_array_equal(actual, expected)
    flatview.reconstructor("network", calibration, device="cpu").save_image(raw, tmp_path / "image.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "image.npy"), expected)


def test_bright_point_is_reconstructed_in_float32(monkeypatch):
    calibration = flatview.load_calibration()
    raw = simulate_capture(load_scene(calibration) + Led(80, 170, 0.05).render((256, 256)), calibration)
    expected, actual = (
        item(raw) for item in create_reconstructors(monkeypatch, calibration, remove_lamps=False)
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("int8_time", "expected"), [(0.6, "int8"), (0.95, "float32"), (2, "float32")])
def test_timing_selects_precision_once(monkeypatch, int8_time, expected):
    monkeypatch.delenv("FLATVIEW_INT8")
    times = iter([1, int8_time] * 5)  # a second timing would exhaust them
    monkeypatch.setattr(int8.timeit, "timeit", lambda *_, **__: next(times))
    assert [load_model(device="cpu").precision for _ in range(2)] == [expected] * 2


def test_int8_file_of_another_model_is_ignored(tmp_path):
    bundled, path = resolve_model_path(None), tmp_path / "mine.onnx"
    shutil.copy(bundled, path)
    shutil.copy(int8.get_int8_path(bundled), tmp_path / "mine.int8.onnx")
    assert load_model(path, device="cpu").precision == "int8"
    model = onnx.load(path)
    model.doc_string = "retrained"
    onnx.save(model, path)
    assert load_model(path, device="cpu").precision == "float32"


def test_invalid_switch_is_named(monkeypatch):
    monkeypatch.setenv("FLATVIEW_INT8", "yes")
    with pytest.raises(flatview.ParameterError, match="FLATVIEW_INT8 is 'yes'"):
        load_model(device="cpu")
