"""The public functions that read and write calibrations and frames."""

from flatview.api.arguments import (
    CalibrationLike,
    PathLike,
    check_flags,
    check_integer,
    reject_argument,
    resolve_calibration,
    resolve_path,
    translate_os_errors,
)
from flatview.io import calibration_file, frames
from flatview.io.sequence import FrameSequence
from flatview.optics.calibration import BaseCalibration
from flatview.utils.errors import FileFormatError, OutputPathError


def load_calibration(path: PathLike | None = None) -> BaseCalibration:
    """Read a calibration: a MATLAB v5 or v7.3 file, or the one that a recording holds.

    Args:
        path: The default is the bundled calibration, of the Rice prototype.

    Returns:
        A `Calibration` for a separable mask, or a `ConvolutionCalibration`. Both are immutable: change a
        field with `dataclasses.replace`.

    Raises:
        FlatviewError: The file is missing, damaged or inconsistent.
    """
    return resolve_calibration(None if path is None else resolve_path("path", path))


def save_calibration(
    calibration: CalibrationLike, path: PathLike, overwrite: bool = False, *, include_svd: bool = False
) -> None:
    """Write a MATLAB v5 file, with any unknown fields of the file that `calibration` was read from.

    Args:
        calibration: A calibration, or the path of one.
        path: The file to write.
        overwrite: Replace an existing file.
        include_svd: Add the decompositions that the Rice MATLAB script reads (`UL_all` and so on).

    Raises:
        FlatviewError: `path` cannot be written, or exists and `overwrite` is false.
    """
    check_flags(overwrite=overwrite, include_svd=include_svd)
    if calibration is None:
        reject_argument("calibration", calibration, "a calibration or a path")
    calibration, path = resolve_calibration(calibration), resolve_path("path", path)
    with translate_os_errors(OutputPathError):
        calibration_file.save_calibration(calibration, path, overwrite, include_svd=include_svd)


def open_frames(
    path: PathLike,
    once: bool = False,
    *,
    bit_depth: int | None = None,
    calibration: CalibrationLike | None = None,
) -> FrameSequence:
    """Open a capture, a stack, a directory of captures or a recording. Frames are decoded on access.

    Args:
        path: The file or directory.
        once: Accepted for compatibility; it has no effect.
        bit_depth: The number of low bits that hold the counts, 8 to 16, in files that declare no scale.
            By default, one depth is inferred for all frames, and logged if it is below 16.
        calibration: Gives the shape of headerless files, and tells planes from stacks of four frames.
            By default, the shapes of the bundled calibration are used.

    Returns:
        A sequence of at least one `Frame`. It supports `len`, iteration, indices and slices.

    Raises:
        FlatviewError: `path` cannot be read or holds no frames, or an argument is invalid.
    """
    check_integer("bit_depth", bit_depth, 8, 16)
    resolved = None if calibration is None else resolve_calibration(calibration)
    with translate_os_errors(FileFormatError):
        return frames.open_frames(resolve_path("path", path), bit_depth=bit_depth, calibration=resolved)
