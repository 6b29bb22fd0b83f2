"""Properties of every registered forward operator."""

import numpy as np
import pytest
import torch

from flatview.optics.measurement import Measurement
from flatview.reconstruct.registry import FORWARD_MODELS, create_operator
from flatview.utils.errors import ShapeError
from support.cameras import create_small_calibration
from support.psf_cameras import create_psf_test_calibration

CALIBRATION_FACTORIES = {
    "Calibration": create_small_calibration,
    "ConvolutionCalibration": create_psf_test_calibration,
}


@pytest.fixture(params=FORWARD_MODELS)
def operator(request):
    return create_operator(CALIBRATION_FACTORIES[request.param]())


def create_operands(operator, batch_shape=()):
    rng, shapes = np.random.default_rng(0), (operator.input_shape, operator.output_shape)
    return [rng.standard_normal((*batch_shape, *shape), np.float32) for shape in shapes]


@pytest.mark.parametrize("batch_shape", [(), (3,), (2, 1)])
def test_adjoint_satisfies_inner_product_identity(operator, batch_shape):
    scene, noise = create_operands(operator, batch_shape)
    measurement = operator.forward(scene) + operator.norm * noise
    expected = np.vdot(operator.forward(scene), measurement)
    assert np.vdot(scene, operator.adjoint(measurement)) == pytest.approx(expected, rel=1e-4)


def test_batch_items_are_independent(operator):
    scenes, _ = create_operands(operator, (2,))
    np.testing.assert_allclose(operator.forward(scenes)[1], operator.forward(scenes[1]), atol=1e-5)


def test_proximal_step_satisfies_optimality_condition(operator):
    scene, measurement = create_operands(operator, (2,))
    step_size = 10 / operator.norm**2
    solution = operator.solve_proximal(scene, measurement, step_size)
    gradient = step_size * operator.adjoint(operator.forward(solution) - measurement) + solution - scene
    assert np.linalg.norm(gradient) < 1e-3 * np.linalg.norm(solution - scene)


def test_norm_bounds_the_gain(operator):
    scene, _ = create_operands(operator)
    for _ in range(30):
        scene = operator.adjoint(operator.forward(scene / np.linalg.norm(scene)))
    assert 0.5 * operator.norm < np.sqrt(np.linalg.norm(scene)) < 1.001 * operator.norm


def test_torch_matches_numpy_and_passes_gradient_check(operator):
    scene, measurement = create_operands(operator)
    for method, operands in (
        (operator.forward, [scene]),
        (operator.adjoint, [measurement]),
        (lambda *arrays: operator.solve_proximal(*arrays, 1.0), [scene, measurement]),
    ):
        tensors = [torch.tensor(operand, dtype=torch.float64, requires_grad=True) for operand in operands]
        np.testing.assert_allclose(method(*tensors).detach(), method(*operands), atol=1e-4)
        assert torch.autograd.gradcheck(method, tensors, fast_mode=True)


def test_wrong_operand_shape_is_rejected(operator):
    with pytest.raises(ShapeError, match="expected"):
        operator.forward(np.zeros((5, 6, 3), np.float32))


def test_null_space_coefficients_measure_noise_and_not_scene():
    operator = create_operator(create_small_calibration())
    planes = 0.5 + operator.forward(np.random.default_rng(0).random(operator.input_shape, np.float32))
    noise = np.random.default_rng(1).normal(0, 0.004, planes.shape).astype(np.float32)
    clean, noisy = operator.project(Measurement(np.stack([planes, planes + noise]))).noise
    assert clean.max() < 1e-4
    np.testing.assert_allclose(noisy, 0.004, 0.2)
