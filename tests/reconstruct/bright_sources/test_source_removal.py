from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flatview
from flatview.diagnose.streaks import compare_images, compute_streak_ratio, create_background_mask
from flatview.optics.frame import RawFrame
from flatview.optics.measurement import measure
from flatview.reconstruct.base import PreparedFrame, Reconstruction
from flatview.reconstruct.bright_sources.removal import SourceRemovalReconstructor, subtract_sources
from flatview.reconstruct.bright_sources.source import BrightSource, draw_sources
from flatview.reconstruct.tikhonov import TikhonovReconstructor
from flatview.simulation.masks import create_synthetic_calibration
from flatview.simulation.optics import OpticsSimulator
from flatview.simulation.scenes import Led
from flatview.simulation.sensor import SensorSimulator
from flatview.utils.errors import ParameterError
from support.bright_sources import CaptureSimulator, get_simulator, get_trial, perturb_calibration
from support.cameras import compute_correlation, create_full_calibration, create_small_calibration, load_scene

CALIBRATION = create_full_calibration()
SCENE = load_scene(CALIBRATION)


@pytest.fixture(scope="module")
def trial():
    return get_trial(CALIBRATION)


def capture_frame(*leds, true_calibration=CALIBRATION, level=0.5):
    return get_trial(CALIBRATION).prepare(get_simulator(true_calibration).capture(SCENE, leds, level))


def render_tikhonov(trial, frame, weight, remove_sources):
    reconstructor = trial.pipeline.create_reconstructor("tikhonov", weight, remove_sources)
    return trial.pipeline.tone_mapper.render_image(reconstructor.reconstruct_frame(frame))


def assert_matches(source, led, tolerance=0.02):
    assert np.hypot(source.row - led.row, source.column - led.column) < 1
    assert source.light_fraction == pytest.approx(led.light, abs=tolerance)


@settings(max_examples=10)
@given(
    st.builds(
        Led,
        row=st.floats(6, 249),
        column=st.floats(6, 249),
        light=st.floats(0.03, 0.7),
        sigma=st.floats(0.4, 2.8),
        colour=st.sampled_from([(1, 1, 1), (1, 0.05, 0), (0, 0.2, 1), (0.1, 1, 0.1)]),
    )
)
def test_source_is_detected_and_measured(led):
    fit = capture_frame(led, level=0.4).source_fit
    (source,) = fit.sources
    assert fit.is_subtracted
    assert_matches(source, led)
    assert source.widths == pytest.approx((led.sigma, led.sigma), abs=0.6)
    assert source.colour == pytest.approx(led.colour, abs=0.15)


def test_four_sources_are_detected_including_two_on_one_row():
    leds = [Led(90, 170, 0.3), Led(90, 60, 0.15), Led(200, 100, 0.1, 2), Led(108, 182, 0.04)]
    for source, led in zip(capture_frame(*leds).source_fit.sources, leds, strict=True):
        assert_matches(source, led)
    fit = capture_frame(*leds, Led(20, 20, 0.05)).source_fit
    assert (len(fit.sources), fit.is_subtracted) == (4, True)


def test_frame_without_sources_is_unchanged(trial):
    frame = capture_frame()
    assert np.array_equal(trial.render(frame), trial.render(frame, remove_sources=False))


def test_removal_limits_the_loss_and_keeps_the_white_level(trial):
    on, off = capture_frame(Led(90.4, 170.3, 0.2)), capture_frame()
    images = trial.render(off), trial.render(on), trial.render(on, remove_sources=False)
    ground_truth = np.minimum(SCENE, 1) ** (1 / 2.2)
    clean, removed, kept = (
        compare_images(image, ground_truth, on.source_fit.sources).psnr for image in images
    )
    assert clean - removed < 1 < clean - kept
    assert images[1][90, 170].min() > 0.95
    white_on, white_off = (
        trial.pipeline.tone_mapper.map_image(trial.reconstruct(f)).white_level for f in (on, off)
    )
    assert white_on == pytest.approx(0.85 * white_off, rel=0.25)


@pytest.mark.parametrize("error", [0, 0.05])
def test_source_with_half_of_the_light_leaves_no_streak(trial, error):
    rng = np.random.default_rng(0)
    true_calibration = perturb_calibration(CALIBRATION, rng, error) if error else CALIBRATION
    frame = capture_frame(Led(90.4, 170.3, 0.5), true_calibration=true_calibration)
    (source,) = frame.source_fit.sources
    assert compute_streak_ratio(trial.render(frame), source) < 1.3
    assert compute_streak_ratio(render_tikhonov(trial, frame, 3e-4, False) ** (1 / 2.2), source) > 2


def test_unbalanced_mask_leaves_no_line(trial):
    optics = OpticsSimulator(CALIBRATION)
    scene = optics.render_planes(SCENE)
    left, right = (
        phi[:, :, 100] / phi[0, :, 100].std() * 0.77 for phi in (CALIBRATION.left, CALIBRATION.right)
    )

    def reconstruct_scene(mask_mean):
        psf = 1 + (left[:, :, None] + mask_mean) * (right[:, None] + mask_mean)
        light = optics.convert_to_mosaic(0.15 * (scene / scene.mean() + psf))
        fit = trial.prepare(SensorSimulator(CALIBRATION.sensor_shape).capture(light)).source_fit
        return (
            TikhonovReconstructor(fit.operator, 3e-3).solve(PreparedFrame(subtract_sources(fit))).mean(axis=0)
        )

    balanced, unbalanced = reconstruct_scene(0), reconstruct_scene(0.3)
    assert np.abs((unbalanced - balanced).mean(axis=0)).max() < 0.15 * balanced.mean()


