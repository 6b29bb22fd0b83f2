"""Commands, files and Python with a convolution calibration and RGB frames."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import flatview
from flatview.io.frames import open_frames
from flatview.io.images import read_image, write_raw_image
from flatview.optics.frame import RGBFrame
from flatview.utils.errors import ShapeError
from flatview.utils.images import to_float32, to_uint8
from support.commands import run_flatview
from support.psf_cameras import (
    ROI,
    SHAPE,
    compute_psnr,
    create_psf_test_calibration,
    crop_roi,
    load_ground_truth,
    render_capture,
    write_samples,
)


@pytest.fixture(scope="module")
def calibration():
    return create_psf_test_calibration()


@pytest.fixture
def directory(tmp_path, calibration):
    """Pairs, and their calibration as psf.mat."""
    flatview.save_calibration(calibration, tmp_path / "psf.mat")
    for name in ("coffee", "rocket"):
        write_samples(tmp_path / f"captures/{name}.png", render_capture(load_ground_truth(name) ** 2.2))
        write_samples(tmp_path / f"pictures/{name}.png", to_uint8(load_ground_truth(name)))
    return tmp_path


def run_with_calibration(directory, *arguments):
    result = run_flatview(*arguments, "--calibration", directory / "psf.mat")
    assert result.exit_code == 0, result.stderr
    return result


def test_reconstruct_writes_images_of_the_roi(directory):
    result = run_with_calibration(
        directory, "reconstruct", directory / "captures", "--method", "tv", "--out", directory / "out"
    )
    assert "does not fit" not in result.stderr
    assert (
        compute_psnr(
            read_image(next((directory / "out").glob("coffee*.png"))), crop_roi(load_ground_truth("coffee"))
        )
        > 24
    )


def test_evaluate_scores_in_the_roi(directory):
    table = run_with_calibration(
        directory, "evaluate", directory, "--method", "tv", "--no-lpips", "--out", directory / "out"
    ).stdout
    assert float(next(line for line in table.splitlines() if "TV" in line).replace("|", " ").split()[1]) > 24


def test_info_and_diagnose_describe_rgb_captures(directory):
    assert "120×144×3" in run_with_calibration(directory, "info", directory / "captures/coffee.png").stdout
    assert "64×80" in run_flatview("info", directory / "psf.mat").stdout
    record = json.loads(
        run_with_calibration(directory, "diagnose", directory / "captures/coffee.png", "--json").stdout
    )
    assert record["status"] == "ok"
    assert record["level_by_plane"]["r"] > record["level_by_plane"]["gb"] > record["level_by_plane"]["b"]


def test_python_takes_rgb_arrays_and_batches(calibration):
    raw = render_capture(load_ground_truth("coffee") ** 2.2)
    reconstruct = flatview.reconstructor("tikhonov", calibration)
    assert reconstruct(raw).shape == (*ROI[2:], 3)
    np.testing.assert_array_equal(reconstruct(np.stack([raw, raw]))[1], reconstruct(raw))
    assert (
        flatview.preprocess_frame(raw, calibration).shape
        == flatview.create_operator(calibration).output_shape
    )


def test_colour_image_is_still_refused_for_the_flatcam(directory):
    with pytest.raises(ShapeError, match="colour image"):
        open_frames(directory / "captures/coffee.png", calibration=flatview.load_calibration())[0]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy"])
def test_rgb_frame_round_trip(tmp_path, calibration, suffix):
    frame = RGBFrame(np.random.default_rng(0).integers(0, 900, (*SHAPE, 3), np.uint16))
    write_raw_image(tmp_path / f"frame{suffix}", frame)
    with open_frames(tmp_path / f"frame{suffix}", calibration=calibration) as frames:
        np.testing.assert_array_equal(frames[0].raw, frame.raw)


@pytest.mark.parametrize(
    ("name", "frame_gamma", "expected_gamma"),
    [("a.jpg", None, 2.2), ("a.png", None, 1), ("a.png", 1.8, 1.8), ("a.jpg", 1.0, 1)],
)
def test_gamma_of_8_bit_files_is_undone(tmp_path, name, frame_gamma, expected_gamma):
    Image.new("RGB", SHAPE[::-1], (200, 128, 60)).save(tmp_path / name)
    frame = open_frames(tmp_path / name, calibration=create_psf_test_calibration(frame_gamma=frame_gamma))[0]
    np.testing.assert_allclose(
        to_float32(frame.raw[5, 5]), (np.array([200, 128, 60]) / 255) ** expected_gamma, atol=0.01
    )


def test_rgb_recording_is_verified_replayed_and_exported(directory):
    recording = directory / "take"
    run_with_calibration(directory, "record", "--source", "sim:still", "--frames", 3, "--out", recording)
    assert json.loads((recording / "recording.json").read_text())["format_version"] == 2
    assert run_flatview("verify", recording).exit_code == 0
    frames = open_frames(recording)
    np.testing.assert_array_equal(tifffile.imread(recording / "frames_0000.tif", key=2), frames[2].raw)
    with flatview.open_camera(str(recording)) as camera:
        assert camera.read_frame().raw.shape == (*SHAPE, 3)
    result = run_flatview("export", recording, "--method", "tikhonov", "--out", directory / "take.mp4")
    assert result.exit_code == 0, result.stderr
    assert (
        compute_psnr(flatview.reconstructor("tv")(frames)[0], crop_roi(load_ground_truth("astronaut"))) > 19
    )


def test_collect_stores_rgb_pairs(directory):
    write_samples(directory / "images/coffee.png", to_uint8(crop_roi(load_ground_truth("coffee"))))
    run_with_calibration(
        directory,
        "collect",
        directory / "images",
        "--source",
        "sim",
        "--virtual-clock",
        "--scene-size",
        64,
        "--out",
        directory / "run",
    )
    image = flatview.reconstructor("tv", directory / "psf.mat")(directory / "run/captures/coffee.png")
    expected = np.asarray(Image.open(directory / "run/pictures/coffee.png").resize(ROI[:1:-1])) / np.float32(
        255
    )
    assert compute_psnr(image, expected) > 18
