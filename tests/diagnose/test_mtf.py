"""Slanted-edge MTF against analytic values."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.optimize import brentq

from flatview.diagnose.mtf import EdgeError, find_edges, measure_edge
from flatview.diagnose.regions import Region
from flatview.simulation.charts import create_edge_chart
from flatview.utils.errors import ParameterError
from support.edges import compute_gaussian_mtf50, create_edge

ANGLES = (2, 5, -8, 14.04, 26.57, 40, 85, 97, 183, -100)  # both orientations and polarities
SHAPE = (64, 64)
ROWS, COLUMNS = np.indices(SHAPE)


@pytest.mark.parametrize("noise", [0, 0.003, 0.01])
@pytest.mark.parametrize("sigma", [0.5, 1, 2, 4, 7])
def test_mtf50_is_within_five_percent_of_the_analytic_value(sigma, noise):
    for seed, angle in enumerate(ANGLES):
        edge = measure_edge(create_edge(sigma, angle, noise=noise, seed=seed))
        assert edge.mtf50 == pytest.approx(compute_gaussian_mtf50(sigma), rel=0.05 if noise else 0.01), angle


@pytest.mark.parametrize("sigma", [0.7, 1.5, 3])
def test_falloff_does_not_bias_mtf50(sigma):
    rng, positions = np.random.default_rng(0), np.indices((96, 96)) / 96
    for angle in ANGLES:
        falloff = np.exp(-np.square(positions - rng.random((2, 1, 1))).sum(axis=0))
        image = create_edge(sigma, angle) * falloff + rng.normal(0, 0.003, falloff.shape)
        assert measure_edge(image).mtf50 == pytest.approx(compute_gaussian_mtf50(sigma), rel=0.05), angle


def test_additive_gradient_does_not_bias_mtf50():
    edge = measure_edge(create_edge(1.5, noise=0.005) + np.linspace(0, 0.2, 96))
    assert edge.mtf50 == pytest.approx(compute_gaussian_mtf50(1.5), rel=0.03)


@pytest.mark.parametrize("halo_fraction", [0.25, -0.3], ids=["halo", "sharpening"])
def test_whole_curve_matches_a_sum_of_two_gaussians(halo_fraction):
    def compute_mtf(frequency):
        core, halo = (np.exp(-2 * (np.pi * sigma * frequency) ** 2) for sigma in (1, 3))
        return (1 - halo_fraction) * core + halo_fraction * halo

    edge = measure_edge((1 - halo_fraction) * create_edge(1) + halo_fraction * create_edge(3))
    np.testing.assert_allclose(edge.mtf, compute_mtf(edge.frequencies), atol=0.02)
    for level, frequency in (0.5, edge.mtf50), (0.1, edge.mtf10):
        assert frequency == pytest.approx(
            brentq(lambda f, level=level: compute_mtf(f) - level, 0, 1), rel=0.02
        )


def test_standard_error_matches_the_scatter_of_noisy_measurements():
    edges = [measure_edge(create_edge(1.5, shape=SHAPE, noise=0.05, seed=seed)) for seed in range(30)]
    values = [edge.mtf50 for edge in edges]
    assert np.mean(values) == pytest.approx(compute_gaussian_mtf50(1.5), rel=0.03)
    assert np.mean([edge.mtf50_error for edge in edges]) == pytest.approx(np.std(values), rel=0.4)
    assert np.mean([edge.snr for edge in edges]) == pytest.approx(0.6 / 0.05, rel=0.1)


@pytest.mark.parametrize(
    ("angle", "direction", "tilt"),
    [(5, "horizontal", 5), (172, "horizontal", -8), (97, "vertical", 7), (0, "horizontal", 0)],
)
def test_geometry_is_reported_in_image_coordinates(angle, direction, tilt):
    image = create_edge(2, angle)
    edge = measure_edge(image, Region(20, 24, 60, 50))
    assert (edge.direction, edge.angle, edge.step) == (
        direction,
        pytest.approx(tilt, abs=0.1),
        pytest.approx(0.6, rel=0.01),
    )
    np.testing.assert_allclose(image[tuple(np.rint(edge.endpoints).astype(int).T)], 0.5, atol=0.07)
    assert np.linalg.norm(np.diff(edge.endpoints, axis=0)) > 45


UNUSABLE_IMAGES = {
    "black": np.zeros(SHAPE),
    "noise": np.random.default_rng(0).random(SHAPE),
    "ramp": COLUMNS / 64 + np.random.default_rng(0).normal(0, 0.02, SHAPE),
    "spot": np.exp(-((ROWS - 32) ** 2 + (COLUMNS - 32) ** 2) / 50),
    "aliased": np.float32(COLUMNS > 31),
    "buried in noise": create_edge(1, shape=SHAPE, noise=0.5),
    "at the border": create_edge(1, shape=SHAPE, offset=30),
    "too small": create_edge(1, shape=(8, 64)),
    "not finite": np.where(ROWS == 3, np.nan, create_edge(1, shape=SHAPE)),
    "bar": create_edge(1, shape=SHAPE, offset=-8) - create_edge(1, shape=SHAPE, offset=8),
    "corner": np.minimum(create_edge(1, 5, SHAPE), create_edge(1, 95, SHAPE)),
}


@pytest.mark.parametrize("name", UNUSABLE_IMAGES)
def test_region_without_one_usable_edge_is_rejected(name):
    with pytest.raises(EdgeError, match="no usable edge: "):
        measure_edge(UNUSABLE_IMAGES[name])


@pytest.mark.parametrize("name", ["black", "noise", "ramp", "spot", "too small"])
def test_search_finds_nothing_in_an_image_without_edges(name):
    with pytest.raises(EdgeError, match="found no straight edge"):
        find_edges(UNUSABLE_IMAGES[name])


@pytest.mark.parametrize("region", [(-1, 0, 30, 30), (40, 40, 30, 30), (5, 5, 0, 30)])
def test_region_outside_the_image_is_rejected(region):
    with pytest.raises(ParameterError, match="64×64 image"):
        measure_edge(create_edge(1, shape=SHAPE), Region(*region))


@pytest.mark.parametrize("shape", [(128, 128), (120, 220)])
def test_search_finds_each_side_of_the_chart_once(shape):
    edges = find_edges(gaussian_filter(create_edge_chart(shape)[..., 0], 2))
    assert sorted(edge.direction for edge in edges) == ["horizontal"] * 2 + ["vertical"] * 2
    for edge in edges:
        assert edge.mtf50 == pytest.approx(compute_gaussian_mtf50(np.sqrt(2**2 + 1 / 12)), rel=0.03)
