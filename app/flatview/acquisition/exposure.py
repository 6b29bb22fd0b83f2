"""Exposure control: a blocking search for procedures, and auto-exposure for a running stream.

A lensless measurement is a small modulation on a large DC level, so unused range directly lowers the SNR.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from flatview.acquisition.capture import CaptureThread
from flatview.camera.base import CameraInfo
from flatview.diagnose.exposure import BIN_COUNT, compute_histogram, estimate_peak_level
from flatview.optics.frame import CameraSettings, Frame

# Levels are fractions of full scale.
TARGET_LEVEL = 0.93
MIN_SETTLED_LEVEL, SATURATION_LEVEL = 0.86, 0.99
_HYSTERESIS = 0.02  # narrows the settled range after a change of light, so that noise cannot leave it later
_MIN_FACTOR, _MAX_FACTOR = 0.04, 64
_SATURATED_FACTOR = 0.4  # for a meter that cannot extrapolate above saturation
_MAX_SEARCH_STEPS = 12
_PEAK_WINDOW = 2  # consecutive dark frames that precede an increase
_FLICKER_WINDOW = 16  # replaces _PEAK_WINDOW once an increase is reverted within this many frames
_REQUEST_TIMEOUT_FRAMES = 8
_RELATIVE_TOLERANCE = 0.02
_MAX_DUTY_CYCLE = 0.98  # the fraction of the frame period that is exposed without lowering the frame rate
_SETTLED_METERING_INTERVAL = 2  # frames

SettingsCallback = Callable[[CameraSettings], None]


class ExposureResult(NamedTuple):
    exposure_ms: float
    peak_level: float

    @property
    def is_clipped(self) -> bool:
        return self.peak_level > SATURATION_LEVEL


def compute_exposure_factor(peak_level: float, target_level: float) -> float:
    """Return the bounded exposure factor that moves a linear sensor's `peak_level` to `target_level`."""
    return min(max(target_level / max(peak_level, 1 / BIN_COUNT), _MIN_FACTOR), _MAX_FACTOR)


def find_exposure(
    measure_peak: Callable[[float], tuple[float, float]],
    exposure_range_ms: tuple[float, float],
    target_level: float,
    initial_ms: float = 8.0,
    tolerance: float = 0.03,
) -> ExposureResult:
    """Search `exposure_range_ms` for `target_level`, until the relative step is below `tolerance`.

    `measure_peak(requested_ms)` sets the exposure and returns (applied_ms, peak_level). The result is its
    last measurement, so the camera is left at that exposure.
    """
    requested_ms = initial_ms
    for _ in range(_MAX_SEARCH_STEPS):
        result = ExposureResult(*measure_peak(requested_ms))
        factor = (
            _SATURATED_FACTOR
            if result.is_clipped
            else compute_exposure_factor(result.peak_level, target_level)
        )
        requested_ms = min(max(result.exposure_ms * factor, exposure_range_ms[0]), exposure_range_ms[1])
        if abs(requested_ms / result.exposure_ms - 1) < tolerance:
            break
    return result


