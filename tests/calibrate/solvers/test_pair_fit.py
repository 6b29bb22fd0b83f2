from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flatview.calibrate.solvers.pair_fit import fit_pairs
from flatview.io.datasets import list_pairs
from flatview.optics.bayer import BAYER_ORDERS
from flatview.optics.measurement import measure
from flatview.optics.radiometry import compute_light_weights
from support.cameras import create_small_calibration
from support.pairs import compute_held_out_correlation, simulate_pairs
from support.rigs import compute_model_error


def create_mask(seed=0, **changes):
    return create_small_calibration(seed, margins=(2, 2), **changes)


def fit_simulated_pairs(ground_truth, count=6):
    captures, images = zip(*simulate_pairs(ground_truth, count), strict=True)
    return fit_pairs(captures, [image**2.2 for image in images])


@settings(max_examples=6)
@given(
    seed=st.integers(0, 99),
    slope=st.floats(0.3, 0.8),
    signs=st.tuples(st.sampled_from([1, -1]), st.sampled_from([1, -1])),
    angle=st.floats(-1, 1),
    falloff=st.floats(0, 1.4),
    bayer=st.sampled_from(BAYER_ORDERS),
)
def test_estimates_slopes_angle_and_bayer_order(seed, slope, signs, angle, falloff, bayer):
    mask = create_mask(seed, slope=slope, angle=angle, falloff=falloff, bayer=bayer)
    ground_truth = replace(mask, left=mask.left[..., :: signs[0]], right=mask.right[..., :: signs[1]])
    result = fit_simulated_pairs(ground_truth)
    assert result.slopes == pytest.approx([slope * sign for sign in signs], abs=0.01)
    assert result.calibration.angle == pytest.approx(angle, abs=0.03)
    assert result.calibration.bayer == bayer
    assert result.calibration.colour_matrix is None
    assert compute_model_error(result.calibration, ground_truth) < 0.06


def test_recovers_physical_scale_and_falloff():
    ground_truth = create_mask(falloff=1.2)
    actual, expected = (
        compute_light_weights(calibration.left)[1, 0] * compute_light_weights(calibration.right)[1, 0]
        for calibration in (fit_simulated_pairs(ground_truth).calibration, ground_truth)
    )
    assert actual[4:-4] == pytest.approx(expected[4:-4], rel=0.15)


def test_fits_planes_without_subpixel_offsets():
    mask = create_mask()
    ground_truth = replace(mask, left=mask.left[[0, 0, 0, 0]], right=mask.right[[0, 0, 0, 0]])
    assert compute_model_error(fit_simulated_pairs(ground_truth).calibration, ground_truth) < 0.05


def test_estimates_colour_crosstalk():
    expected = np.linalg.inv([[0.75, 0.2, 0.05], [0.1, 0.75, 0.15], [0.05, 0.25, 0.7]]).astype(np.float32)
    result = fit_simulated_pairs(replace(create_mask(), colour_matrix=expected), 8)
    assert result.calibration.colour_matrix == pytest.approx(expected, abs=0.05)


def test_residual_correction_follows_a_mask_outside_the_axis_model():
    mask = create_mask()
    shading = 1 + 0.4 * np.outer(np.linspace(-1, 1, mask.crop_shape[0]), np.linspace(-1, 1, 64))
    ground_truth = replace(mask, left=mask.left * shading.astype(np.float32))
    estimate = fit_simulated_pairs(ground_truth, 16).calibration
    assert compute_model_error(estimate, ground_truth) < 0.6 * compute_model_error(mask, ground_truth)


def test_accepts_cropped_planes():
    ground_truth = create_mask()
    captures, images = zip(*simulate_pairs(ground_truth, 4), strict=True)
    planes = [measure(raw, ground_truth, precise=True).planes for raw in captures]
    assert (
        compute_model_error(fit_pairs(planes, [image**2.2 for image in images]).calibration, ground_truth)
        < 0.06
    )


def test_two_real_pairs_predict_the_third(shared_data):
    pairs = list_pairs(shared_data / "rice")
    assert compute_held_out_correlation(pairs, pairs[2]) > 0.96
