"""The public operator, preprocessing and simulator."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

import flatview
from flatview.io.images import write_image
from flatview.simulation.sensor import add_sensor_defects
from support.cameras import compute_correlation, create_small_calibration, load_scene

CALIBRATION = create_small_calibration()
SCENE = load_scene(CALIBRATION)


def test_operator_passes_the_adjoint_test_with_batch_axes():
    operator, rng = flatview.create_operator(CALIBRATION), np.random.default_rng(0)
    scene, measurement = (
        rng.normal(size=(2, *shape)) for shape in (operator.input_shape, operator.output_shape)
    )
    expected = np.vdot(scene, deepcopy(operator).adjoint(measurement))
    assert np.vdot(operator.forward(scene), measurement) == pytest.approx(expected, rel=1e-9)


def test_operator_passes_the_gradient_check_in_torch():
    operator, generator = flatview.create_operator(CALIBRATION), torch.Generator().manual_seed(0)
    scene = torch.rand(operator.input_shape, dtype=torch.float64, generator=generator, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: operator.adjoint(operator.forward(x)), scene, fast_mode=True)
    np.testing.assert_allclose(
        operator.forward(scene).detach(), operator.forward(scene.detach().numpy()), atol=1e-9
    )
    assert operator.convert_to_image(scene).shape == (64, 64, 3)
    with pytest.raises(flatview.ParameterError, match="floating point"):
        operator.forward(scene.long())


def test_operator_and_measurement_reproduce_the_linear_tikhonov_image():
    frame, operator = (
        flatview.simulate_frame(SCENE, CALIBRATION, linear=True),
        flatview.create_operator(CALIBRATION),
    )
    measurement, weight = flatview.preprocess_frame(frame, CALIBRATION), 0.01 * operator.norm**2
    assert (measurement.shape, measurement.dtype) == (operator.output_shape, np.float32)
    assert max(np.abs(measurement.mean(axis)).max() for axis in (1, 2)) < 1e-5
    image = operator.convert_to_image(
        operator.solve_proximal(np.zeros(operator.input_shape), measurement, 1 / weight)
    )
    expected = flatview.reconstructor("tikhonov", CALIBRATION, output="linear", lam=weight)(frame)
    assert np.linalg.norm(image - expected) < 0.03 * np.linalg.norm(expected)
    assert flatview.preprocess_frame([frame] * 2, CALIBRATION).shape == (2, *operator.output_shape)


def test_simulator_crops_and_decodes_an_image_file(tmp_path):
    write_image(
        tmp_path / "wide.png", np.pad(SCENE ** (1 / 2.2), ((0, 0), (20, 20), (0, 0)), constant_values=1)
    )
    from_file = flatview.simulate_frame(tmp_path / "wide.png", CALIBRATION, noise=0, level=None)
    from_light = flatview.simulate_frame(np.minimum(SCENE, 1), CALIBRATION, noise=0, level=None, linear=True)
    np.testing.assert_allclose(from_file.raw, from_light.raw, atol=2e-3)
    assert compute_correlation(flatview.reconstructor("tikhonov", CALIBRATION)(from_file), SCENE) > 0.7


def test_simulator_has_the_chosen_noise_level_and_sensor_defects():
    clean, noisy = (
        flatview.simulate_frame(SCENE, CALIBRATION, linear=True, noise=noise, level=0.3)
        for noise in (0, 0.02)
    )
    assert (clean.raw.mean(), np.std(noisy.raw - clean.raw)) == pytest.approx((0.3, 0.02), rel=0.02)
    defective = replace(add_sensor_defects(CALIBRATION), hot_pixels=None)
    frame = flatview.simulate_frame(SCENE, defective, linear=True, noise=0, level=0.3)
    expected = flatview.preprocess_frame(clean, CALIBRATION)
    np.testing.assert_allclose(flatview.preprocess_frame(frame, defective), expected, atol=1e-4)
