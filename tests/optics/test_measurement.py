from dataclasses import replace

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from flatview.optics.bayer import BAYER_ORDERS, convert_rgb_to_planes, get_plane_views, interleave_planes
from flatview.optics.measurement import measure
from flatview.optics.preprocessing import rotate_and_crop, subtract_means
from flatview.optics.products import apply_separable
from flatview.simulation.optics import OpticsSimulator
from flatview.utils.errors import ShapeError
from support.cameras import compute_correlation, create_small_calibration, load_scene


@pytest.mark.parametrize(
    ("order", "expected"),
    [("BGGR", [0, 1, 2, 3]), ("GBRG", [1, 0, 3, 2]), ("GRBG", [2, 3, 0, 1]), ("RGGB", [3, 2, 1, 0])],
)
def test_plane_order_is_b_gb_gr_r(order, expected):
    assert [view.item() for view in get_plane_views(np.array([[0, 1], [2, 3]]), order)] == expected


@given(
    st.integers(0, 99),
    st.sampled_from(BAYER_ORDERS),
    st.floats(-8, 8),
    st.sampled_from([np.uint8, np.uint16]),
)
def test_rotation_and_crop_match_scipy(seed, order, angle, dtype):
    maximum = np.iinfo(dtype).max
    noise = np.random.default_rng(seed).uniform(0, maximum, (4, 250, 90))
    planes = scipy.ndimage.gaussian_filter(noise, (0, 2, 2)).astype(dtype)
    expected = scipy.ndimage.rotate(planes / maximum, angle, (1, 2), reshape=False, order=1, mode="nearest")
    actual = rotate_and_crop(
        interleave_planes(planes, order), order, angle, (230, 70), thread_count=1 + seed % 2
    )
    np.testing.assert_allclose(actual, expected[:, 10:240, 10:80], atol=2e-3)


def test_mean_subtraction_leaves_separable_term_of_binary_mask():
    rng = np.random.default_rng(0)
    left, right, scene = (
        rng.choice([-1.0, 1.0], (30, 8)),
        rng.choice([-1.0, 1.0], (40, 9)),
        rng.random((8, 9)),
    )
    transmitted = np.einsum("iajb,ab->ij", (1 + np.multiply.outer(left, right)) / 2, scene)
    expected = apply_separable(left - left.mean(0), scene, right - right.mean(0)) / 2
    np.testing.assert_allclose(subtract_means(transmitted), expected, atol=1e-12)


@pytest.mark.parametrize("order", BAYER_ORDERS)
def test_measurement_matches_forward_model(order):
    calibration = create_small_calibration(bayer=order, angle=-0.7)
    scene = load_scene(calibration)
    actual = measure(
        OpticsSimulator(calibration).render_mosaic(scene), calibration, precise=True
    ).centred_planes
    expected = apply_separable(calibration.left, convert_rgb_to_planes(scene), calibration.right)
    assert compute_correlation(actual, expected) > 0.999


def test_dark_gain_and_hot_pixels_are_corrected():
    rng, calibration = np.random.default_rng(0), create_small_calibration()
    dark = rng.uniform(0, 0.1, calibration.sensor_shape).astype(np.float32)
    gain = rng.uniform(0.8, 1.2, calibration.sensor_shape).astype(np.float32)
    hot_pixels = np.array([[0, 0], [100, 51], [205, 200], [206, 17], [255, 319]])
    raw = ((0.5 * gain + dark) * 65535).astype(np.uint16)
    raw[tuple(hot_pixels.T)] = 65535
    planes = measure(raw, replace(calibration, dark=dark, gain=gain, hot_pixels=hot_pixels)).planes
    np.testing.assert_allclose(planes, 0.5, atol=1e-4)


def test_shape_error_names_both_shapes():
    with pytest.raises(ShapeError, match=r"is 320×256, but .* 256×320"):
        measure(np.zeros((320, 256), np.uint16), create_small_calibration())


def test_calibration_arrays_are_read_only_copies():
    left = create_small_calibration().left.copy()
    calibration = replace(create_small_calibration(), left=left, dark=np.zeros((256, 320), np.float32))
    left *= 2
    np.testing.assert_array_equal(calibration.left, create_small_calibration().left)
    for array in (calibration.left, calibration.right, calibration.dark):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
