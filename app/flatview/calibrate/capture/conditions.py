"""Measurement of the exposure for a run, and of the monitor's latency, gamma and colours."""

import numpy as np
from pydantic import Field

from flatview.acquisition.exposure import find_exposure
from flatview.calibrate.capture.averaged_frame import AveragedFrame, compute_mean_level, subsample_frame
from flatview.calibrate.capture.controller import Progress
from flatview.calibrate.capture.faults import create_no_contrast_error
from flatview.calibrate.capture.patterns import BLACK_IMAGE, WHITE_IMAGE, create_uniform_image
from flatview.calibrate.capture.rig import MAX_LATENCY_SECONDS, Rig
from flatview.calibrate.config import ManifestModel
from flatview.optics.bayer import (
    BAYER_ORDERS,
    MONOCHROME,
    PLANE_RGB_INDICES,
    SENSOR_PATTERNS,
    get_tile_indices,
)
from flatview.utils.errors import CalibrationError

DRIFT_THRESHOLD = 0.01  # fraction of the contrast, white minus black
DRIFT_WARNING = "The room light is drifting: close the blinds, and keep away from the bench."
_TARGET_PEAK_LEVEL = 0.88  # at the 99.9th percentile
_INITIAL_EXPOSURE_MS, _LONG_EXPOSURE_MS, _MAX_EXPOSURE_MS = 8.0, 50.0, 500.0
_MIN_CONTRAST = 0.05
_SETTLING_TOLERANCE = 0.01  # fraction of the contrast
_REFRESH_PERIOD_SECONDS = 1 / 60
_GREY_VALUES = (80, 128, 192)
_PRIMARY_COLOURS = ((255, 0, 0), (0, 255, 0), (0, 0, 255))
_FLICKER_FRAME_COUNT = 24
_FLICKER_THRESHOLD = 0.02
_ROOM_LIGHT_THRESHOLD = 0.25

_RGB = tuple[float, float, float]


class CaptureConditions(ManifestModel):
    """Measured properties of the camera, monitor and room."""

    exposure_ms: float = Field(gt=0)
    delay_ms: float  # from displaying an image to the first frame that contains only that image
    gamma: float = Field(gt=0)
    flicker: float  # peak-to-peak variation of the white level, as a fraction of it
    room_light: float  # level with a black screen, as a fraction of the contrast
    bayer: str = Field(pattern=f"^({'|'.join(SENSOR_PATTERNS)})$")
    colour_response: tuple[_RGB, _RGB, _RGB, _RGB]  # of each plane (b, gb, gr, r) to the primary colours

    def summarize(self) -> dict[str, str]:
        """Return labelled values for display."""
        return {
            "Exposure": f"{self.exposure_ms:.2f} ms",
            "Delay": f"{self.delay_ms:.0f} ms",
            "Monitor gamma": f"{self.gamma:.2f}",
            "Bayer order": self.bayer,
            "Flicker": f"{self.flicker:.1%}",
            "Room light": f"{self.room_light:.1%} of white",
        }


def adjust_exposure(rig: Rig) -> float:
    """Set and return the exposure in ms at which a white screen is just below clipping."""
    rig.latency_seconds = MAX_LATENCY_SECONDS
    start_time = rig.display_image(WHITE_IMAGE)

    def measure_peak(requested_ms: float) -> tuple[float, float]:
        applied_ms = rig.set_exposure(requested_ms)
        frames = (rig.read_frame_after(start_time) for _ in range(3 if applied_ms < _LONG_EXPOSURE_MS else 1))
        return applied_ms, max(float(np.quantile(subsample_frame(frame.raw), 0.999)) for frame in frames)

    range_ms = rig.exposure_range_ms[0], min(rig.exposure_range_ms[1], _MAX_EXPOSURE_MS)
    result = find_exposure(measure_peak, range_ms, _TARGET_PEAK_LEVEL, _INITIAL_EXPOSURE_MS)
    if result.is_clipped:
        raise CalibrationError(f"the sensor clips at {result.exposure_ms:g} ms: dim the monitor and the room")
    return result.exposure_ms


def capture_dark_frame(rig: Rig, frame_count: int, exposure_ms: float) -> AveragedFrame:
    """Capture a black screen at the minimum exposure, which needs no cover; then restore `exposure_ms`."""
    rig.set_exposure(0)
    dark = rig.capture_average(BLACK_IMAGE, frame_count)
    rig.set_exposure(exposure_ms)
    return dark