class AutoExposure:
    """A frame sink that holds the peak pixel value at `TARGET_LEVEL`.

    Each step is relative to the frame's own settings, so latency causes no oscillation. `is_active` becomes
    False on an external change of exposure or gain, and on convergence unless `continuous`.
    """

    def __init__(self, info: CameraInfo, request_settings: SettingsCallback, continuous: bool) -> None:
        self._info, self._request_settings, self.continuous = info, request_settings, continuous
        self.is_active = info.exposure_range_ms is not None
        self._peak_levels: deque[float] = deque(maxlen=_PEAK_WINDOW)
        self._accepted_level = math.inf  # the last peak level inside the narrowed range
        self._sensitivity: float | None = None  # exposure in ms times linear gain
        self._frames_since_request = _REQUEST_TIMEOUT_FRAMES
        self._is_request_pending = self._is_settled = self._was_increased = False

    def __call__(self, frame: Frame) -> None:
        if not self.is_active or frame.settings.exposure_ms is None:
            return
        self._frames_since_request += 1
        previous = self._sensitivity
        self._sensitivity = frame.settings.exposure_ms * _to_linear_gain(frame.settings.gain_db or 0)
        if previous and not math.isclose(self._sensitivity, previous, rel_tol=_RELATIVE_TOLERANCE):
            self.is_active = self._frames_since_request <= _REQUEST_TIMEOUT_FRAMES
            self._is_request_pending = False
            self._peak_levels.clear()
        is_waiting = self._is_request_pending and self._frames_since_request < _REQUEST_TIMEOUT_FRAMES
        is_skipped = self._is_settled and self._frames_since_request % _SETTLED_METERING_INTERVAL
        if self.is_active and not is_waiting and not is_skipped and (factor := self._meter_frame(frame)):
            self._scale_sensitivity(self._sensitivity, factor, frame.settings.fps)

    def _meter_frame(self, frame: Frame) -> float | None:
        """Return the factor on the sensitivity, or None until enough frames justify an increase."""
        peak_level = estimate_peak_level(frame.raw, compute_histogram(frame.raw, frame.bayer or "BGGR"))
        self._peak_levels.append(peak_level)
        if MIN_SETTLED_LEVEL + _HYSTERESIS <= peak_level <= SATURATION_LEVEL - _HYSTERESIS:
            self._accepted_level = peak_level
        margin = 0 if abs(peak_level - self._accepted_level) <= _HYSTERESIS else _HYSTERESIS
        min_level, max_level = MIN_SETTLED_LEVEL + margin, SATURATION_LEVEL - margin
        self._is_settled = min_level <= peak_level <= max_level
        if peak_level > max_level:
            if self._was_increased and self._frames_since_request < _FLICKER_WINDOW:
                self._peak_levels = deque(maxlen=_FLICKER_WINDOW)
            return compute_exposure_factor(peak_level, TARGET_LEVEL)
        if max(self._peak_levels) >= min_level:
            return 1
        if len(self._peak_levels) != self._peak_levels.maxlen:
            return None
        return compute_exposure_factor(max(self._peak_levels), TARGET_LEVEL)

    def _scale_sensitivity(self, current: float, factor: float, fps: float | None) -> None:
        """Use exposure up to the frame period, and gain only beyond it, since gain adds no light."""
        min_exposure_ms, max_exposure_ms = self._info.exposure_range_ms or (0, 0)
        min_gain_db, max_gain_db = self._info.gain_range_db or (0, 0)
        if fps:
            max_exposure_ms = max(min(max_exposure_ms, _MAX_DUTY_CYCLE * 1000 / fps), min_exposure_ms)
        target = current * factor
        exposure_ms = min(max(target / _to_linear_gain(min_gain_db), min_exposure_ms), max_exposure_ms)
        gain_db = min(max(20 * math.log10(max(target / exposure_ms, 1e-9)), min_gain_db), max_gain_db)
        achievable = exposure_ms * _to_linear_gain(gain_db)
        self._is_request_pending = not math.isclose(achievable, current, rel_tol=2 * _RELATIVE_TOLERANCE)
        if self._is_request_pending:
            self._frames_since_request, self._was_increased = 0, factor > 1
            self._request_settings(CameraSettings(exposure_ms, gain_db if self._info.gain_range_db else None))
        elif not self.continuous:
            self.is_active = False


class AutoExposureController:
    """Starts and stops auto-exposure on a capture thread."""

    def __init__(self, capture: CaptureThread) -> None:
        self._capture = capture
        self._sink: AutoExposure | None = None

    @property
    def is_supported(self) -> bool:
        return self._capture.wait_until_open().exposure_range_ms is not None

    @property
    def is_active(self) -> bool:
        return bool(self._sink and self._sink.is_active)

    @property
    def is_continuous(self) -> bool:
        return bool(self._sink and self._sink.is_active and self._sink.continuous)

    def start(self, continuous: bool) -> None:
        self.stop()
        self._sink = AutoExposure(self._capture.wait_until_open(), self._capture.request_settings, continuous)
        self._capture.add_sink(self._sink)

    def stop(self) -> None:
        if self._sink:
            self._capture.remove_sink(self._sink)
        self._sink = None

    def switch_capture(self, capture: CaptureThread) -> None:
        """Stop if `capture` is a different thread, and control that one from then on."""
        if capture is not self._capture:
            self.stop()
            self._capture = capture


def _to_linear_gain(gain_db: float) -> float:
    return 10 ** (gain_db / 20)
