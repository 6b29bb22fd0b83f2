"""Calibration from the frames of a finished run."""

from dataclasses import replace

import numpy as np

from flatview.calibrate.capture.faults import CameraMovedError, detect_movement
from flatview.calibrate.capture.patterns import PROBE_INDEX
from flatview.calibrate.run_directory import CalibrationRun
from flatview.calibrate.solvers.hadamard import solve_hadamard
from flatview.calibrate.solvers.normalization import compute_colour_matrix
from flatview.calibrate.solvers.pair_fit import FitConstraints, fit_pairs
from flatview.calibrate.solvers.sensor_maps import SensorMaps, estimate_sensor_maps
from flatview.optics.calibration import Calibration
from flatview.optics.crop import compute_crop_shape
from flatview.optics.preprocessing import rotate_and_crop, subtract_means
from flatview.utils.errors import CalibrationError
from flatview.utils.progress import ProgressCallback, ignore_progress
from flatview.utils.threads import map_with_prefetch


def solve_run(run: CalibrationRun, on_progress: ProgressCallback = ignore_progress) -> Calibration:
    """Return the run's calibration. Raise CalibrationError if the run is unfinished or the camera moved."""
    _check_run_is_solvable(run)
    maps = estimate_sensor_maps(run)
    solve = _solve_full_run if run.config.mode == "full" else _solve_quick_run
    return replace(
        solve(run, maps, on_progress),
        sensor_shape=run.sensor_shape,
        dark=maps.dark,
        gain=maps.gain,
        hot_pixels=maps.hot_pixels if len(maps.hot_pixels) else None,
        colour_matrix=compute_colour_matrix(np.array(run.conditions.colour_response)),
        distance_mm=run.config.distance_mm,
        gap_mm=run.config.gap_mm,
        camera=run.camera_identity,
        provenance=f"A {'simulated ' if run.is_simulated else ''}{run.config.mode} run of {run.start_time}",
    )


def _check_run_is_solvable(run: CalibrationRun) -> None:
    if run.config.mode == "collect":
        raise CalibrationError(f"{run.directory}: contains collected pairs; use `flatview calibrate fit`")
    reference_names = run.list_reference_names()
    references = map(run.read_pair, reference_names)
    if (first := next(references, None)) and any(detect_movement(first, later) for later in references):
        raise CameraMovedError()
    names = run.pattern_names
    captured_count = sum(map(run.has_pair, names))
    if captured_count < len(names) or not run.has_frame("chart") or len(reference_names) < 2:
        raise CalibrationError(
            f"{run.directory}: the run is unfinished, with {captured_count} of {len(names)} patterns; "
            "resume it with `flatview calibrate run`"
        )


def _correct_difference(difference: np.ndarray, maps: SensorMaps) -> np.ndarray:
    """Divide by the gain and replace hot pixels, in place. The dark frame cancels in a difference."""
    difference /= maps.gain
    difference[tuple(maps.hot_pixels.T)] = difference[::3, ::3].mean()
    return difference


def _solve_quick_run(run: CalibrationRun, maps: SensorMaps, on_progress: ProgressCallback) -> Calibration:
    names = run.pattern_names
    patterns = [*map(run.get_pattern, range(len(names))), run.random_patterns[PROBE_INDEX]]
    scenes = [np.repeat(pattern[..., None], 3, axis=-1) for pattern in patterns]
    captures = [_correct_difference(run.read_difference(name), maps) for name in (*names, "probe")]
    constraints = FitConstraints(run.conditions.bayer, maps.angle, fit_crosstalk=False)
    return fit_pairs(captures, scenes, constraints, on_progress).calibration


def _solve_full_run(run: CalibrationRun, maps: SensorMaps, on_progress: ProgressCallback) -> Calibration:
    bayer, crop_shape = run.conditions.bayer, compute_crop_shape(run.sensor_shape)

    def preprocess_difference(difference: np.ndarray) -> np.ndarray:
        corrected = _correct_difference(difference, maps)
        return subtract_means(rotate_and_crop(corrected, bayer, maps.angle, crop_shape, precise=True))

    white = preprocess_difference(run.read_frame("white").raw - run.read_frame("black").raw)
    measurements = map_with_prefetch(
        lambda name: preprocess_difference(run.read_difference(name)), run.pattern_names
    )
    left, right = solve_hadamard(measurements, white, run.config.scene_size, on_progress)
    return Calibration(left, right, maps.angle, bayer=bayer)
