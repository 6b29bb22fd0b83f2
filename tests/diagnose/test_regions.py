"""Line profiles and region statistics."""

import numpy as np
import pytest

from flatview.diagnose.regions import compute_peak_width, compute_statistics, sample_line_profile


def test_oblique_profile_of_a_plane_is_exact():
    rows, columns = np.indices((40, 50), np.float32)
    profile = sample_line_profile(np.dstack([rows, columns, rows - columns]), (32.5, 4), (2.5, 44))
    assert profile.distances.tolist() == list(range(51))
    expected = np.column_stack([profile.points, profile.points @ (1, -1)])
    np.testing.assert_allclose(profile.rgb, expected, atol=1e-4)


def test_peak_width_is_the_fwhm_and_is_absent_for_a_step():
    distances = np.arange(60.0)
    assert compute_peak_width(distances, 3 + np.exp(-0.5 * ((distances - 30.3) / 4) ** 2)) == pytest.approx(
        4 * 2.355, rel=0.01
    )
    assert compute_peak_width(distances, np.tanh(distances - 30)) is None
    assert compute_peak_width(distances[:1], np.ones(1)) is None


def test_statistics_keep_negative_values_and_accept_one_pixel():
    assert compute_statistics(np.float32([[-1, 1, 3]])) == (1, 2, -1, 3, 3)
    assert compute_statistics(np.float32([[2]])) == (2, 0, 2, 2, 1)
