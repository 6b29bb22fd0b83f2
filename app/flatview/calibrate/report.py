"""Completion of a run: solve, validate, and write the calibration with its report."""

import json
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flatview.calibrate.panels import render_panels
from flatview.calibrate.run_directory import CalibrationRun
from flatview.calibrate.solvers.run_solver import solve_run
from flatview.calibrate.validation import ValidationResult, validate_calibration
from flatview.evaluation.sheets import create_contact_sheet
from flatview.inference.session import Device
from flatview.io.calibration_file import write_calibration
from flatview.io.calibration_registry import register_calibration
from flatview.io.images import write_image
from flatview.optics.calibration import BaseCalibration
from flatview.processing.pipeline import Pipeline, PipelineConfig, SourceDefaults
from flatview.utils.errors import FlatviewError
from flatview.utils.files import find_unused_path
from flatview.utils.output import OutputGuard, write_text
from flatview.utils.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)


class CalibrationResult(NamedTuple):
    """A stored calibration that passed validation."""

    run: CalibrationRun
    path: Path
    validation: ValidationResult
    panels: dict[str, np.ndarray]  # uint8 RGB, by title

    def register_calibration(self) -> None:
        """Make this the default calibration of the run's camera."""
        register_calibration(self.run.camera_identity, self.path, self.run.find_ground_truth())


def finish_run(
    run: CalibrationRun,
    previous: BaseCalibration | Path | None = None,
    output_path: Path | None = None,
    overwrite: bool = False,
    device: Device = "auto",
    on_progress: ProgressCallback = ignore_progress,
) -> CalibrationResult:
    """Solve and validate `run`, and write the calibration and its report only if it is valid.

    `previous` is the calibration to compare with, by default the one that the camera currently uses.
    `output_path` defaults to an unused name in the run's directory.
    """
    pipeline = _create_previous_pipeline(run, previous)
    guard = OutputGuard([*run.input_paths, *(pipeline.input_paths if pipeline else ())], overwrite)
    guard.check_file(path := output_path or find_unused_path(run.directory / "calibration.mat"))
    previous_calibration = pipeline.base_calibration if pipeline else None
    validation = validate_calibration(run, solve_run(run, on_progress), previous_calibration)
    panels = render_panels(validation, device)
    write_calibration(validation.new.calibration, path, guard)
    sheet = create_contact_sheet([list(panels.values())], list(panels), (256, 256))
    write_image(find_unused_path(path.with_name(f"{path.stem}_report.png")), sheet, guard)
    old_score = validation.previous.score if validation.previous else None
    report = {"score": validation.new.score, "old_score": old_score, "verdict": validation.verdict}
    report_path = find_unused_path(path.with_name(f"{path.stem}_report.json"))
    write_text(report_path, json.dumps(report, indent=2), guard)
    return CalibrationResult(run, path, validation, panels)


def _create_previous_pipeline(
    run: CalibrationRun, previous: BaseCalibration | Path | None
) -> Pipeline | None:
    """Return None if the registered calibration is unusable, which must not prevent its replacement."""
    try:
        return Pipeline(PipelineConfig(previous), SourceDefaults(camera_identity=run.camera_identity))
    except FlatviewError as error:
        if previous:
            raise
        logger.warning("No comparison with the calibration in use: %s", error)
        return None
