import numpy as np
import pytest
import torch

from flatview.io.datasets import list_pairs
from flatview.training.config import Preset, TrainingConfig
from flatview.training.networks.paper import (
    Generator,
    GeneratorConfig,
    compute_psf_slope,
    create_random_toeplitz,
)
from flatview.training.tasks.paper_presets import create_paper_task
from flatview.training.trainer import RunConfig, Step, train_task
from flatview.utils.progress import ignore_progress
from support.cameras import compute_correlation, create_small_calibration


def create_task(pair_set, preset, **hyperparameters):
    torch.manual_seed(0)
    calibration = None if preset is Preset.proposed_r else create_small_calibration()
    pairs = list_pairs(pair_set.directory)
    config = TrainingConfig(
        preset, pairs, [], calibration, hyperparameters=hyperparameters, width=4, scene_size=64
    )
    return create_paper_task(config, 0, ignore_progress)[0]


def create_step(number=0):
    return Step(number, 0.0, np.random.default_rng(0), torch.device("cpu"))


def test_default_generator_has_the_published_59_million_parameters():
    with torch.device("meta"):
        generator = Generator()
        assert generator(torch.zeros(2, 4, 500, 620)).shape == (2, 3, 256, 256)
    assert round(sum(parameter.numel() for parameter in generator.parameters()) / 1e6) == 59


def test_generator_accepts_odd_scene_sizes():
    generator = Generator(GeneratorConfig(2, (40, 50), (35, 41)))
    assert generator(torch.rand(1, 4, 40, 50)).shape == (1, 3, 35, 41)


def test_random_toeplitz_is_constant_along_the_slope():
    phi = create_random_toeplitz(120, 64, 0.5, np.random.default_rng(0))
    assert compute_correlation(phi[1:, 2:], phi[:-1, :-2]) > 0.999
    assert compute_correlation(phi[:-1, 2:], phi[1:, :-2]) < 0.5


def test_psf_slope_follows_from_similar_triangles():
    # A 256 mm image has 1 mm pixels. At 1:100 their PSFs are 10 µm apart, which is one Bayer tile of 2×5 µm.
    slope = compute_psf_slope(gap_mm=2, distance_mm=200, image_width_mm=256, pixel_um=5, scene_size=256)
    assert slope == pytest.approx(1)


def test_proposed_t_starts_from_the_calibration_with_the_published_schedule(pair_set, random_vgg):
    task = create_task(pair_set, Preset.proposed_t)
    inversion = task.network["generator"].inversion
    assert np.allclose(inversion.right.detach(), create_small_calibration().right.mean(axis=0))
    assert {group["lr"] for optimizer in task.optimizers for group in optimizer.param_groups} == {1e-4}
    factors = [task.get_learning_rate_factor(create_step(number)) for number in (0, 4999, 5000, 10_000)]
    assert factors == [1, 1, 0.5, 0.25]
    assert TrainingConfig(Preset.proposed_t).default_steps == 45_000
    assert TrainingConfig(Preset.proposed_r).default_steps == 60_000


def test_loss_weights_match_equation_6(pair_set, random_vgg):
    def compute_loss(**hyperparameters):
        task = create_task(pair_set, Preset.naive, **hyperparameters)
        return next(task.compute_losses(create_step()))[1].item()

    mse = compute_loss(perceptual_weight=0, adversarial_weight=0)
    perceptual = compute_loss(perceptual_weight=1, adversarial_weight=0) - mse
    adversarial = compute_loss(perceptual_weight=0, adversarial_weight=1) - mse
    assert min(mse, perceptual, adversarial) > 0.01
    assert compute_loss() == pytest.approx(mse + 1.2 * perceptual + 0.6 * adversarial, rel=1e-5)
    assert compute_loss(warm_up_fraction=0.5) == mse


def test_step_updates_generator_and_discriminator(pair_set, random_vgg, tmp_path):
    task = create_task(pair_set, Preset.proposed_t, batch_size=2)
    initial = {name: parameter.detach().clone() for name, parameter in task.network.named_parameters()}
    train_task(task, RunConfig(tmp_path, 1, accelerator="cpu", checkpoint_count=0))
    unchanged = [name for name, value in task.network.named_parameters() if torch.equal(value, initial[name])]
    assert all(name.endswith("bias") for name in unchanged)  # batch norm cancels a preceding bias


def test_proposed_r_learns_the_inversion_from_pairs_alone(pair_set, tmp_path):
    hyperparameters = {
        "perceptual_weight": 0,
        "adversarial_weight": 0,
        "learning_rate": 5e-3,
        "batch_size": 2,
    }
    task = create_task(pair_set, Preset.proposed_r, **hyperparameters)
    phi = create_small_calibration().left.mean(axis=0)[3:-3]  # Proposed-R crops a wider margin

    def compute_diagonal_fraction():
        energy = np.square(task.network["generator"].inversion.left.detach().numpy().T @ phi)
        return np.tril(np.triu(energy, -5), 5).sum() / energy.sum()

    initial_fraction = compute_diagonal_fraction()
    train_task(task, RunConfig(tmp_path, 60, accelerator="cpu", mixed_precision=False, checkpoint_count=0))
    assert compute_diagonal_fraction() > 1.3 * initial_fraction
