import numpy as np
import pytest

from flatview.lightfield.aperture import COMET_CODE
from flatview.lightfield.warp import Layer, ViewSynthesizer
from flatview.optics.calibration import DISPLAY_GAMMA
from flatview.utils.images import to_float32
from support.light_fields import create_planar_views


def test_data_consistency_adds_residual_to_all_views():
    grey = np.full((8, 8, 3), 0.4, np.float32)
    synthesizer = ViewSynthesizer([Layer(grey, grey, np.zeros((8, 8), np.float32))])
    synthesizer.enforce_data_consistency(grey + 0.2, COMET_CODE)
    assert (synthesizer.synthesize_views() == 153).all()


def test_foreground_layer_occludes_and_disoccludes_background():
    back = np.broadcast_to(np.arange(24, dtype=np.float32)[:, None] / 255, (8, 24, 3)).copy()
    front = np.zeros((8, 24, 4), np.float32)
    front[:, 10:14] = 1
    zero, one = np.zeros((8, 24), np.float32), np.ones((8, 24), np.float32)
    synthesizer = ViewSynthesizer([Layer(back, back, zero), Layer(front, front, one)])
    assert synthesizer.synthesize_views()[3, 6, 4, :, 0].tolist() == [*range(7), *[255] * 4, *range(11, 24)]
    assert np.flatnonzero(synthesizer.disparity[4]).tolist() == [10, 11, 12, 13]


def create_planar_synthesizer(image, disparity):
    return ViewSynthesizer([Layer(image, image, np.full(image.shape[:2], disparity, np.float32))])


def test_confidence_scales_difference_of_opposite_views_and_keeps_their_mean():
    synthesizer = create_planar_synthesizer(0.1 + 0.8 * to_float32(create_planar_views(0)[3, 3]), 0.5)
    original = synthesizer.synthesize_views().astype(float)
    confidence = np.tile(np.linspace(0, 1, 80, dtype=np.float32), (64, 1))
    pair_mean = (original + original[::-1, ::-1]) / 2
    expected = pair_mean + confidence[..., None] * (original - pair_mean)
    assert np.abs(synthesizer.synthesize_views(confidence=confidence) - expected).max() <= 1
    assert np.abs(original - expected).max() > 20


@pytest.mark.parametrize("linear", [False, True])
def test_noise_subtraction_keeps_shadow_edges(linear):
    ground_truth = np.tile(np.repeat(np.float32([10, 30]), 16)[:, None], (32, 1, 3))
    noise = np.random.default_rng(0).standard_normal(ground_truth.shape, np.float32)
    image = ((ground_truth + noise) / 255) ** (DISPLAY_GAMMA if linear else 1)
    synthesizer = create_planar_synthesizer(image, 0)
    synthesizer.subtract_noise(image, np.ones((32, 32), np.float32), linear)
    assert (synthesizer.synthesize_views(linear) - ground_truth).std() < 0.75
