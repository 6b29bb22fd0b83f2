"""Capture of a run's reference frames and patterns. Frames that are already stored are skipped."""

import math

import numpy as np

from flatview.calibrate.capture.conditions import capture_dark_frame
from flatview.calibrate.capture.controller import Progress
from flatview.calibrate.capture.faults import create_no_contrast_error
from flatview.calibrate.capture.patterns import (
    BLACK_IMAGE,
    PROBE_INDEX,
    TEXTURE_COUNT,
    WHITE_IMAGE,
    create_chart_image,
)
from flatview.calibrate.capture.rig import Rig
from flatview.calibrate.capture.validator import REFERENCE_FRAME_COUNT, REFERENCE_INTERVAL, CaptureValidator
from flatview.calibrate.config import CalibrationConfig
from flatview.calibrate.run_directory import CalibrationRun

_UNIFORM_FRAME_COUNT = 32
_FRAME_COUNTS = {"quick": 12, "full": 2}
_MIN_RELATIVE_CONTRAST = 0.25


def capture_references(rig: Rig, run: CalibrationRun) -> None:
    """Capture the dark, black and white frames, and the probe pattern that measures the mask's rotation."""
    if run.has_pair("probe") and all(map(run.has_frame, ("dark", "black", "white"))):
        return
    report_progress = rig.controller.report_progress
    report_progress(Progress("Dark frames", 0))
    dark = capture_dark_frame(rig, _UNIFORM_FRAME_COUNT, run.conditions.exposure_ms)
    report_progress(Progress("Black and white", 0.25))
    black, white = (rig.capture_average(image, _UNIFORM_FRAME_COUNT) for image in (BLACK_IMAGE, WHITE_IMAGE))
    if white.level - black.level < _MIN_RELATIVE_CONTRAST * np.sum(run.conditions.colour_response) / 4:
        raise create_no_contrast_error(white.level - dark.level)
    for name, frame in (("dark", dark), ("black", black), ("white", white)):
        run.write_frame(name, frame)
    report_progress(Progress("Mask rotation", 0.75))
    probe = run.random_patterns[PROBE_INDEX]
    run.write_pair("probe", CaptureValidator(rig, run).capture_pair(probe, _FRAME_COUNTS["quick"]))
    report_progress(Progress("Mask rotation", 1))


def capture_patterns(rig: Rig, run: CalibrationRun) -> int:
    """Capture the run's patterns and the resolution chart. Return the number of retried captures."""
    validator, names = CaptureValidator(rig, run), run.pattern_names
    pending = [index for index, name in enumerate(names) if not run.has_pair(name)]
    if not pending and run.has_frame("chart"):
        return 0
    for index in validator.iterate_with_checks(pending, len(names), "Patterns"):
        pair = validator.capture_pair(run.get_pattern(index), _FRAME_COUNTS[run.config.mode])
        run.write_pair(names[index], pair)
    # The chart is last, so its file implies that the final movement check passed.
    chart = create_chart_image(run.config.scene_size)
    run.write_frame("chart", validator.capture_image(chart, _FRAME_COUNTS["quick"]))
    return validator.retry_count


def estimate_capture_seconds(config: CalibrationConfig, fps: float, delay_s: float) -> float:
    """Return the duration of both steps for a quick or full run, given the monitor's latency `delay_s`."""
    pair_count = 2 * config.scene_size if config.mode == "full" else TEXTURE_COUNT
    reference_count = math.ceil(pair_count / REFERENCE_INTERVAL) + 1
    frame_counts = 3 * [_UNIFORM_FRAME_COUNT] + 3 * [_FRAME_COUNTS["quick"]]  # the probe pair and the chart
    frame_counts += 2 * pair_count * [_FRAME_COUNTS[config.mode]]
    frame_counts += 2 * reference_count * [REFERENCE_FRAME_COUNT]
    return sum(delay_s + (frame_count + 1) / fps for frame_count in frame_counts)
