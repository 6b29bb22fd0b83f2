from dataclasses import replace

import pytest

from flatview.calibrate.config import CalibrationConfig
from flatview.calibrate.solvers.run_solver import solve_run
from support.pairs import compute_network_psnr, simulate_pairs
from support.rigs import (
    FULL_CONFIG,
    QUICK_CONFIG,
    capture_run,
    compute_agreement,
    compute_model_error,
    create_ground_truth,
    create_rig,
)


@pytest.mark.parametrize(
    ("config", "max_loss_db"), [(QUICK_CONFIG, 0.5), (FULL_CONFIG, 0.2)], ids=["quick", "full"]
)
@pytest.mark.parametrize(
    "geometry",
    [
        {"slope": 0.3, "angle": 1.0, "falloff": 1.4, "bayer": "RGGB"},
        {"slope": -0.8, "angle": -1.0, "falloff": 0.5, "bayer": "GBRG"},
    ],
)
def test_network_psnr_is_close_to_that_of_the_ground_truth(tmp_path, config, max_loss_db, geometry):
    ground_truth = create_ground_truth(3, **geometry)
    estimate = solve_run(capture_run(create_rig(ground_truth), tmp_path, config))
    pairs = simulate_pairs(ground_truth, 4)
    assert compute_network_psnr(estimate, pairs) > compute_network_psnr(ground_truth, pairs) - max_loss_db


@pytest.mark.parametrize(
    ("scene_size", "slope", "sensor_shape"), [(128, 0.5, (300, 280)), (512, 0.12, (256, 320))]
)
def test_solves_other_scene_sizes_and_sensor_shapes(tmp_path, scene_size, slope, sensor_shape):
    ground_truth = create_ground_truth(scene_size=scene_size, slope=slope, sensor_shape=sensor_shape)
    estimate = solve_run(
        capture_run(create_rig(ground_truth), tmp_path, CalibrationConfig(scene_size=scene_size))
    )
    assert (estimate.scene_shape, estimate.sensor_shape) == ((scene_size, scene_size), sensor_shape)
    assert compute_agreement(estimate, ground_truth) > 0.98


def test_full_run_measures_a_mask_that_is_not_shift_invariant(tmp_path):
    base = create_ground_truth()
    ground_truth = replace(base, left=base.left + 0.5 * create_ground_truth(5, slope=-0.7).left)
    estimate = solve_run(capture_run(create_rig(ground_truth), tmp_path, FULL_CONFIG))
    assert compute_model_error(estimate, ground_truth) < 0.1
