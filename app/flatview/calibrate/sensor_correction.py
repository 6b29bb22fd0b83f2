"""Dark-frame and flat-field capture, which add sensor maps to an existing calibration."""

from dataclasses import replace

import numpy as np

from flatview.calibrate.capture.averaged_frame import AveragedFrame, compute_clipped_fraction
from flatview.calibrate.capture.controller import ProcedureController, Progress
from flatview.calibrate.capture.frame_source import FrameSource
from flatview.calibrate.capture.patterns import BLACK_IMAGE
from flatview.calibrate.capture.rig import Rig
from flatview.calibrate.solvers.sensor_maps import detect_hot_pixels, estimate_pixel_gains
from flatview.optics.calibration import BaseCalibration, Calibration
from flatview.optics.frame import CameraSettings
from flatview.optics.measurement import measure
from flatview.processing.pipeline import Pipeline, PipelineConfig
from flatview.utils.errors import CalibrationError

_BATCH_COUNT, _MAX_BATCH_SIZE, _MAX_CAPTURE_SECONDS = 8, 16, 10.0
# Levels are in units of full scale.
_MAX_DARK_LEVEL = 0.15
_MAX_LIGHT_LEVEL, _MAX_DARK_CURRENT_PER_SECOND = 0.002, 0.01
_MIN_FLAT_LEVEL, _MAX_CLIPPED_FRACTION = 0.1, 2e-3
_MAX_DEFECTIVE_FRACTION = 0.01
_ILLUMINATION_RANKS = (2, 4, 8)
_MAX_GHOST_RATIO = 1.2  # at 2, the ghost of the scene is as strong as the fixed pattern that is removed
_NON_UNIFORM_MESSAGE = (
    "the light is not uniform, so the scene would be printed into every image: "
    "put a diffuser or white paper against the camera"
)


def capture_dark_frame(
    source: FrameSource, calibration: BaseCalibration, controller: ProcedureController
) -> BaseCalibration:
    """Return `calibration` with the dark frame and hot pixels of a covered camera, at its current settings.

    Raises CalibrationError if light reaches the sensor. The caller restores the camera's settings.
    """
    rig, settings = _create_rig(source, calibration, controller)
    dark = _capture_mean(rig, settings)
    # Unlike the black level, light scales with the exposure.
    levels, exposure_ms = [], settings.exposure_ms or 0
    for requested_ms in (exposure_ms, 0):
        rig.set_exposure(requested_ms)
        levels.append(rig.capture_average(BLACK_IMAGE, 1).level)
    light_level = levels[0] - levels[1]
    maximum = _MAX_LIGHT_LEVEL + _MAX_DARK_CURRENT_PER_SECOND * exposure_ms / 1000
    if dark.level > _MAX_DARK_LEVEL or max(light_level, dark.level_range) > maximum:
        raise CalibrationError(
            f"light reaches the sensor (mean level {dark.level:.1%} of full scale): cover the camera"
        )
    is_defective = detect_hot_pixels(dark.raw, dark.noise_variance) | _get_defect_mask(calibration, dark)
    return replace(
        calibration, sensor_shape=dark.raw.shape, dark=dark.raw, hot_pixels=np.argwhere(is_defective)
    )


