"""The operator and the methods of convolution cameras, on simulated captures."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.signal

from flatview.diagnose.diagnosis import diagnose
from flatview.optics.convolution.calibration import remove_impulses
from flatview.optics.focus import refocus_calibration
from flatview.optics.frame import create_frame
from flatview.optics.measurement import measure
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.reconstruct.registry import create_operator
from flatview.simulation.psfs import create_diffuser_psf
from flatview.simulation.sensor import simulate_capture
from flatview.utils.errors import ShapeError
from support.psf_cameras import (
    ROI,
    SHAPE,
    compute_psnr,
    create_psf,
    create_psf_test_calibration,
    crop_roi,
    load_ground_truth,
    reconstruct_psf_image,
    render_capture,
)


@pytest.fixture(scope="module")
def calibration():
    return create_psf_test_calibration()


@pytest.mark.parametrize("shape", [SHAPE, (97, 131)])
def test_forward_equals_cropped_linear_convolution(shape):
    psf = np.random.default_rng(0).random(shape, np.float32)
    calibration = create_psf_test_calibration(create_psf(shape), "MONO")
    operator = create_operator(replace(calibration, psf=psf[None] / psf.sum()))
    scene = np.zeros(shape, np.float32)
    crop_roi(scene)[:] = np.random.default_rng(1).random(ROI[2:])
    expected = scipy.signal.fftconvolve(scene, psf / psf.sum())[shape[0] // 2 :, shape[1] // 2 :]
    np.testing.assert_allclose(
        operator.forward(crop_roi(scene)[None])[0], expected[: shape[0], : shape[1]], atol=1e-5
    )


@pytest.mark.parametrize(
    ("shape", "roi", "pattern", "binning", "minimum_psnr"),
    [
        (SHAPE, ROI, "RGB", None, 24),
        ((97, 131), (20, 31, 55, 67), "RGB", None, 23),
        ((151, 113), (41, 20, 70, 73), "MONO", None, 24),
        ((200, 240), (51, 60, 100, 121), "GRBG", None, 23),
        ((250, 301), (60, 70, 131, 160), "RGB", 3, 22),
    ],
)
def test_methods_recover_scene_for_any_size_and_sensor(shape, roi, pattern, binning, minimum_psnr):
    psf, image = create_psf(shape), load_ground_truth("coffee", shape, roi)
    if pattern == "MONO":
        image = np.dstack([image.mean(axis=2)] * 3)
    calibration = create_psf_test_calibration(psf, pattern, roi, binning=binning)
    raw = render_capture(image**2.2, psf, pattern)
    wiener, tv = (
        compute_psnr(reconstruct_psf_image(calibration, raw, method), crop_roi(image, roi))
        for method in ("tikhonov", "tv")
    )
    assert tv > minimum_psnr
    assert minimum_psnr - 5 < wiener < tv


@pytest.mark.parametrize(("pattern", "binning"), [("RGB", 1), ("RGB", 3), ("BGGR", 2), ("MONO", 2)])
def test_point_appears_at_its_position_in_the_frame(pattern, binning):
    psf, light = create_psf((202, 238)), np.zeros((202, 238, 3), np.float32)
    rows, columns = np.indices(psf.shape)
    light[:] = np.exp(-((rows - 90) ** 2 + (columns - 131) ** 2) / 18)[..., None]
    calibration = create_psf_test_calibration(psf, pattern, (61, 80, 71, 90), binning=binning)
    weights = reconstruct_psf_image(calibration, render_capture(light, psf, pattern))[..., 1] ** 8
    centroid = [np.average(index, weights=weights) for index in np.indices(weights.shape)]
    np.testing.assert_allclose(centroid, (29, 51), atol=0.3)


def test_wiener_models_the_crop_of_the_sensor():
    roi, psf = (0, 0, *SHAPE), create_psf(factory=create_diffuser_psf)
    image = load_ground_truth("coffee", roi=roi)
    raw = render_capture(image**2.2, psf)
    assert raw[[0, -1]].mean() > 0.25 * raw.mean()
    flat_psnr = compute_psnr(np.ones_like(image), image)
    assert (
        compute_psnr(reconstruct_psf_image(create_psf_test_calibration(psf, roi=None), raw), image)
        > flat_psnr + 5
    )


@pytest.mark.parametrize("method", ["tikhonov", "tv"])
def test_linear_output_is_proportional_to_the_light(calibration, method):
    pipeline = Pipeline(PipelineConfig(calibration))
    raw = render_capture(load_ground_truth("coffee") ** 2.2) / np.float32(65535)
    bright, dim = (
        pipeline.reconstruct_frame(create_frame(each), pipeline.create_reconstructor(method)).planes
        for each in (raw, raw / 8)
    )
    np.testing.assert_allclose(8 * dim, bright, atol=0.01 * bright.max())


@pytest.mark.parametrize("method", ["tikhonov", "tv"])
@pytest.mark.parametrize("level", [0, 65535])
def test_uniform_frame_gives_a_finite_image(calibration, method, level):
    image = reconstruct_psf_image(calibration, np.full((*SHAPE, 3), level, np.uint16), method)
    assert image.mean() == pytest.approx(level / 65535, abs=0.05)


def test_weight_adapts_to_the_noise(calibration):
    image = load_ground_truth("coffee")
    for noise in (0.0005, 0.02):
        raw = render_capture(image**2.2, noise=noise)
        scores = [
            compute_psnr(
                reconstruct_psf_image(calibration, raw, regularization_weight=weight), crop_roi(image)
            )
            for weight in (1, 1 / 30, 30)
        ]
        assert scores[0] > max(scores[1:])


def test_tv_does_not_depend_on_previous_frames_by_default(calibration):
    pipeline = Pipeline(PipelineConfig(calibration))
    reconstructor, light = pipeline.create_reconstructor("tv"), load_ground_truth("coffee") ** 2.2
    first, _, repeated = (
        pipeline.reconstruct_frame(create_frame(render_capture(light, seed=seed)), reconstructor).planes
        for seed in (0, 1, 0)
    )
    np.testing.assert_array_equal(first, repeated)


def test_warm_start_tracks_motion_and_restarts_after_a_cut(calibration):
    pipeline = Pipeline(PipelineConfig(calibration))
    warm, cold = (pipeline.create_reconstructor("tv", warm_start=flag) for flag in (True, False))

    def render_both(image):
        frame = create_frame(render_capture(image**2.2))
        return [
            pipeline.tone_mapper.render_image(pipeline.reconstruct_frame(frame, each))
            for each in (warm, cold)
        ]

    for shift in range(5):
        image = np.roll(load_ground_truth("coffee"), shift // 2, axis=1)
        warm_image, cold_image = render_both(image)
        assert compute_psnr(warm_image, crop_roi(image)) > compute_psnr(cold_image, crop_roi(image)) - 1.5
    assert not np.array_equal(warm_image, cold_image)
    np.testing.assert_array_equal(*render_both(load_ground_truth("rocket")))


def test_temporal_filter_reduces_noise(calibration):
    pipeline, image = Pipeline(PipelineConfig(calibration)), load_ground_truth("coffee")
    reconstructor, scores = pipeline.create_reconstructor("tikhonov", temporal=True), []
    for seed in range(8):
        frame = create_frame(render_capture(image**2.2, noise=0.01, seed=seed))
        scores.append(
            compute_psnr(
                pipeline.tone_mapper.render_image(pipeline.reconstruct_frame(frame, reconstructor)),
                crop_roi(image),
            )
        )
    assert scores[-1] > scores[0] + 1.5


def test_autofocus_finds_the_distance_and_sharpens_the_image(calibration):
    calibration, image = replace(calibration, gap_mm=4.0), load_ground_truth("coffee")
    raw = render_capture(image**2.2, refocus_calibration(calibration, 50).psf[0])
    focused = Pipeline(PipelineConfig(calibration)).autofocus(create_frame(raw))
    assert focused.focus_mm == pytest.approx(50, rel=0.1)
    sharp, blurred = (
        compute_psnr(reconstruct_psf_image(each, raw), crop_roi(image))
        for each in (focused.calibration, calibration)
    )
    assert sharp > blurred + 1


def test_autofocus_keeps_the_distance_for_noise(calibration):
    raw = np.random.default_rng(0).integers(1000, 1100, (*SHAPE, 3), np.uint16)
    assert (
        Pipeline(PipelineConfig(calibration)).autofocus(create_frame(raw)).focus_mm
        == calibration.focus_distance_mm
    )


@pytest.mark.parametrize("pattern", ["RGB", "MONO", "RGGB"])
def test_simulator_matches_the_reconstruction_geometry(pattern):
    roi = (50, 60, 100, 120)
    calibration = create_psf_test_calibration(create_psf((200, 240)), pattern, roi, flip="horizontal")
    image = np.dstack([crop_roi(load_ground_truth("coffee", (200, 240), roi), roi)[..., 1]] * 3)
    raw = simulate_capture(image**2.2, calibration, level=0.25)
    assert raw.shape == calibration.raw_shape
    assert compute_psnr(reconstruct_psf_image(calibration, raw, "tv"), image) > 20


def test_unsigned_underflow_is_repaired_but_saturation_is_kept():
    raw = np.full((80, 80, 3), 100, np.uint16)
    raw[40:], raw[65:75, 30:50], raw[:6, :6, 2] = 60000, 65535, 65500
    repaired = remove_impulses(raw)
    assert repaired[:40].max() == 100
    np.testing.assert_array_equal(repaired[40:], raw[40:])


def test_frame_of_another_size_is_rejected_with_both_sizes(calibration):
    with pytest.raises(ShapeError, match=r"60×72×3.*PSF is 120×144×3"):
        measure(np.zeros((60, 72, 3), np.uint16), calibration)


def test_diagnosis_tells_wrong_psf_clipping_and_darkness(calibration):
    light = load_ground_truth("coffee") ** 2.2
    raw = render_capture(light)
    frames = {
        "ok": raw,
        "wrong_calibration": render_capture(light, create_psf(seed=5)),
        "clipped": np.minimum(raw * 3.0, 65535).astype(np.uint16),
        "no_signal": np.random.default_rng(0).integers(1000, 1100, raw.shape, np.uint16),
    }
    assert [
        diagnose(measure(frame, calibration), calibration).advice.status for frame in frames.values()
    ] == list(frames)


def test_flatcam_capabilities_are_disabled_with_a_reason(calibration):
    assert "FlatCam" in Pipeline(PipelineConfig(calibration)).get_unsupported_reason("source_removal")
    assert Pipeline().get_unsupported_reason("source_removal") == ""


def test_flatcam_imports_no_convolution_module():
    script = (
        "import sys, flatview; flatview.reconstructor('tikhonov');"
        "print([name for name in sys.modules if '.convolution.' in name])"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "[]\n"
    )
