"""The public resolution measurements."""

import numpy as np
import pytest
from scipy.special import ndtr

import flatview
from support.cameras import create_small_calibration


def test_mtf50_of_a_gaussian_edge_is_the_analytic_value(tmp_path):
    (rows, columns), sigma, angle = np.indices((96, 96)) - 48, 1.5, np.radians(6)
    np.save(tmp_path / "edge.npy", 0.2 + ndtr((columns * np.cos(angle) + rows * np.sin(angle)) / sigma))
    for region in (None, (20, 20, 56, 56)):
        edge = flatview.measure_mtf(tmp_path / "edge.npy", region)
        assert edge["mtf50"] == pytest.approx(np.sqrt(np.log(2) / 2) / (np.pi * sigma), rel=0.05)


def test_stronger_regularization_predicts_less_noise_and_resolution():
    calibration = create_small_calibration()
    weights = np.array([1e-3, 0.1]) * flatview.create_operator(calibration).norm ** 2
    (sharp,), (smooth,) = (flatview.predict_resolution(calibration, lam=lam, grid_size=1) for lam in weights)
    assert smooth["noise"] < sharp["noise"]
    assert smooth["horizontal"]["mtf50"] < sharp["horizontal"]["mtf50"]
