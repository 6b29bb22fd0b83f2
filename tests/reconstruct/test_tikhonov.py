import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flatview
from flatview.benchmarks.baseline import create_plain_tikhonov
from flatview.optics.measurement import measure
from flatview.reconstruct.base import PreparedFrame
from flatview.reconstruct.registry import create_operator
from flatview.reconstruct.tikhonov import TikhonovReconstructor, get_default_weight
from flatview.simulation.sensor import simulate_capture
from support.cameras import compute_correlation, create_small_calibration, load_scene, reconstruct_image


@given(st.floats(-5, -1))
def test_solution_satisfies_normal_equations(exponent):
    operator, weight = create_operator(calibration := create_small_calibration()), 10**exponent
    measurement = measure(simulate_capture(load_scene(calibration), calibration), calibration, precise=True)
    solution = TikhonovReconstructor(operator, weight).solve(PreparedFrame(measurement))
    target = operator.adjoint(measurement.centred_planes)
    gradient = operator.adjoint(operator.forward(solution)) + weight * solution - target
    assert np.linalg.norm(gradient) < 5e-3 * np.linalg.norm(target)


@pytest.mark.parametrize("changes", [{}, {"angle": -0.9, "bayer": "RGGB"}, {"slope": -0.7, "angle": 0}])
def test_image_matches_plain_equation_8(changes):
    calibration = create_small_calibration(**changes)
    raw = simulate_capture(load_scene(calibration), calibration)
    image = reconstruct_image(calibration, raw, "tikhonov", lam=3e-4)
    assert (image.shape, image.dtype, image.max(), image.min()) == ((64, 64, 3), np.float32, 1, 0)
    assert compute_correlation(image, create_plain_tikhonov(calibration, 3e-4)(raw)) > 0.995


def test_image_matches_plain_equation_8_on_real_captures(shared_data):
    calibration = flatview.load_calibration(shared_data / "rice" / "flatcam_prototype2_calibdata.mat")
    assert get_default_weight(create_operator(calibration)) == 3e-4
    actual, expected = (
        flatview.reconstructor("tikhonov", calibration),
        create_plain_tikhonov(calibration, 3e-4),
    )
    for frame in flatview.open_frames(shared_data / "rice" / "captures"):
        assert compute_correlation(actual(frame), expected(frame.raw)) > 0.995


@pytest.mark.parametrize("method", ["tikhonov", "tv"])
@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf")])
def test_invalid_regularization_weight_is_rejected(method, weight):
    with pytest.raises(flatview.FlatviewError, match=f"lam is {weight}; expected"):
        flatview.reconstructor(method, create_small_calibration(), lam=weight)
