from dataclasses import replace

import numpy as np
import pytest

import flatview
from flatview.evaluation.metrics import compute_scores
from flatview.io.images import read_image
from flatview.simulation.masks import create_synthetic_calibration
from flatview.simulation.optics import OpticsSimulator
from flatview.simulation.sensor import simulate_capture
from flatview.utils.images import resize_image
from support.cameras import create_full_calibration, create_small_calibration, load_scene, reconstruct_image


def encode_gamma(scene):
    return (scene / scene.max()) ** (1 / 2.2)


def test_network_outperforms_tikhonov_on_unseen_camera():
    calibration = create_full_calibration(7)
    scene = load_scene(calibration)
    raw, ground_truth = simulate_capture(scene, calibration), encode_gamma(scene)
    image = reconstruct_image(calibration, raw)
    assert (image.shape, image.dtype) == ((256, 256, 3), np.float32)
    assert 0 <= image.min() < image.max() <= 1
    baseline = encode_gamma(reconstruct_image(calibration, raw, "tikhonov"))
    assert compute_scores(image, ground_truth).psnr > compute_scores(baseline, ground_truth).psnr + 2


def test_network_flickers_less_than_tikhonov():
    calibration = create_full_calibration()
    frames = [simulate_capture(load_scene(calibration), calibration, seed=seed) for seed in (1, 2)]
    network, tikhonov = (
        reconstruct_image(calibration, frames, method, lam=3e-4) for method in ("network", "tikhonov")
    )
    assert np.diff(network, axis=0).std() < 0.4 * np.diff(encode_gamma(tikhonov), axis=0).std()


@pytest.mark.parametrize("noise_std", [0, 100, 3000])
def test_network_output_is_black_for_noise_input(noise_std):
    calibration = create_full_calibration()
    raw = np.random.default_rng(0).normal(20_000, noise_std, calibration.sensor_shape).astype(np.uint16)
    assert reconstruct_image(calibration, raw).std() < 0.04


def test_colour_matrix_compensates_crosstalk():
    calibration = create_small_calibration()
    with_matrix = replace(calibration, colour_matrix=(1.6 * np.eye(3) - 0.2).astype(np.float32))
    scene = load_scene(calibration)
    raw = simulate_capture(scene, with_matrix)
    plain, corrected = (
        compute_scores(reconstruct_image(item, raw), encode_gamma(scene))
        for item in (calibration, with_matrix)
    )
    assert corrected.psnr > plain.psnr


def test_network_compensates_scene_blur():
    calibration = create_full_calibration()
    with_blur, scene = replace(calibration, scene_blur=2.5), load_scene(calibration)
    levels = [OpticsSimulator(item).render_mosaic(scene).mean() for item in (calibration, with_blur)]
    assert levels[1] == pytest.approx(levels[0], rel=0.01)
    raw = simulate_capture(scene, with_blur)
    plain, corrected = (
        compute_scores(reconstruct_image(item, raw), encode_gamma(scene)) for item in (calibration, with_blur)
    )
    assert corrected.ssim > plain.ssim + 0.01


def test_large_sensor_is_as_accurate_as_standard_one():
    def compute_psnr(calibration):
        scene = resize_image(load_scene(create_full_calibration()), calibration.scene_shape)
        image = reconstruct_image(calibration, simulate_capture(scene, calibration))
        return compute_scores(image, encode_gamma(scene)).psnr

    large = create_synthetic_calibration(0, (2048, 2560), 512, slope=0.95)
    assert compute_psnr(large) > compute_psnr(create_full_calibration()) - 1


def test_reference_scores(shared_data):
    directory = shared_data / "reference"
    reconstruct = flatview.reconstructor("network", flatview.load_calibration(directory / "calibration.mat"))
    frames = flatview.open_frames(directory / "captures")
    scores = [
        compute_scores(reconstruct(frame), read_image(directory / "pictures" / frame.name))
        for frame in frames
    ]
    psnr, ssim = np.mean(scores, axis=0)
    assert psnr >= 23.5
    assert ssim >= 0.66
