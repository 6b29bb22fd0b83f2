"""`flatview calibrate psf`: the PSF checks, the fit to pairs and the calibration file."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import scipy.io

import flatview
from flatview.calibrate.psf.fit import Example, compute_mean_psnr, fit_calibration
from flatview.calibrate.psf.image import check_psf_image, compute_autocorrelation_score, merge_exposures
from flatview.calibrate.psf.workflow import PsfOptions, create_psf_calibration, read_mean_frame
from flatview.evaluation.dataset import read_ground_truth
from flatview.io.datasets import list_pairs
from flatview.optics.frame import create_frame
from flatview.utils.errors import CalibrationError
from flatview.utils.images import to_float32, to_uint8
from support.commands import run_flatview
from support.psf_cameras import (
    ROI,
    SHAPE,
    compute_psnr,
    create_psf,
    create_psf_test_calibration,
    crop_roi,
    encode_frame,
    load_ground_truth,
    reconstruct_psf_image,
    render_capture,
    write_samples,
)

ROI_OPTION = ("--roi", *ROI)


def render_imperfect_capture(name):
    """Return a capture with a shift, fall-off, crosstalk and a colour cast."""
    light = cv2.warpAffine(load_ground_truth(name) ** 2.2, np.float32([[1, 0, 2], [0, 1, -1.5]]), SHAPE[::-1])
    rows, columns = np.indices(SHAPE)
    light *= np.exp(-((rows - 60) ** 2 + (columns - 72) ** 2) / 2500)[..., None]
    return render_capture((0.7 * light + 0.3 * light.mean(axis=2, keepdims=True)) * [0.8, 1, 0.7])


def create_example(name, raw):
    return Example(create_frame(raw), crop_roi(load_ground_truth(name)))


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.zeros((*SHAPE, 3), np.uint16), (), "blank"),
        (np.full(SHAPE, 40, np.uint8), (), "blank"),
        (np.random.default_rng(0).integers(4000, 4400, SHAPE, np.uint16), (), "blank"),
        (np.full((*SHAPE, 3), 255, np.uint8), (), "clipped"),
        (np.minimum(encode_frame(create_psf()) * 2.0, 65535).astype(np.uint16), (), "clipped"),
        (np.minimum(encode_frame(create_psf()) // 8, 4000), (), "clipped"),
        (encode_frame(create_psf())[50:70, 50:70], (), "wrong size, 20×20"),
        (encode_frame(create_psf()), ("--roi", 100, 0, 64, 64), "inside the PSF's 120×144"),
        (encode_frame(create_psf()), ("--bayer", "RGGB"), "demosaiced"),
        (encode_frame(create_psf(), "BGGR"), ("--bayer", "BGGR", "--binning", 3), "even"),
    ],
)
def test_invalid_psf_gets_one_line_that_names_the_cause(tmp_path, samples, options, message):
    psf_path = write_samples(tmp_path / "psf.png", samples)
    result = run_flatview("calibrate", "psf", psf_path, "--out", tmp_path / "out.mat", *options)
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]
    assert not (tmp_path / "out.mat").exists()


def test_pairs_of_another_size_are_rejected(tmp_path):
    write_samples(tmp_path / "captures/a.png", np.zeros((60, 72, 3), np.uint8))
    write_samples(tmp_path / "pictures/a.png", np.zeros((60, 72, 3), np.uint8))
    psf_path = write_samples(tmp_path / "psf.png", encode_frame(create_psf()))
    result = run_flatview("calibrate", "psf", psf_path, "--out", tmp_path / "out.mat", "--pairs", tmp_path)
    assert result.exit_code == 1
    assert "is 60×72×3, but the calibration's PSF is 120×144×3" in result.stderr


def test_psf_is_never_overwritten(tmp_path):
    psf_path = write_samples(tmp_path / "psf.png", encode_frame(create_psf()))
    content = psf_path.read_bytes()
    assert run_flatview("calibrate", "psf", psf_path, "--out", psf_path, "--overwrite").exit_code == 1
    assert psf_path.read_bytes() == content


def test_file_round_trip_keeps_every_field_under_version_2(tmp_path):
    calibration = replace(
        create_psf_test_calibration(flip="both", frame_gamma=2.2, binning=2),
        falloff=np.float32([[1, 0.5], [0.7, 0.9]]),
        dark=np.full((*SHAPE, 3), 0.25, np.float32),
        haze=0.1,
        tv_weight=0.4,
        wiener_weight=3.0,
    )
    flatview.save_calibration(calibration, tmp_path / "psf.mat")
    np.testing.assert_equal(vars(flatview.load_calibration(tmp_path / "psf.mat")), vars(calibration))
    flatview.save_calibration(flatview.load_calibration(), tmp_path / "separable.mat")
    versions = [
        scipy.io.loadmat(tmp_path / name)["flatview_format"].item() for name in ("psf.mat", "separable.mat")
    ]
    assert versions == [2, 1]


def test_black_level_is_removed_from_psf_and_frames():
    def add_offset(raw, seed):
        return (raw + np.random.default_rng(seed).normal(4096, 60, raw.shape)).astype(np.uint16)

    calibration = create_psf_calibration(
        create_frame(add_offset(encode_frame(create_psf()), 0)), PsfOptions(ROI)
    )
    assert np.abs(calibration.psf - create_psf()).sum(axis=(1, 2)).max() < 0.02
    image = load_ground_truth("coffee")
    raw = add_offset(render_capture(image**2.2) // 2, 1)
    corrected, uncorrected = (
        compute_psnr(reconstruct_psf_image(each, raw, "tv"), crop_roi(image))
        for each in (calibration, replace(calibration, dark=None))
    )
    assert corrected > uncorrected + 0.5


@pytest.mark.parametrize(("pattern", "expected"), [("MONO", "MONO"), ("BGGR", "BGGR"), ("GBRG", "GBRG")])
def test_sensor_pattern_is_estimated(pattern, expected, caplog):
    raw = encode_frame(create_psf()[..., None] * np.float32([0.5, 1, 0.7]), pattern)
    assert create_psf_calibration(create_frame(raw)).bayer == expected
    assert f"assuming {expected}" in caplog.text


def test_large_frame_gets_a_coarser_working_resolution():
    psf = cv2.resize(create_psf(), (1280, 1024))
    calibration = create_psf_test_calibration(psf, "BGGR", roi=None, allow_clipping=True)
    assert (calibration.binning, calibration.scene_shape) == (4, (1024, 1280))


def test_merged_bracket_is_linear_beyond_the_clipping_level():
    light, exposures = 0.9 * create_psf() / create_psf().max(), (1, 4, 16)
    backgrounds = [np.full(SHAPE, 0.02 + 0.001 * exposure, np.float32) for exposure in exposures]
    frames = [
        np.minimum(light * each + background, 1)
        for each, background in zip(exposures, backgrounds, strict=True)
    ]
    np.testing.assert_allclose(merge_exposures(frames, exposures, backgrounds), light, atol=1e-5)
    with pytest.raises(CalibrationError, match="clipped"):
        check_psf_image(merge_exposures(frames[1:], exposures[1:], backgrounds[1:]))


def test_autocorrelation_score_falls_with_defocus():
    sharp, blurred = (
        compute_autocorrelation_score(cv2.GaussianBlur(create_psf(), (0, 0), sigma)) for sigma in (0.1, 3)
    )
    assert sharp.width < 0.5 * blurred.width
    assert sharp.peak_to_sidelobe_db > 5
    assert sharp.image[60, 72] == pytest.approx(1)


def test_one_pair_corrects_alignment_falloff_and_colour_on_unseen_pairs():
    calibration = create_psf_test_calibration()
    training, *unseen = (
        create_example(name, render_imperfect_capture(name)) for name in ("astronaut", "coffee", "rocket")
    )
    fitted = fit_calibration(calibration, [training])
    np.testing.assert_allclose(fitted.alignment @ [40, 32, 1], [32 + 40 + 2, 28 + 32 - 1.5], atol=0.3)
    for example in unseen:
        assert compute_mean_psnr(fitted, [example]) > compute_mean_psnr(calibration, [example]) + 2


@pytest.mark.parametrize("is_mismatched", [False, True])
def test_fit_does_not_harm_an_exact_calibration(is_mismatched):
    calibration = create_psf_test_calibration()
    training, unseen = (
        create_example(name, render_capture(load_ground_truth(name) ** 2.2)) for name in ("chelsea", "coffee")
    )
    if is_mismatched:
        training = training._replace(image=crop_roi(load_ground_truth("rocket")))
        with pytest.raises(CalibrationError, match="do not appear"):
            fit_calibration(calibration, [training])
    else:
        fitted = fit_calibration(calibration, [training])
        assert compute_mean_psnr(fitted, [unseen]) > compute_mean_psnr(calibration, [unseen]) - 0.3


def test_displayed_pictures_are_located_in_an_inverted_image(tmp_path):
    image = load_ground_truth("astronaut")
    write_samples(tmp_path / "captures/a.png", render_capture(image[::-1, ::-1] ** 2.2))
    write_samples(tmp_path / "pictures/a.png", to_uint8(cv2.resize(crop_roi(image), (160, 128))))
    psf_path = write_samples(tmp_path / "psf.png", encode_frame(create_psf()))
    result = run_flatview("calibrate", "psf", psf_path, "--out", tmp_path / "out.mat", "--pairs", tmp_path)
    assert result.exit_code == 0, result.stderr
    calibration, unseen = flatview.load_calibration(tmp_path / "out.mat"), load_ground_truth("coffee")
    np.testing.assert_allclose(calibration.roi, ROI, atol=3)
    actual = reconstruct_psf_image(calibration, render_capture(unseen[::-1, ::-1] ** 2.2), "tv")
    assert compute_psnr(cv2.resize(actual, ROI[:1:-1]), crop_roi(unseen)) > 22


@pytest.mark.parametrize(
    ("camera", "roi", "peer_psnr"),
    [("diffusercam", (60, 62, 210, 380), 14.8), ("phlatcam", (224, 256, 192, 192), 19.1)],
)
def test_tv_equals_the_peer_on_real_pairs_without_a_fit(shared_data, camera, roi, peer_psnr):
    directory = shared_data / "psf" / camera
    calibration = create_psf_calibration(read_mean_frame(directory / "psf.png"), PsfOptions(roi))
    examples = [
        Example(pair.read_frame(), to_float32(read_ground_truth(pair, calibration.scene_shape, calibration)))
        for pair in list_pairs(directory, 16, calibration)
    ]
    assert compute_mean_psnr(calibration, examples) > peer_psnr


@pytest.mark.parametrize("factor", [1e6, 1e-6, -1])
def test_psf_is_normalized_whatever_its_scale_and_sign(factor):
    calibration = create_psf_test_calibration()
    psf = replace(calibration, psf=calibration.psf * np.float32(factor)).psf
    np.testing.assert_allclose(psf, calibration.psf, atol=1e-8)
    assert not psf.flags.writeable
