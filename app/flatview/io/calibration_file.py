"""Calibration files: MATLAB variables for the forward model, and optional fields for sensor and colour."""

from importlib import resources
from os import PathLike
from pathlib import Path

import scipy.io

from flatview.io import calibration_fields as fields
from flatview.io import convolution_file, separable_file
from flatview.io.matlab import read_matlab_fields
from flatview.io.versions import check_format_version
from flatview.optics.calibration import BaseCalibration, Calibration
from flatview.utils.errors import CalibrationError, prefix_errors
from flatview.utils.output import KEEP_EXISTING, OutputGuard, write_atomically

FORMAT_VERSION = convolution_file.FORMAT_VERSION
_SEPARABLE_FORMAT_VERSION = 1  # which earlier releases can read

_VERSION_FIELD = fields.FIELD_PREFIX + "format"
_COMMON_FIELDS: fields.FieldParsers = {
    "bayer": fields.parse_text,
    "sensor_shape": fields.parse_shape,
    "dark": fields.parse_array,
    "gain": fields.parse_array,
    "hot_pixels": fields.parse_indices,
    "colour_matrix": fields.parse_array,
    "white_balance": lambda value: tuple(fields.parse_numbers(value, 3).flat),
    "saturation": fields.parse_scalar,
    "gamma": fields.parse_scalar,
    "black_level": fields.parse_scalar,
    "distance_mm": fields.parse_scalar,
    "gap_mm": fields.parse_scalar,
    "camera": fields.parse_text,
    "provenance": fields.parse_text,
}
_KNOWN_FIELD_NAMES = {
    _VERSION_FIELD,
    *(fields.FIELD_PREFIX + name for name in _COMMON_FIELDS),
    *separable_file.FIELD_NAMES,
    *convolution_file.FIELD_NAMES,
}


def get_bundled_calibration_path() -> Path:
    return Path(str(resources.files("flatview.calibration") / "rice_prototype.mat"))


def load_calibration(path: str | PathLike[str] | None = None) -> BaseCalibration:
    """Read a MATLAB v5 or v7.3 calibration. The default is the bundled one, of the Rice prototype.

    Raises:
        FlatviewError: if the file is missing, damaged or inconsistent.
    """
    path = Path(path or get_bundled_calibration_path())
    with prefix_errors(path):
        stored = read_matlab_fields(path)
        version = fields.parse_fields(stored, {_VERSION_FIELD: fields.parse_scalar}).get(_VERSION_FIELD, 1)
        check_format_version(version, FORMAT_VERSION, "calibration")
        common_fields = fields.parse_fields(stored, _COMMON_FIELDS, fields.FIELD_PREFIX)
        extra_fields = {name: value for name, value in stored.items() if name not in _KNOWN_FIELD_NAMES}
        common_fields["extra_fields"] = extra_fields
        if convolution_file.PSF_FIELD in stored:
            return convolution_file.parse_convolution_calibration(stored, common_fields)
        return separable_file.parse_separable_calibration(stored, common_fields)


def load_separable_calibration(path: Path | None = None) -> Calibration:
    """Read a calibration as `load_calibration` does, and raise CalibrationError unless it is a FlatCam's."""
    calibration = load_calibration(path)
    if not isinstance(calibration, Calibration):
        raise CalibrationError(f"{path}: holds a PSF; expected the separable calibration of a FlatCam")
    return calibration


def save_calibration(
    calibration: BaseCalibration,
    path: str | PathLike[str],
    overwrite: bool = False,
    *,
    include_svd: bool = False,
) -> None:
    """Write a MATLAB v5 file, with any unknown fields of the file that `calibration` was read from.

    Args:
        overwrite: replace an existing file.
        include_svd: add the decompositions that the Rice MATLAB script reads (`UL_all` and so on).

    Raises:
        FlatviewError: if `path` exists and `overwrite` is false.
    """
    write_calibration(calibration, Path(path), OutputGuard(overwrite=overwrite), include_svd)


def write_calibration(
    calibration: BaseCalibration, path: Path, guard: OutputGuard = KEEP_EXISTING, include_svd: bool = False
) -> None:
    if isinstance(calibration, Calibration):
        version = _SEPARABLE_FORMAT_VERSION
        model_fields = separable_file.format_separable_calibration(calibration, include_svd)
    else:
        version, model_fields = FORMAT_VERSION, convolution_file.format_convolution_calibration(calibration)
    stored = {
        **calibration.extra_fields,
        **model_fields,
        _VERSION_FIELD: version,
        **fields.format_fields(calibration, _COMMON_FIELDS),
    }
    with write_atomically(path, guard) as temporary_path, temporary_path.open("wb") as file:
        scipy.io.savemat(file, stored, long_field_names=True, do_compression=True)
