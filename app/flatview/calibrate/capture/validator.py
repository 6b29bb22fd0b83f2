"""Validated capture: an invalid frame is retried, and a persistent fault raises an error with its cause.

The captures of a pattern and its negative must sum to white plus black, which detects late, torn and dimmed
frames. A reference pattern, captured repeatedly, detects movement of the camera or the monitor.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from flatview.calibrate.capture.averaged_frame import AveragedFrame, FramePair, compute_clipped_fraction
from flatview.calibrate.capture.conditions import DRIFT_THRESHOLD, DRIFT_WARNING, measure_latency
from flatview.calibrate.capture.controller import Progress
from flatview.calibrate.capture.faults import CameraMovedError, create_no_contrast_error, detect_movement
from flatview.calibrate.capture.patterns import (
    BLACK_IMAGE,
    REFERENCE_INDEX,
    WHITE_IMAGE,
    convert_pattern_to_image,
)
from flatview.calibrate.capture.rig import Rig
from flatview.calibrate.run_directory import CalibrationRun
from flatview.utils.errors import CalibrationError

T = TypeVar("T")

REFERENCE_FRAME_COUNT, _DIAGNOSIS_FRAME_COUNT = 12, 8
REFERENCE_INTERVAL = 32  # items between captures of the reference pattern
_ATTEMPTS_PER_DIAGNOSIS, _MAX_DIAGNOSIS_COUNT = 2, 3
_LEVEL_TOLERANCE = 0.06  # fraction of the contrast, white minus black
_MAX_CLIPPED_FRACTION = 0.002
_MIN_RELATIVE_BRIGHTNESS = 0.2


class CaptureValidator:
    """Captures images and checks them against the run's white and black frames."""

    def __init__(self, rig: Rig, run: CalibrationRun) -> None:
        self.retry_count = 0
        self._rig, self._run = rig, run
        self._white, self._black = run.read_frame("white"), run.read_frame("black")
        self._contrast = self._white.level - self._black.level
        self._initial_level_sum = self._white.level + self._black.level
        self._tolerance = (_LEVEL_TOLERANCE + run.conditions.flicker) * self._contrast
        self._previous_capture: tuple[np.ndarray, AveragedFrame] | None = None

    def capture_pair(self, pattern: np.ndarray, frame_count: int) -> FramePair:
        """Capture a ±1 pattern and its negative."""
        capture = partial(self._capture_unchecked_pair, pattern, frame_count)
        return self._retry_capture(capture, self._is_valid_pair)

    def capture_image(self, image: np.ndarray, frame_count: int) -> AveragedFrame:
        """Capture a uint8 RGB image."""
        frame = self._retry_capture(
            lambda: self._rig.capture_average(image, frame_count),
            lambda frame: self._matches_image(frame, image),
        )
        self._previous_capture = image, frame
        return frame

    def iterate_with_checks(self, pending: Sequence[T], total_count: int, description: str) -> Iterator[T]:
        """Yield the pending items, with progress reports and pauses.

        Movement is checked at both ends, at regular intervals and after each pause.
        """
        controller, get_time, elapsed = self._rig.controller, self._rig.frame_source.get_time, 0.0
        for index, item in enumerate(pending):
            remaining_count = len(pending) - index
            remaining_seconds = elapsed / index * remaining_count if index else None
            fraction = 1 - remaining_count / total_count
            controller.report_progress(Progress(description, fraction, remaining_seconds))
            was_paused = controller.wait_while_paused()
            start_time = get_time()
            if was_paused or index % REFERENCE_INTERVAL == 0:
                self._check_movement(self.capture_pair)
            yield item
            elapsed += get_time() - start_time
        self._check_movement(self.capture_pair)
        controller.report_progress(Progress(description, 1, 0))

    def _check_movement(self, capture_pair: Callable[[np.ndarray, int], FramePair]) -> None:
        """Capture and store the reference pattern, and compare it with its first capture."""
        run = self._run
        positive, negative = pair = capture_pair(run.random_patterns[REFERENCE_INDEX], REFERENCE_FRAME_COUNT)
        run.append_reference(pair)
        if detect_movement(run.read_pair(run.list_reference_names()[0]), pair):
            raise CameraMovedError()
        drift = abs(positive.level + negative.level - self._initial_level_sum) / self._contrast
        if drift > 2 * DRIFT_THRESHOLD + run.conditions.flicker:
            self._rig.controller.warn(DRIFT_WARNING)

    def _capture_unchecked_pair(self, pattern: np.ndarray, frame_count: int) -> FramePair:
        self._previous_capture = None
        positive = self._rig.capture_average(convert_pattern_to_image(pattern), frame_count)
        return positive, self._rig.capture_average(convert_pattern_to_image(-pattern), frame_count)

    def _retry_capture(self, capture: Callable[[], T], is_valid: Callable[[T], bool]) -> T:
        for _ in range(_MAX_DIAGNOSIS_COUNT):
            for _ in range(_ATTEMPTS_PER_DIAGNOSIS):
                if is_valid(result := capture()):
                    return result
                self.retry_count += 1
            self._diagnose_fault()
        raise CalibrationError(
            "the captures repeatedly do not match the patterns: turn off the monitor's dynamic contrast and "
            "local dimming, keep other windows off it, and keep the room light constant"
        )

    def _diagnose_fault(self) -> None:
        """Raise an error for a persistent fault; adapt to a change of latency or room light."""
        measure_latency(self._rig, self._run.conditions.exposure_ms)
        white = self._rig.capture_average(WHITE_IMAGE, _DIAGNOSIS_FRAME_COUNT)
        black = self._rig.capture_average(BLACK_IMAGE, _DIAGNOSIS_FRAME_COUNT)
        brightness = (white.level - black.level) / self._contrast
        if brightness < _MIN_RELATIVE_BRIGHTNESS:
            raise create_no_contrast_error(max(white.level, black.level) - self._run.read_frame("dark").level)
        if compute_clipped_fraction(white.raw) > _MAX_CLIPPED_FRACTION:
            raise CalibrationError("the light has increased and white clips: darken the room, and resume")
        if self._run.list_reference_names():
            self._check_movement(self._capture_unchecked_pair)
        if abs(brightness - 1) * self._contrast > self._tolerance:
            raise CalibrationError(
                f"the screen is now {brightness:.0%} as bright as at the start: turn off its automatic "
                "dimming, and resume the run"
            )
        self._white, self._black = white, black

    def _is_stable(self, frame: AveragedFrame) -> bool:
        expected_variance = self._white.binned_noise_variance * self._white.frame_count
        return (
            frame.level_range < self._tolerance
            and frame.binned_noise_variance * frame.frame_count < 2 * expected_variance
            and compute_clipped_fraction(frame.raw) <= _MAX_CLIPPED_FRACTION
        )

    def _is_valid_pair(self, pair: FramePair) -> bool:
        (positive, negative), white, black = pair, self._white, self._black
        level, expected_level = positive.level + negative.level, white.level + black.level
        if not all(map(self._is_stable, pair)) or abs(level - expected_level) > self._tolerance:
            return False
        expected = (white.binned + black.binned) * (level / expected_level)
        noise_variance = sum(frame.binned_noise_variance for frame in (*pair, white, black))
        signal_variance = np.var(positive.binned - negative.binned)
        threshold = 1.2 * noise_variance + 0.2 * signal_variance + 0.01 * np.var(expected)
        return bool(np.var(positive.binned + negative.binned - expected) < threshold)

    def _matches_image(self, frame: AveragedFrame, image: np.ndarray) -> bool:
        """Return whether `frame` has a plausible level for `image` and differs from the previous capture."""
        luminance = self._compute_luminance(image)
        # Fall-off attenuates the edges of the image, so only a loose lower bound holds.
        minimum_level = 0.1 * luminance.mean() * self._contrast - 0.1 * self._tolerance
        if not self._is_stable(frame) or frame.level - self._black.level < minimum_level:
            return False
        if self._previous_capture is None:
            return True
        previous_image, previous = self._previous_capture
        return bool(
            np.abs(luminance - self._compute_luminance(previous_image)).mean() < 0.05
            or np.var(frame.binned - previous.binned)
            > 1.2 * (frame.binned_noise_variance + previous.binned_noise_variance)
            or abs(frame.level - previous.level) > self._tolerance
        )

    def _compute_luminance(self, image: np.ndarray) -> np.ndarray:
        return (image.mean(axis=-1) / 255) ** self._run.conditions.gamma
