import numpy as np
import pytest

from flatview.optics.frame import RawFrame
from flatview.optics.measurement import Measurement
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.reconstruct.base import PreparedFrame
from flatview.reconstruct.temporal import PlaneFilter
from flatview.simulation.sensor import create_sensor
from support.cameras import create_small_calibration
from support.sequences import compare_sequence, compute_flicker, simulate_sequence


@pytest.fixture(scope="module")
def bundled_pipeline():
    return Pipeline(PipelineConfig(thread_count=1))


@pytest.fixture(scope="module")
def small_pipeline():
    return Pipeline(PipelineConfig(create_small_calibration(), thread_count=1))


def reconstruct_sequence(pipeline, raws, temporal=True):
    reconstructor = pipeline.create_reconstructor("tikhonov", temporal=temporal)
    return [pipeline.reconstruct_frame(RawFrame(raw), reconstructor) for raw in raws]


def list_frames(pipeline, motion, frame_count, still_count=0):
    return [raw for _, raw in simulate_sequence(pipeline.calibration, motion, frame_count, still_count)]


def test_still_scene_gains_psnr_and_loses_flicker(bundled_pipeline):
    plain, filtered, gains = compare_sequence(bundled_pipeline, "still", 30)
    assert gains[-1] > 0.6
    assert compute_flicker(filtered[20:]) < 0.25 * compute_flicker(plain[20:])


@pytest.mark.parametrize("motion", ["pan", "slow pan", "cut", "bright object", "dark object"])
def test_motion_is_no_worse_than_without_filter(bundled_pipeline, motion):
    assert compare_sequence(bundled_pipeline, motion, 11, still_count=6)[2].min() > -0.2


def test_cut_resets_depth_and_leaves_no_ghost(small_pipeline):
    raws = list_frames(small_pipeline, "cut", 11, still_count=10)
    *_, before, after = reconstruct_sequence(small_pipeline, raws)
    expected = reconstruct_sequence(small_pipeline, raws[-1:], temporal=False)[0].planes
    assert (before.temporal_depth, after.temporal_depth) == pytest.approx((10, 1), rel=0.1)
    assert np.linalg.norm(after.planes - expected) < 0.01 * np.linalg.norm(expected)


def test_exposure_change_keeps_history_and_scales_output(small_pipeline):
    *_, before, after = reconstruct_sequence(
        small_pipeline, list_frames(small_pipeline, "exposure change", 11, 10)
    )
    assert after.temporal_depth > 10
    assert after.planes.mean() == pytest.approx(0.4 * before.planes.mean(), rel=0.02)


def test_repeated_frame_is_not_counted_twice(small_pipeline):
    raws = list_frames(small_pipeline, "still", 3)
    *_, first, repeated = reconstruct_sequence(small_pipeline, [*raws, raws[-1], raws[-1]])
    assert repeated.temporal_depth == first.temporal_depth == pytest.approx(3, rel=0.1)


def test_filter_recovers_from_blank_and_dark_frames(small_pipeline):
    raws, shape = list_frames(small_pipeline, "still", 3), small_pipeline.calibration.frame_shape
    dark = create_sensor(small_pipeline.calibration).capture(np.zeros(shape, np.float32))
    expected = reconstruct_sequence(small_pipeline, raws[-1:], temporal=False)[0].planes
    for interruption in (np.zeros(shape, np.uint16), np.full(shape, 65535, np.uint16), dark):
        *_, during, after = reconstruct_sequence(small_pipeline, [*raws[:2], interruption, raws[2]])
        assert np.linalg.norm(during.planes) < 0.05 * np.linalg.norm(expected)
        assert np.linalg.norm(after.planes - expected) < 0.05 * np.linalg.norm(expected)


def test_plane_filter_averages_still_planes_and_follows_a_change():
    rng, plane_filter = np.random.default_rng(0), PlaneFilter()
    still = np.kron(rng.random((3, 8, 8)), np.ones((16, 16)))
    changed = still.copy()
    changed[:, 40:60, 40:60] += 0.02
    for planes in [still] * 16 + [changed]:
        noisy = np.float32(planes + rng.normal(0, 0.01, planes.shape))
        frame, depth = plane_filter.filter_frame(PreparedFrame(Measurement(noisy)))
        if planes is still:
            still_error = np.std(frame.measurement.planes - still)
    assert still_error < 0.003
    assert depth < 1.1
