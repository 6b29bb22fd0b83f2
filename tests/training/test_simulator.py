from dataclasses import replace

import numpy as np
import pytest
import torch
from skimage import data
from skimage.metrics import structural_similarity

from flatview.optics.bayer import convert_rgb_to_planes
from flatview.optics.separable import SeparableOperator
from flatview.optics.svd import NULL_VECTOR_COUNT
from flatview.reconstruct.inversion import build_operator_inputs
from flatview.simulation.masks import MaskAxis, create_synthetic_calibration
from flatview.simulation.optics import OpticsSimulator
from flatview.training.data.axes import FIELD_MARGIN, ProfileFit, create_real_axes
from flatview.training.data.paper_batches import DisplayCaptureSimulator
from flatview.training.data.scenes import SceneGenerator
from flatview.training.data.simulator import NOISE_FLOOR, CaptureSimulator
from flatview.training.tasks.compact import compute_tiled_ssim
from flatview.utils.images import resize_image, to_float32
from support.cameras import create_small_calibration

SCENE = to_float32(resize_image(data.astronaut(), (256, 256))) ** 2.2
SCENE_BATCH = torch.from_numpy(SCENE).permute(2, 0, 1)[None]


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def calibration():
    return create_synthetic_calibration(3)


@pytest.fixture(scope="module")
def simulator(calibration):
    """All of its captures are by `calibration`, at its own focus."""
    return CaptureSimulator(1, 0, calibration, real_fraction=1)


def test_nominal_capture_equals_the_inference_inputs_up_to_the_estimated_noise(calibration, simulator):
    batch = simulator(SCENE_BATCH, is_nominal=True)
    coefficients, noise, *matrices = (tensor[0].numpy() for tensor in batch.inputs)
    operator = SeparableOperator(calibration)
    left_rank, right_rank = operator.truncation_ranks
    left, right = (
        svd.projector[:, NULL_VECTOR_COUNT : NULL_VECTOR_COUNT + svd.truncation_rank]
        for svd in (operator.left_svd, operator.right_svd)
    )
    expected = left @ operator.forward(convert_rgb_to_planes(SCENE)) @ right.swapaxes(1, 2)
    error = coefficients[:, -left_rank:, -right_rank:] - batch.white_level.item() * expected
    assert error.std(axis=(1, 2)) == pytest.approx(noise, rel=0.1)
    assert np.all((noise > 0.004) & (noise < 0.01))
    expected_energy = build_operator_inputs(operator)["right_energy"]
    assert matrices[5][:, -right_rank:] == pytest.approx(expected_energy, rel=1e-3, abs=1e-8)


def test_noise_range_spans_averaged_and_underexposed_frames(simulator):
    coefficients, noise = simulator(SCENE_BATCH.expand(64, -1, -1, -1)).inputs[:2]
    ratios = noise.mean(1) / coefficients.square().mean((1, 2, 3)).sqrt()
    assert NOISE_FLOOR < ratios.min() < ratios.median() / 3
    assert ratios.max() > 2 * ratios.median()


def test_synthetic_cameras_vary_within_a_batch():
    batch = CaptureSimulator(4, 0)(SCENE_BATCH.expand(8, -1, -1, -1))
    assert len(batch.inputs[3].sum((1, 2, 3)).unique()) > 1
    assert all(tensor.isfinite().all() for tensor in (*batch.inputs, batch.ground_truth))


@pytest.mark.parametrize("slope", [0.473, -0.31, 0.8])
def test_profile_fit_recovers_slope_and_matrix(slope):
    phi = MaskAxis(np.random.default_rng(0).choice([-1.0, 1.0], 999), slope).create_matrix(500, 256)
    fit = ProfileFit(phi)
    assert fit.slope == pytest.approx(slope, abs=0.001)
    error = fit.create_matrix()[:, FIELD_MARGIN:-FIELD_MARGIN] - phi
    assert np.linalg.norm(error) < 0.12 * np.linalg.norm(phi)


def test_true_optics_of_a_small_calibration_deviate_slightly():
    for axis in create_real_axes(create_small_calibration(), np.random.default_rng(0)):
        assert 0.01 < np.linalg.norm(axis.operator_error) / np.linalg.norm(axis.operator) < 0.5


def test_scenes_include_dark_backgrounds_and_follow_the_seed():
    generator = SceneGenerator([np.full((320, 400, 3), 200, np.uint8)], stencil_count=4)
    scenes = generator(96)
    assert scenes.shape == (96, 3, 256, 256)
    assert 0 <= scenes.min() < scenes.max() <= 1 + 1e-5
    dark_fractions = (scenes.amax(1) < 0.02).float().mean((1, 2))
    assert 0.02 < (dark_fractions > 0.7).float().mean() < 0.2
    first, second = ((torch.manual_seed(1), generator(1))[1] for _ in range(2))
    assert torch.equal(first, second)


def test_display_capture_matches_the_optics_simulator():
    colour_matrix = (1.6 * np.eye(3) - 0.2).astype(np.float32)
    calibration = replace(create_small_calibration(), colour_matrix=colour_matrix, gamma=1.8)
    inputs, image = (tensor[0].numpy() for tensor in DisplayCaptureSimulator(calibration)(SCENE_BATCH / 2, 0))
    optics = OpticsSimulator(calibration)
    planes = optics.render_planes(np.ascontiguousarray(image.transpose(1, 2, 0)) ** 1.8)
    planes *= 0.45 / optics.render_planes(np.full((64, 64, 3), 0.2, np.float32)).mean()
    planes -= planes.mean(2, keepdims=True)
    planes -= planes.mean(1, keepdims=True)
    assert planes.std() > 0.007
    assert (inputs - planes).std() == pytest.approx(0.007, rel=0.02)


def test_tiled_ssim_approximates_scikit_image():
    noisy = SCENE_BATCH + 0.05 * torch.randn_like(SCENE_BATCH)
    expected = structural_similarity(SCENE, noisy[0].permute(1, 2, 0).numpy(), data_range=1, channel_axis=-1)
    assert compute_tiled_ssim(noisy, SCENE_BATCH).item() == pytest.approx(expected, abs=0.02)
