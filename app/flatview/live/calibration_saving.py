"""Saving of calibrations that were changed or captured in a live session."""

from datetime import datetime
from pathlib import Path

from flatview.calibrate.run_directory import get_runs_directory
from flatview.io.calibration_file import get_bundled_calibration_path, write_calibration
from flatview.io.calibration_registry import register_calibration
from flatview.live.session import LiveSession
from flatview.optics.calibration import BaseCalibration
from flatview.utils.files import find_unused_path
from flatview.utils.output import OutputGuard


def save_session_calibration(session: LiveSession, path: Path, overwrite: bool = False) -> None:
    """Write the calibration to `path`, which must not be an input, and use that file at the same focus.

    If it was made for the connected camera, it is also registered as that camera's default.
    """
    pipeline, info = session.pipeline, session.info
    guard = OutputGuard([*session.input_paths, get_bundled_calibration_path()], overwrite)
    write_calibration(pipeline.base_calibration, path, guard)
    session.load_calibration(path)
    if pipeline.focus_mm:
        session.set_focus(pipeline.focus_mm)
    if info.kind == "camera" and pipeline.base_calibration.camera == info.identity:
        register_calibration(info.identity, path)


def suggest_psf_path() -> Path:
    """Return an unused file name beside the calibration runs."""
    return find_unused_path(get_runs_directory() / f"psf-{datetime.now():%Y%m%d-%H%M%S}.mat")


def save_psf_calibration(session: LiveSession, calibration: BaseCalibration, path: Path) -> None:
    """Write `calibration` to the new file `path`, use it, and register it if the camera is real."""
    write_calibration(calibration, path)
    session.load_calibration(path)
    if session.info.kind == "camera":
        register_calibration(session.info.identity, path)
