import shutil

import cv2
import numpy as np
import pytest

from flatview import load_calibration
from flatview.io.datasets import list_pairs
from flatview.io.images import write_image, write_raw_image
from flatview.optics.frame import RawFrame
from flatview.simulation.sensor import simulate_capture
from flatview.utils.errors import FlatviewError
from flatview.utils.output import REPLACE_EXISTING
from support.cameras import create_small_calibration
from support.commands import run_flatview
from support.pairs import create_sample_images, simulate_pairs, write_pairs
from support.rigs import compute_agreement

GROUND_TRUTH = create_small_calibration(margins=(2, 2))


@pytest.fixture
def directory(tmp_path):
    write_pairs(GROUND_TRUTH, path := tmp_path / "paires d'été", 6)
    return path


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "fit.mat"


@pytest.fixture
def run_fit(directory, output_path):
    return lambda *options: run_flatview("calibrate", "fit", directory, "--out", output_path, *options)


def test_fit_writes_a_calibration_and_keeps_an_existing_file(run_fit, output_path):
    result = run_fit("--distance", 250)
    assert result.exit_code == 0
    assert "Bayer order: BGGR" in result.stdout
    estimate = load_calibration(output_path)
    assert (estimate.sensor_shape, estimate.scene_shape, estimate.distance_mm) == ((256, 320), (64, 64), 250)
    assert compute_agreement(estimate, GROUND_TRUTH) > 0.99
    assert "already exists" in run_fit().stderr


@pytest.mark.parametrize("name", ["captures/0.png", "pictures/5.png", "captures/new.mat"])
def test_fit_never_writes_among_its_inputs(directory, name):
    files = {path: path.read_bytes() for path in directory.glob("*/*")}
    result = run_flatview(
        "calibrate", "fit", directory, "--out", directory / name, "--overwrite", "--max-pairs", 2
    )
    assert result.exit_code == 1
    assert "input" in result.stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in directory.glob("*/*")} == files


def test_fit_stores_assumed_falloff_saturation_and_tone(run_fit, output_path):
    options = "--falloff", 0.5, "--saturation", 1.3, "--tone", 1.8, "--mask-blur", 0.8, "--scene-size", 32
    assert run_fit(*options, "--bayer", "bggr").exit_code == 0
    estimate = load_calibration(output_path)
    assert (estimate.gamma, estimate.scene_shape) == (1.8, (32, 32))
    assert estimate.row_falloff[0] == pytest.approx(np.exp(-0.5))
    assert estimate.colour_matrix.sum(axis=1) == pytest.approx(1)
    assert estimate.colour_matrix[0, 0] > 1


def test_fit_stores_assumed_blur_and_white_balance(run_fit, output_path):
    options = "--saturation", 1.3, "--scene-size", 32
    assert "between 0.1 and 10" in run_fit(*options, "--white-balance", 1, 0, 1).stderr
    assert run_fit(*options, "--white-balance", 1, 1.2, 1, "--scene-blur", 1.5).exit_code == 0
    estimate = load_calibration(output_path)
    assert estimate.scene_blur == 1.5
    assert estimate.colour_matrix @ [1, 1 / 1.2, 1] == pytest.approx(1)


def test_bit_depth_option_sets_the_scale_of_captures(run_fit, directory):
    for index, (raw, _) in enumerate(simulate_pairs(GROUND_TRUTH, 6)):
        (directory / "captures" / f"{index}.png").write_bytes(cv2.imencode(".png", raw >> 4)[1].tobytes())
    outputs = (run_fit("--bit-depth", bit_depth, "--overwrite").stdout for bit_depth in (12, 13))
    residual_12, residual_13 = (float(output.split("Residual: ")[1].split()[0]) for output in outputs)
    assert residual_12 == pytest.approx(2 * residual_13, rel=0.1)
    assert residual_13 > 0


def test_greyscale_images_use_the_bayer_order_of_the_captures(run_fit, directory, output_path):
    ground_truth = create_small_calibration(margins=(2, 2), bayer="GBRG")
    for index, image in enumerate(create_sample_images(64, 6)):
        grey = image[..., [1, 1, 1]]
        frame = RawFrame(simulate_capture(grey**2.2, ground_truth, 0.35), bayer="GBRG")
        write_raw_image(directory / "captures" / f"{index}.png", frame, REPLACE_EXISTING)
        write_image(directory / "pictures" / f"{index}.png", grey, REPLACE_EXISTING)
    assert "Bayer order" not in run_fit().stderr
    assert load_calibration(output_path).bayer == "GBRG"


def test_fit_excludes_mismatched_blank_and_overexposed_pairs(tmp_path):
    write_pairs(GROUND_TRUTH, tmp_path, 8)
    shutil.copy(tmp_path / "pictures/0.png", tmp_path / "pictures/5.png")
    write_image(tmp_path / "pictures/6.png", np.zeros((64, 64, 3)), REPLACE_EXISTING)
    overexposed = RawFrame(simulate_pairs(GROUND_TRUTH, 1)[0][0] | 0xFF80)
    write_raw_image(tmp_path / "captures/7.png", overexposed, REPLACE_EXISTING)
    result = run_flatview("calibrate", "fit", tmp_path, "--out", tmp_path / "a.mat")
    for message in (
        "5: its capture does not match",
        "6: its image or its capture is blank",
        "7: its capture is over",
    ):
        assert f"Excluded {message}" in result.stderr
    assert compute_agreement(load_calibration(tmp_path / "a.mat"), GROUND_TRUTH) > 0.99


def test_fit_rejects_images_of_other_scenes(run_fit, directory, output_path):
    for index, image in enumerate(create_sample_images(64, 6)):
        write_image(directory / "pictures" / f"{(index + 1) % 6}.png", image, REPLACE_EXISTING)
    result = run_fit()
    assert result.exit_code == 1
    assert "check that the names match" in result.stderr
    assert not output_path.exists()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: (path / "pictures/2.png").unlink(), "2.png: has no"),
        (lambda path: shutil.rmtree(path / "pictures"), "has no pictures/"),
        (lambda path: shutil.copy(path / "pictures/2.png", path / "pictures/2.jpg"), "2.jpg and 2.png"),
        (lambda path: (path / "captures/2.png").write_bytes(b"\x89PNG"), "2.png: truncated"),
        (lambda path: write_image(path / "captures/2.png", np.eye(80), REPLACE_EXISTING), "2.png: is 80×80"),
    ],
)
def test_invalid_directory_error_names_the_file(run_fit, directory, corrupt, message):
    corrupt(directory)
    result = run_fit()
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]


def test_pairs_are_listed_in_natural_order_and_unpaired_images_are_allowed(tmp_path):
    captures, images = ("10.TIF", "9.png", "._9.png"), ("9.jpg", "10.png", "11.png")
    for subdirectory, names in (("captures", captures), ("pictures", images)):
        (tmp_path / subdirectory).mkdir()
        for name in names:
            (tmp_path / subdirectory / name).touch()
    assert [pair.name for pair in list_pairs(tmp_path)] == ["9", "10"]
    with pytest.raises(FlatviewError, match="no such directory"):
        list_pairs(tmp_path / "absent")
