import numpy as np
import pytest
import torch
from skimage import data

from flatview.io.images import write_image
from flatview.lightfield.aperture import COMET_CODE, encode_views
from flatview.lightfield.training import pool
from flatview.lightfield.training.batches import (
    augment_colours,
    encode_batch,
    sample_batch,
    stack_scenes,
)
from flatview.lightfield.training.code import compute_sharpness
from flatview.lightfield.training.layers import Prediction
from flatview.lightfield.training.sweep import (
    PLANE_DISPARITIES,
    compute_plane_weights,
    compute_wiener_filters,
)
from flatview.lightfield.views import LightField
from flatview.lightfield.warp import Layer, ViewSynthesizer
from flatview.training.trainer import Step
from flatview.utils.images import to_float32
from support.light_fields import create_planar_views


def to_batch(image):
    return torch.from_numpy(np.atleast_3d(to_float32(image))).permute(2, 0, 1)[None]


@pytest.fixture
def scenes():
    return stack_scenes([LightField(create_planar_views(1, 32, 32), np.ones((32, 32), np.float32))])


def test_sharpness_schedules_match_paper():
    assert [compute_sharpness("linear", t / 200_000) for t in (0, 999, 1000, 5000)] == [1, 1, 1.2, 2]
    assert compute_sharpness("quadratic", 80_000 / 200_000) == pytest.approx(5)


def test_training_warp_matches_inference_warp():
    rng = np.random.default_rng(0)
    layers = [
        Layer(*rng.random((2, 20, 24, channels), np.float32), 2 * rng.random((20, 24), np.float32) - 1)
        for channels in (3, 4)
    ]
    prediction = Prediction([Layer(*map(to_batch, layer)) for layer in layers])
    synthesizer = ViewSynthesizer(layers)
    error = prediction.synthesize_views(np.array([12])) - to_batch(synthesizer.synthesize_view(12))
    assert error[..., 4:-4, 4:-4].abs().max() < 0.05
    assert torch.allclose(prediction.disparity, to_batch(synthesizer.disparity))


def test_flips_and_transposition_preserve_disparity(scenes):
    rng = np.random.default_rng(0)
    views = torch.cat([sample_batch(scenes, np.array([[24, 25]]), rng).views for _ in range(100)])
    assert len(views.unique(dim=0)) == 8
    assert torch.equal(views[:, 1, :, :, :-1], views[:, 0, :, :, 1:])


def test_noise_and_colour_augmentation_are_independent_per_scene(scenes):
    torch.manual_seed(0)
    views, rng = scenes.views.repeat(6, 1, 1, 1, 1) / 255, np.random.default_rng(0)
    noiseless = to_batch(encode_views(create_planar_views(1, 32, 32), COMET_CODE, noise=0))
    errors = (encode_batch(views, torch.from_numpy(COMET_CODE).flatten(), rng) - noiseless).std((1, 2, 3))
    assert 1.3 * errors.min() < errors.max() < 0.03
    augmented = augment_colours(views, rng)
    assert len(augmented.unique(dim=0)) == 6
    assert 0 <= augmented.min() <= augmented.max() <= 1 + 1e-6
    assert torch.allclose(augmented[:, 25, :, :, :-1], augmented[:, 24, :, :, 1:], atol=1e-6)


def test_wiener_filter_of_true_plane_has_lowest_error():
    views = create_planar_views(PLANE_DISPARITIES[11])
    coded, centre = (to_batch(image)[:, 1:2] for image in (encode_views(views, COMET_CODE), views[3, 3]))
    details = torch.conv2d(coded, compute_wiener_filters(torch.from_numpy(COMET_CODE)))
    assert (details - (centre - coded)[..., 10:-10, 10:-10]).square().mean((0, 2, 3)).argmin() == 11


def test_plane_weights_interpolate_disparity():
    disparity = torch.linspace(-2.4, 2.4, 25).reshape(1, 1, 5, 5)
    weighted_planes = compute_plane_weights(disparity) * torch.tensor(PLANE_DISPARITIES)[:, None, None]
    assert torch.allclose(weighted_planes.sum(1, keepdim=True), disparity, atol=1e-5)


def test_scene_pool_replaces_oldest_scenes_and_is_reproducible_on_resume(tmp_path, monkeypatch):
    photo_paths = [tmp_path / "a.png", tmp_path / "b.png"]
    for path in photo_paths:
        write_image(path, data.chelsea()[100:196, 150:246])
    monkeypatch.setattr(pool, "MAX_POOL_BYTES", 2 * 49 * 3 * 32 * 32)
    monkeypatch.setattr(pool, "CHUNK_SIZE", 1)

    def get_views(scene_pool, progress, rank=0):
        return scene_pool.get_scenes(Step(0, progress, None, torch.device("cpu"), rank)).views.clone()

    uninterrupted, resumed, second_rank = (pool.ScenePool(photo_paths, [], 6, 32, seed=0) for _ in range(3))
    history = [get_views(uninterrupted, progress) for progress in np.arange(0, 1, 0.125)]
    assert {len(views) for views in history} == {2}
    assert list(map(torch.equal, history[0], history[2])) == [False, True]
    assert len(torch.cat(history).unique(dim=0)) == 6
    assert torch.equal(get_views(resumed, 0.875), history[-1])
    assert not torch.equal(get_views(second_rank, 0.875, rank=1), history[-1])
