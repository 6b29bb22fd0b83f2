"""Validation of a calibration on the reference pattern, which the solvers do not use."""

from typing import NamedTuple

import numpy as np

from flatview.calibrate.capture.patterns import REFERENCE_INDEX
from flatview.calibrate.run_directory import CalibrationRun
from flatview.io.calibration_file import load_calibration
from flatview.optics.calibration import BaseCalibration, Calibration
from flatview.optics.measurement import Measurement, measure
from flatview.optics.preprocessing import subtract_means
from flatview.optics.products import apply_separable
from flatview.utils.errors import CalibrationError, ShapeError
from flatview.utils.images import resize_image

_MIN_SCORE, _GOOD_SCORE = 0.6, 0.85
_SCORE_TOLERANCE = 0.01
_VERDICTS = (
    (0.95, "Excellent: the calibration predicts the held-out pattern almost exactly."),
    (_GOOD_SCORE, "Good: images will be sharp."),
    (_MIN_SCORE, "Usable, but soft: align again, shade reflections, or try a full run."),
)


class HeldOutResult(NamedTuple):
    """One calibration applied to the held-out frames of a run."""

    calibration: Calibration
    score: float  # predicted fraction of the reference pattern's energy, excluding noise
    chart: Measurement


class ValidationResult(NamedTuple):
    """Held-out results of the new calibration and, if it is comparable, of the previous one."""

    new: HeldOutResult
    previous: HeldOutResult | None
    previous_is_ground_truth: bool = False  # the simulator's own mask, an upper bound on any estimate's score

    @property
    def is_worse_than_previous(self) -> bool:
        if self.previous is None or self.previous_is_ground_truth:
            return False
        return self.previous.score > self.new.score + _SCORE_TOLERANCE

    @property
    def is_recommended(self) -> bool:
        return self.new.score >= _GOOD_SCORE and not self.is_worse_than_previous

    @property
    def verdict(self) -> str:
        if self.is_worse_than_previous:
            return "The calibration in use predicts the held-out pattern better: keep it."
        return next(text for minimum, text in _VERDICTS if self.new.score >= minimum)

    def summarize(self) -> dict[str, str]:
        """Return labelled values for display."""
        results = {"Held-out score": self.new, "With the old calibration": self.previous}
        return {label: f"{result.score:.1%}" for label, result in results.items() if result}


def validate_calibration(
    run: CalibrationRun, calibration: Calibration, previous: BaseCalibration | None = None
) -> ValidationResult:
    """Score both calibrations. Raise CalibrationError if `calibration` scores below 0.6."""
    result = _evaluate_held_out(run, calibration)
    if not result.score >= _MIN_SCORE:
        raise CalibrationError(
            f"the result predicts only {result.score:.0%} of the held-out pattern: the mask may not be "
            "separable, or the screen is rotated, too close, or partly out of view; align again"
        )
    if not isinstance(previous, Calibration):
        return ValidationResult(result, None)
    path = run.find_ground_truth()
    ground_truth = path and load_calibration(path)
    is_ground_truth = isinstance(ground_truth, Calibration) and np.array_equal(
        ground_truth.left, previous.left
    )
    try:
        return ValidationResult(result, _evaluate_held_out(run, previous), is_ground_truth)
    except ShapeError:  # `previous` is for another sensor
        return ValidationResult(result, None)


def _evaluate_held_out(run: CalibrationRun, calibration: Calibration) -> HeldOutResult:
    """Score on the first and last reference captures, whose independent noise cancels in their product."""
    calibration.check_frame_shape(run.sensor_shape)
    dark = 0 if calibration.dark is None else calibration.dark  # `measure` subtracts it
    names = run.list_reference_names()
    differences = (run.read_difference(name) + dark for name in (names[0], names[-1]))
    first, last = (measure(raw, calibration, precise=True).centred_planes for raw in differences)
    left, right = calibration.get_effective_matrices()
    pattern = resize_image(run.random_patterns[REFERENCE_INDEX].astype(np.float32), calibration.scene_shape)
    predicted = subtract_means(apply_separable(left, pattern, right))
    first_correlation = np.maximum(_dot_planes(first, predicted), 0)
    last_correlation = np.maximum(_dot_planes(last, predicted), 0)
    explained_energies = first_correlation * last_correlation / _dot_planes(predicted, predicted)
    score = min(explained_energies.sum() / max(_dot_planes(first, last).sum(), 1e-30), 1)
    chart = run.read_frame("chart").raw - run.read_frame("black").raw + dark
    return HeldOutResult(calibration, float(score), measure(chart, calibration))


def _dot_planes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.sum(first * second, axis=(1, 2), dtype=float)
