import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flatview.evaluation.metrics import compute_scores
from flatview.optics.measurement import Measurement, measure
from flatview.reconstruct.base import PreparedFrame
from flatview.reconstruct.registry import create_operator
from flatview.reconstruct.tikhonov import TikhonovReconstructor
from flatview.reconstruct.tv import TVReconstructor, compute_divergence, compute_gradient
from flatview.simulation.sensor import simulate_capture
from support.cameras import create_small_calibration, load_scene, reconstruct_image

CALIBRATION = create_small_calibration()
OPERATOR = create_operator(CALIBRATION)
SCENE = load_scene(CALIBRATION)
RAW = simulate_capture(SCENE, CALIBRATION)
FRAME = PreparedFrame(measure(RAW, CALIBRATION))


@pytest.mark.parametrize("gamma", [1, 2.2])
def test_tv_outperforms_tikhonov_at_its_best_weight(gamma):
    def score(reconstructor):
        image = np.maximum(reconstructor.reconstruct_frame(FRAME).image, 0)
        return compute_scores((image / image.max()) ** (1 / gamma), SCENE ** (1 / gamma))

    weights = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
    best = np.max([score(TikhonovReconstructor(OPERATOR, weight)) for weight in weights], axis=0)
    assert np.all(score(TVReconstructor(OPERATOR)) > best + np.array([0.5, 0.02]))


def test_default_iteration_count_converges():
    default, converged = (
        TVReconstructor(OPERATOR, iteration_count=count).solve(FRAME) for count in (60, 600)
    )
    assert np.linalg.norm(default - converged) < 0.05 * np.linalg.norm(converged)


def test_larger_weight_reduces_variation():
    images = (reconstruct_image(CALIBRATION, RAW, "tv", lam=weight) for weight in (0.2, 1, 5))
    variations = [np.abs(np.diff(image, axis=0)).mean() for image in images]
    assert variations[0] > variations[1] > variations[2]


@settings(max_examples=5)
@given(st.floats(0.05, 20))
def test_solution_is_proportional_to_exposure(exposure):
    planes, solve = FRAME.measurement.planes, TVReconstructor(OPERATOR).solve
    scaled, expected = (
        solve(PreparedFrame(Measurement(planes * np.float32(gain)))) for gain in (exposure, 1)
    )
    assert np.allclose(scaled / exposure, expected, atol=2e-3)


def test_divergence_is_negative_adjoint_of_gradient():
    first, second = np.random.default_rng(0).normal(size=(2, 4, 5, 7))
    gradient, field = np.zeros((2, 2, 4, 5, 7))
    compute_gradient(first, gradient)
    compute_gradient(second**2, field)
    assert np.vdot(gradient, field) == pytest.approx(-np.vdot(first, compute_divergence(field)))
