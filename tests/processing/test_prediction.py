"""Predicted resolution and noise, against edges that are measured on simulated frames."""

from dataclasses import replace

import numpy as np
import pytest

from flatview.diagnose.mtf import measure_edge
from flatview.diagnose.regions import select_channel
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.processing.prediction import predict_field
from flatview.simulation.charts import create_stripe_chart
from flatview.simulation.sensor import add_sensor_defects, simulate_capture
from flatview.utils.errors import ParameterError
from support.cameras import create_small_calibration
from support.edges import create_edge
from support.psf_cameras import ROI, SHAPE, create_psf_test_calibration, render_capture


def create_tikhonov(calibration):
    pipeline = Pipeline(PipelineConfig(calibration))
    return pipeline, pipeline.create_reconstructor("tikhonov")


def reconstruct_luminance(pipeline, reconstructor, raw):
    return select_channel(pipeline.tone_mapper.render_linear(pipeline.reconstruct_frame(raw, reconstructor)))


@pytest.mark.parametrize(("direction", "angle"), [("horizontal", -7), ("vertical", 98)])
def test_flatcam_prediction_matches_another_edge_on_the_simulated_sensor(direction, angle):
    setup = create_tikhonov(calibration := add_sensor_defects(create_small_calibration()))
    centre = predict_field(*setup)[4]
    scene = np.dstack([create_edge(0.29, angle, calibration.scene_shape, (0.15, 0.6)).astype(np.float32)] * 3)
    images = [
        reconstruct_luminance(*setup, simulate_capture(scene, calibration, seed=seed)) for seed in range(4)
    ]
    edge, noise = (
        measure_edge(images[0], centre.region),
        np.var(images, axis=0, ddof=1)[centre.region.slices].mean() ** 0.5,
    )
    assert edge.mtf50 == pytest.approx(centre.edges[direction].mtf50, rel=0.1)
    assert edge.step == pytest.approx(centre.step, rel=0.15)
    assert noise == pytest.approx(centre.noise, rel=0.15)


def test_convolution_prediction_matches_independently_rendered_frames():
    setup = create_tikhonov(calibration := create_psf_test_calibration())
    (point,) = predict_field(*setup, grid_size=1, noise_std=0.003)
    top, left, height, width = ROI
    light = np.zeros((*SHAPE, 3), np.float32)
    light[top : top + height, left : left + width] = create_stripe_chart(calibration.scene_shape, 1, 1)
    first, second = (
        reconstruct_luminance(*setup, render_capture(light, noise=0.003, seed=seed)) for seed in (1, 2)
    )
    assert measure_edge(first).mtf50 == pytest.approx(point.horizontal.mtf50, rel=0.15)
    assert np.std(first - second) / np.sqrt(2) == pytest.approx(point.noise, rel=0.25)


def test_prediction_follows_noise_blur_and_field_position():
    calibration = create_small_calibration()
    points = predict_field(*create_tikhonov(calibration))
    noisier = predict_field(*create_tikhonov(calibration), noise_std=0.014)[4]
    blurred = predict_field(*create_tikhonov(replace(calibration, scene_blur=1.0)))[4]
    assert noisier.noise == pytest.approx(2 * points[4].noise, rel=0.01)
    assert noisier.vertical.mtf50 == pytest.approx(points[4].vertical.mtf50, rel=0.01)
    blurred_mtf, sharp_mtf = (
        np.interp(0.1, edge.frequencies, edge.mtf) for edge in (blurred.vertical, points[4].vertical)
    )
    assert blurred_mtf / sharp_mtf == pytest.approx(np.exp(-2 * (np.pi * 0.1) ** 2), rel=0.05)
    assert points[0].step < points[4].step


@pytest.mark.parametrize("options", [{"grid_size": 0}, {"grid_size": 5}, {"noise_std": float("nan")}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(ParameterError, match="expected"):
        predict_field(*create_tikhonov(create_small_calibration()), **options)