@pytest.mark.parametrize("weight", [3e-4, 3e-5])
def test_removal_improves_tikhonov_at_any_rank(trial, weight):
    on, off = capture_frame(Led(150, 70, 0.23), level=0.7), capture_frame(level=0.7)
    mask = create_background_mask(on.source_fit.sources, SCENE.shape)
    clean, removed, kept = (
        compute_correlation(render_tikhonov(trial, frame, weight, remove_sources)[mask], SCENE[mask])
        for frame, remove_sources in ((off, False), (on, True), (on, False))
    )
    assert kept < 0.85 * clean < removed


def test_subtracted_planes_project_to_the_scene_coefficients():
    fit = capture_frame(Led(150, 70, 0.5)).source_fit
    projected = fit.operator.project(subtract_sources(fit))
    assert np.abs(projected.augmented - fit.scene_coefficients.augmented).max() < 0.002


def test_plane_light_is_in_the_units_of_the_reconstruction(trial):
    light = SCENE + Led(70, 190, 0.1, 1.5).render((256, 256))
    raw = SensorSimulator(CALIBRATION.sensor_shape).capture(
        OpticsSimulator(CALIBRATION).render_mosaic(light), 0.4
    )
    (source,) = trial.prepare(raw).source_fit.sources
    assert source.plane_light == pytest.approx(0.4 * 0.1 * 256**2 * np.array([0.9, 0.95, 0.95, 1]), rel=0.05)


@cache
def create_wide_and_narrow_calibrations():
    wide = create_synthetic_calibration(scene_size=320, falloff=0.5)
    left, right = (np.ascontiguousarray(phi[..., 32:-32]) * 1.25 for phi in (wide.left, wide.right))
    return wide, replace(wide, left=left, right=right)


@pytest.mark.parametrize(("row", "column"), [(-4, 100), (120, 275), (-20, -15)])
def test_source_just_outside_the_field_is_removed(row, column):
    wide, narrow = create_wide_and_narrow_calibrations()
    led, trial = Led(row + 32, column + 32, 0.3), get_trial(narrow)
    frame = trial.prepare(get_simulator(wide).capture(np.pad(SCENE, ((32, 32), (32, 32), (0, 0))), [led]))
    (source,) = frame.source_fit.sources
    assert_matches(source, replace(led, row=row, column=column), tolerance=0.04)
    removed, kept = (
        compute_correlation(render_tikhonov(trial, frame, 3e-3, r), SCENE) for r in (True, False)
    )
    assert removed > max(0.8, kept + 0.02)


def test_python_interface_removes_sources_only_for_the_network():
    calibration = create_small_calibration()
    raw = get_simulator(calibration).capture(load_scene(calibration), [Led(20, 40, 0.4)])
    for method, default in (("network", True), ("tikhonov", False)):
        implicit, explicit, opposite = (
            flatview.reconstructor(method, calibration, remove_lamps=choice)(raw)
            for choice in (None, default, not default)
        )
        assert np.array_equal(implicit, explicit)
        assert not np.allclose(implicit, opposite, atol=0.05)


@pytest.mark.parametrize(
    ("sensor_shape", "height", "width"), [((64, 64), 8, 8), ((128, 160), 33, 21), ((256, 320), 96, 64)]
)
def test_unusual_shapes_with_a_zero_column_are_supported(sensor_shape, height, width):
    calibration = create_synthetic_calibration(
        sensor_shape=sensor_shape, scene_size=height, margins=(0, 0), angle=0
    )
    right = calibration.right[..., :width].copy()
    right[..., 0] = 0
    calibration, led = replace(calibration, right=right), Led(height // 2, width // 2, 0.8)
    trial, scene = get_trial(calibration), np.full((height, width, 3), 0.2, np.float32)
    frame = trial.prepare(CaptureSimulator(calibration).capture(scene, [led], 0.3))
    assert render_tikhonov(trial, frame, 3e-4, True)[height // 2, width // 2].max() > 0.8
    assert len(frame.source_fit.sources) == (height > 8)  # 64 pixels cannot reach the minimum contrast


class RawFrameReconstructor:
    """Returns its own crop of the mosaic, as a model with its own input geometry reads it."""

    ranks, reads_raw_frame = None, True

    def reconstruct_frame(self, frame):
        assert isinstance(frame.measurement.frame, RawFrame)
        calibration = create_small_calibration(margins=(8, 12))
        return Reconstruction(measure(frame.measurement.frame, calibration).centred_planes)


def test_model_with_its_own_crop_receives_a_mosaic_without_the_source():
    calibration = create_small_calibration()
    trial, simulator, scene = get_trial(calibration), get_simulator(calibration), load_scene(calibration)
    on, off = (trial.prepare(simulator.capture(scene, leds)) for leds in ([Led(20, 40, 0.4)], []))
    plain = RawFrameReconstructor()
    removed, expected = SourceRemovalReconstructor(plain).reconstruct_frame(on), plain.reconstruct_frame(off)
    assert len(removed.sources) == 1
    assert compute_correlation(removed.planes, expected.planes) > 0.6
    assert compute_correlation(plain.reconstruct_frame(on).planes, expected.planes) < 0.4


def test_removal_requires_a_source_fit():
    frame = PreparedFrame(capture_frame().measurement)
    with pytest.raises(ParameterError, match="source_fit"):
        SourceRemovalReconstructor(RawFrameReconstructor()).reconstruct_frame(frame)


def test_source_without_light_draws_nothing():
    rgb = np.full((16, 16, 3), 0.5, np.float32)
    assert np.allclose(draw_sources(rgb, 2.2, [BrightSource(8, 8, (1, 1), 0.0, (0, 0, 0))]), rgb)