def capture_flat_field(
    source: FrameSource, calibration: BaseCalibration, controller: ProcedureController
) -> BaseCalibration:
    """Return `calibration` with the pixel gains and dead pixels of a camera in diffuse light.

    A flat field contains the mask's pattern, which smooth illumination keeps at a low rank. Raises
    CalibrationError if the frames clip or are too dark, or if the gains would retain an image of the scene.
    """
    rig, settings = _create_rig(source, calibration, controller)
    _check_flat_exposure(rig.capture_average(BLACK_IMAGE, 1), calibration)
    flat = _capture_mean(rig, settings)
    _check_flat_exposure(flat, calibration)
    controller.report_progress(Progress("Separating the pixel gains from the illumination", 0.9))
    light = flat.raw if calibration.dark is None else flat.raw - calibration.dark
    is_hot = _get_defect_mask(calibration, flat)
    geometry = 0.0, (len(light) // 2, light.shape[1] // 2)
    if isinstance(calibration, Calibration):
        geometry = calibration.angle, calibration.crop_shape
    pipeline = Pipeline(PipelineConfig(remove_sensor_correction(calibration), thread_count=1))
    for rank in _ILLUMINATION_RANKS:
        controller.raise_if_cancelled()
        gain, is_defective = estimate_pixel_gains(light, flat.noise_variance, is_hot, *geometry, rank)
        is_plausible = np.mean(is_defective & ~is_hot) < _MAX_DEFECTIVE_FRACTION
        if is_plausible and _compute_ghost_ratio(gain, pipeline) < _MAX_GHOST_RATIO:
            if not np.ptp(gain):
                raise CalibrationError(
                    "the frames differ by more than the pixel gains: keep the light steady"
                )
            return replace(
                calibration, sensor_shape=gain.shape, gain=gain, hot_pixels=np.argwhere(is_defective)
            )
    raise CalibrationError(_NON_UNIFORM_MESSAGE)


def remove_sensor_correction(calibration: BaseCalibration) -> BaseCalibration:
    return replace(calibration, dark=None, gain=None, hot_pixels=None)


def _create_rig(
    source: FrameSource, calibration: BaseCalibration, controller: ProcedureController
) -> tuple[Rig, CameraSettings]:
    """Return a rig without a display, and the camera's current settings."""
    calibration.check_frame_shape(source.info.shape)
    rig = Rig(source, lambda image: None, controller)
    rig.latency_seconds = 0
    return rig, rig.read_frame_after(source.get_time()).settings


def _capture_mean(rig: Rig, settings: CameraSettings) -> AveragedFrame:
    """Average 128 frames, or fewer from a slow camera, in batches that report progress."""
    period_seconds = max(1 / (settings.fps or 30), (settings.exposure_ms or 0) / 1000)
    batch_size = int(np.clip(_MAX_CAPTURE_SECONDS / period_seconds / _BATCH_COUNT - 1, 1, _MAX_BATCH_SIZE))
    batches, frame_count = [], _BATCH_COUNT * batch_size
    for index in range(_BATCH_COUNT):
        rig.controller.report_progress(
            Progress(f"Averaging {frame_count} frames", 0.9 * index / _BATCH_COUNT)
        )
        batches.append(rig.capture_average(BLACK_IMAGE, batch_size))
    return AveragedFrame(
        np.mean([batch.raw for batch in batches], axis=0),
        frame_count,
        sum(batch.noise_variance for batch in batches) / _BATCH_COUNT**2,
        sum(batch.binned_noise_variance for batch in batches) / _BATCH_COUNT**2,
        float(np.ptp([batch.level for batch in batches])),
    )


def _check_flat_exposure(flat: AveragedFrame, calibration: BaseCalibration) -> None:
    if (fraction := compute_clipped_fraction(flat.raw)) > _MAX_CLIPPED_FRACTION:
        raise CalibrationError(f"{fraction:.1%} of the pixels clip: shorten the exposure")
    level = flat.tile_levels.min() - (0 if calibration.dark is None else calibration.dark.mean())
    if level < _MIN_FLAT_LEVEL:
        raise CalibrationError(
            f"the weakest colour is at {max(level, 0):.0%} of full scale, below {_MIN_FLAT_LEVEL:.0%}: "
            "lengthen the exposure, and use white light"
        )


def _get_defect_mask(calibration: BaseCalibration, frame: AveragedFrame) -> np.ndarray:
    mask = np.zeros(frame.raw.shape, bool)
    if calibration.hot_pixels is not None:
        mask[tuple(calibration.hot_pixels.T)] = True
    return mask


def _compute_ghost_ratio(gain: np.ndarray, pipeline: Pipeline) -> float:
    """Return the power of the Tikhonov image of `gain`, over that of the same values in random order.

    Pixel gains are independent of the mask, which gives 1. Light that passed the mask gives more.
    """
    shuffled, is_measured = gain.copy(), gain != 1
    shuffled[is_measured] = np.random.default_rng(0).permutation(gain[is_measured])
    reconstructor = pipeline.create_reconstructor("tikhonov")
    power, reference_power = (
        pipeline.reconstruct_frame(measure(values / 2, pipeline.calibration), reconstructor)
        .planes.var(axis=(1, 2), dtype=float)
        .mean()
        for values in (gain, shuffled)
    )
    return float(power / max(reference_power, 1e-30))