def measure_latency(rig: Rig, exposure_ms: float) -> tuple[AveragedFrame, AveragedFrame, float]:
    """Update `rig.latency_seconds`. Return the white and black frames and the measured latency in seconds."""
    rig.latency_seconds = MAX_LATENCY_SECONDS + exposure_ms / 1000
    white = rig.capture_average(WHITE_IMAGE, _FLICKER_FRAME_COUNT if exposure_ms < _LONG_EXPOSURE_MS else 3)
    black = rig.capture_average(BLACK_IMAGE, 2)
    contrast = white.level - black.level
    if contrast < _MIN_CONTRAST:
        light_level = black.level - capture_dark_frame(rig, 1, exposure_ms).level
        raise create_no_contrast_error(light_level * _INITIAL_EXPOSURE_MS / exposure_ms)
    midpoint, tolerance = (white.level + black.level) / 2, _SETTLING_TOLERANCE * contrast + white.level_range
    images = 2 * (WHITE_IMAGE, BLACK_IMAGE)
    latency = max(_measure_settling_time(rig, image, midpoint, tolerance) for image in images)
    # An image can also miss the monitor's next refresh.
    rig.latency_seconds = 1.1 * latency + _REFRESH_PERIOD_SECONDS
    return white, black, latency


def _measure_settling_time(rig: Rig, image: np.ndarray, midpoint: float, tolerance: float) -> float:
    """Return the seconds until the level has crossed `midpoint` and changes by less than `tolerance`."""
    deadline = rig.display_image(image) + MAX_LATENCY_SECONDS
    start_time = rig.frame_source.get_time()
    frame = rig.read_frame_after(start_time)
    while frame.received_time < deadline:
        level, next_frame = compute_mean_level(frame.raw), rig.read_frame_after(start_time)
        has_crossed = (level > midpoint) == (image is WHITE_IMAGE)
        if has_crossed and abs(compute_mean_level(next_frame.raw) - level) < tolerance:
            return frame.received_time - start_time
        frame = next_frame
    raise CalibrationError("the brightness does not settle: turn off automatic brightness; shade the room")


def measure_conditions(rig: Rig) -> CaptureConditions:
    """Set the exposure, measure the conditions, and warn of flicker, drift and bright room light."""
    controller = rig.controller
    controller.report_progress(Progress("Finding the exposure", 0))
    exposure_ms = adjust_exposure(rig)
    controller.report_progress(Progress("Measuring the delay", 0.25))
    white, first_black, latency = measure_latency(rig, exposure_ms)
    controller.report_progress(Progress("Measuring gamma and colour", 0.6))
    black, contrast = rig.capture_average(BLACK_IMAGE, 2), white.level - first_black.level

    def capture_colour(colour: int | tuple[int, int, int]) -> AveragedFrame:
        return rig.capture_average(create_uniform_image(colour), 4)

    grey_levels = np.array([capture_colour(grey).level - black.level for grey in _GREY_VALUES]) / contrast
    tile_levels = [capture_colour(rgb).tile_levels - black.tile_levels for rgb in _PRIMARY_COLOURS]
    tile_response = np.stack(tile_levels, axis=1)
    drift = abs(rig.capture_average(BLACK_IMAGE, 2).level - first_black.level) / contrast
    if grey_levels.min() <= 0 or grey_levels.max() >= 1 or tile_response.sum(axis=1).min() <= 0:
        raise CalibrationError("the room light changed during the measurement: keep it constant and retry")
    log_inputs = np.log(np.array(_GREY_VALUES) / 255)
    is_monochrome = rig.frame_source.info.bayer == MONOCHROME
    orders = (MONOCHROME,) if is_monochrome else BAYER_ORDERS
    responses = {order: tile_response[get_tile_indices(order)] for order in orders}
    bayer = max(responses, key=lambda order: _compute_colour_purity(responses[order]))
    conditions = CaptureConditions(
        exposure_ms=exposure_ms,
        delay_ms=1000 * latency,
        gamma=np.sum(grey_levels * log_inputs * np.log(grey_levels)) / np.sum(grey_levels * log_inputs**2),
        flicker=white.level_range / white.level,
        room_light=max(black.level - capture_dark_frame(rig, 1, exposure_ms).level, 0) / contrast,
        bayer=bayer,
        colour_response=responses[bayer].tolist(),
    )
    if conditions.flicker > _FLICKER_THRESHOLD:
        controller.warn(
            f"The light flickers by {conditions.flicker:.0%}: set the monitor to full brightness, "
            "and switch off fluorescent and LED lamps."
        )
    if drift > DRIFT_THRESHOLD:
        controller.warn(DRIFT_WARNING)
    if conditions.room_light > _ROOM_LIGHT_THRESHOLD:
        controller.warn(
            f"Room light is {conditions.room_light:.0%} of white and adds noise: darken the room."
        )
    controller.report_progress(Progress("Measuring gamma and colour", 1))
    return conditions


def _compute_colour_purity(colour_response: np.ndarray) -> float:
    """Return the sum over planes of the fraction of the response that is in the plane's nominal colour."""
    return float(np.sum(colour_response[range(4), PLANE_RGB_INDICES] / colour_response.sum(axis=1)))
