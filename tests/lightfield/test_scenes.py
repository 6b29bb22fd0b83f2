import numpy as np
import pytest
from skimage import data

from flatview.lightfield.scenes import crop_random_scene, render_random_scene
from flatview.lightfield.views import LightField, estimate_disparity
from support.light_fields import create_planar_views


@pytest.mark.parametrize("seed", range(4))
def test_rendered_scene_disparity_matches_its_views(seed):
    scene = render_random_scene([data.astronaut()], 48, np.random.default_rng(seed))
    assert np.median(np.abs(estimate_disparity(scene.views) - scene.disparity)) < 0.06


@pytest.mark.parametrize("seed", range(4))
def test_cropped_scene_disparity_matches_its_views(seed):
    source = LightField(create_planar_views(0.8, 80, 80), np.full((80, 80), 0.8, np.float32))
    scene = crop_random_scene(source, 32, np.random.default_rng(seed))
    assert np.median(np.abs(estimate_disparity(scene.views) - scene.disparity)) < 0.06
