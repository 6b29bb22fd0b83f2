"""Linear images are proportional to the light, through Python and through files."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile

import flatview
from flatview.inference.models import resolve_model_path
from flatview.io.images import read_image
from flatview.simulation.scenes import Led
from support.cameras import create_small_calibration, load_scene
from support.commands import run_flatview

CALIBRATION = create_small_calibration()


def fit_gain(image, reference):
    return np.vdot(image, reference) / np.vdot(reference, reference)


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_metadata(path):
    return json.loads(path.read_text())


@pytest.fixture
def capture_path(tmp_path):
    frame = flatview.simulate_frame(load_scene(CALIBRATION), CALIBRATION, linear=True, distance_mm=60)
    np.save(tmp_path / "cat.npy", frame.raw)
    return tmp_path / "cat.npy"


@pytest.mark.parametrize("led_light", [0, 0.05])
def test_four_times_the_exposure_gives_four_times_the_image(tmp_path, led_light):
    scene = 0.7 * load_scene(CALIBRATION) + Led(20, 40, led_light).render(CALIBRATION.scene_shape)
    frames = []
    with flatview.open_camera("sim", CALIBRATION, scene=scene, linear=True) as camera:
        for exposure_ms in (2.5, 10):
            camera.configure(exposure_ms=exposure_ms, gain_db=0)
            frames.append(camera.record(tmp_path / f"{exposure_ms:.0f}", 1)[0])
    for method, suffix, read_file, tolerance in (
        ("tikhonov", "tiff", tifffile.imread, 0.03),
        ("network", "npy", np.load, 0.1),
    ):
        dim, bright = images = flatview.reconstructor(method, CALIBRATION, output="linear")(frames)
        assert 1 / fit_gain(dim, bright) == pytest.approx(4, rel=tolerance)
        assert bright.sum() / dim.sum() == pytest.approx(4, rel=tolerance)
        options = "--method", method, "--format", suffix, "--out", tmp_path / method
        paths = run_flatview("reconstruct", tmp_path / "2", tmp_path / "10", *options).stdout.splitlines()
        stored = np.stack([read_file(path) for path in paths])
        assert stored.dtype == np.float32
        np.testing.assert_allclose(stored, images, atol=1e-4 * images.max())
        metadata = read_metadata(tmp_path / method / "10_000000.json")
        assert (metadata["exposure_ms"], metadata["gain_db"], metadata["method"]) == (10, 0, method)
        assert metadata["calibration_sha256"] == hash_file(tmp_path / "10" / "calibration.mat")
    assert metadata["model_sha256"] == hash_file(resolve_model_path(None))
    assert metadata["sources_removed"] == (led_light > 0)


def test_formats_share_a_directory_without_replacing_any_file(capture_path, small_calibration_file, tmp_path):
    directory = tmp_path / "out"
    options = (
        "--calibration",
        small_calibration_file,
        "--method",
        "tikhonov",
        "--lambda",
        0.5,
        "--out",
        directory,
    )
    for image_format in ("tiff", "npy", "tiff"):
        assert run_flatview("reconstruct", capture_path, *options, "--format", image_format).exit_code == 0
    described = {path.name: read_metadata(path)["image"] for path in directory.glob("*.json")}
    assert described == {"cat.json": "cat.tiff", "cat.npy.json": "cat.npy", "cat-2.json": "cat-2.tiff"}
    metadata = read_metadata(directory / "cat.json")
    assert (metadata["format"], metadata["lambda"], metadata["linear"], metadata["model"]) == (
        1,
        0.5,
        True,
        None,
    )
    with tifffile.TiffFile(directory / "cat.tiff") as tiff:
        assert json.loads(tiff.pages.first.description) == metadata
    reconstruct = flatview.reconstructor("tikhonov", small_calibration_file, lam=0.5)
    assert reconstruct.save_image(capture_path, tmp_path / "cat.tiff") == metadata


def test_calibration_object_has_the_hash_of_its_fields(capture_path, tmp_path):
    hashes = [
        flatview.reconstructor("tikhonov", calibration).save_image(capture_path, tmp_path / "a.npy", True)[
            "calibration_sha256"
        ]
        for calibration in (
            CALIBRATION,
            replace(CALIBRATION),
            replace(CALIBRATION, left=2 * CALIBRATION.left),
        )
    ]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize("option", [(), ("--temporal",)])
def test_autofocus_reports_and_stores_its_distance(capture_path, small_calibration_file, tmp_path, option):
    options = "--calibration", small_calibration_file, "--method", "tikhonov", "--focus", "auto", *option
    result = run_flatview("reconstruct", capture_path, *options, "--out", tmp_path / "out")
    metadata = read_metadata(tmp_path / "out" / "cat.json")
    assert (metadata["image"], metadata["autofocus"], metadata["linear"]) == ("cat.png", True, False)
    assert metadata["focus_mm"] == pytest.approx(60, rel=0.2)
    assert metadata["focus_mm"] == pytest.approx(flatview.estimate_focus(capture_path, CALIBRATION))
    assert f"focused at {metadata['focus_mm']:.0f} mm" in result.stderr


@pytest.mark.parametrize("method", ["network", "tikhonov"])
def test_colour_options_equal_the_calibration_fields(capture_path, small_calibration_file, tmp_path, method):
    options = "--white-balance", 1.5, 1, 0.5, "--saturation", 1.3, "--gamma", 1.8, "--black-level", 0.02
    arguments = (
        capture_path,
        "--calibration",
        small_calibration_file,
        "--method",
        method,
        "--out",
        tmp_path / "a",
    )
    assert run_flatview("reconstruct", *arguments, *options).exit_code == 0
    adjusted = replace(CALIBRATION, white_balance=(1.5, 1, 0.5), saturation=1.3, gamma=1.8, black_level=0.02)
    expected, neutral = (
        flatview.reconstructor(method, each, output="display")(capture_path)
        for each in (adjusted, CALIBRATION)
    )
    np.testing.assert_allclose(read_image(tmp_path / "a" / "cat.png"), expected, atol=0.003)
    assert np.abs(expected - neutral).mean() > 0.03
    assert "saturation is 9" in run_flatview("reconstruct", *arguments, "--saturation", 9).stderr
    assert run_flatview("reconstruct", *arguments, *options, "--format", "npy").exit_code == 1


def test_network_preserves_the_light_of_a_lone_led():
    light = Led(20, 40, 0.1).render(CALIBRATION.scene_shape)
    frame = flatview.simulate_frame(light, CALIBRATION, linear=True, level=None)
    network, tikhonov = (
        flatview.reconstructor(each, CALIBRATION, output="linear")(frame) for each in ("network", "tikhonov")
    )
    assert network.sum() == pytest.approx(tikhonov.sum(), rel=0.25)
