import numpy as np
import pytest
from skimage import data

from flatview.lightfield.confidence import compute_confidence
from flatview.utils.images import to_float32
from support.light_field_scenes import SCENE_CONFIGS, compute_gains, render_scene
from support.light_fields import create_planar_views, load_bundled_model


def compute_scene_gains(config, seed):
    photos = [data.astronaut(), data.coffee(), data.chelsea()]
    return compute_gains(load_bundled_model(), render_scene(config, photos, 96, np.random.default_rng(seed)))


@pytest.mark.parametrize(
    ("first", "second", "minimum", "maximum"),
    [(1, 0.95, 0.98, 1), (0.5, -0.5, 0, 0.01), (0.03, 0.01, 0, 0.6)],
)
def test_confidence_needs_large_disparities_that_agree(first, second, minimum, maximum):
    image = to_float32(create_planar_views(0)[3, 3])
    confidence = compute_confidence(image, *(np.full((64, 80), d, np.float32) for d in (first, second)))
    assert minimum <= confidence.min() <= confidence.max() <= maximum


@pytest.mark.parametrize("seed", [0, 7])
def test_shrinkage_limits_loss_on_translucent_scene_near_focus(seed):
    config = SCENE_CONFIGS["translucent, near focus"]._replace(view_noise=(0.01, 0.015))
    gains = compute_scene_gains(config, seed)
    assert gains.one_pass < -0.5
    assert gains.with_shrinkage > -0.4


def test_shrinkage_keeps_gain_at_large_disparity():
    gains = compute_scene_gains(SCENE_CONFIGS["large disparity"], 0)
    assert gains.with_shrinkage > gains.one_pass - 0.2 > 3
