"""The fields of a separable calibration, in the layout of the Rice prototype's `.mat` file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flatview.io import calibration_fields as fields
from flatview.optics.bayer import PLANE_NAMES
from flatview.optics.calibration import Calibration
from flatview.optics.colour import SENSOR_COLOUR_MATRIX
from flatview.utils.errors import FileFormatError, format_shape

MATRIX_SIZE_RANGE = (16, 4096)
_RICE_CROP_SHAPE, _RICE_SENSOR_SHAPE = (500, 620), (1024, 1280)
_MAX_PLANE_IMBALANCE = 1.1
_SVD_FIELD_NAMES = [f"{factor}{side}_all" for side in "LR" for factor in ("U", "D", "V", "sing")]


def _parse_phi(value: Any) -> np.ndarray:
    matrix, (minimum, maximum) = fields.parse_array(value), MATRIX_SIZE_RANGE
    if matrix.ndim != 2 or not minimum <= min(matrix.shape) <= max(matrix.shape) <= maximum:
        raise FileFormatError(
            f"is {format_shape(matrix.shape)}; expected a matrix of {minimum} to {maximum} rows and columns"
        )
    if not np.ptp(matrix, axis=0).max() > 1e-12:
        raise FileFormatError("is blank: every column is constant")
    return matrix


_REQUIRED_FIELDS: fields.FieldParsers = {
    **{side + plane: _parse_phi for side in ("P1", "Q1") for plane in PLANE_NAMES},
    "cSize": fields.parse_shape,
    "angle": fields.parse_scalar,
}
_OPTIONAL_FIELDS: fields.FieldParsers = {
    "row_falloff": fields.parse_vector,
    "column_falloff": fields.parse_vector,
    "scene_blur": fields.parse_scalar,
}
FIELD_NAMES = {*_REQUIRED_FIELDS, *(fields.FIELD_PREFIX + name for name in _OPTIONAL_FIELDS)}


def parse_separable_calibration(stored: Mapping[str, Any], common_fields: dict[str, Any]) -> Calibration:
    """Return the calibration in a file's variables. `common_fields` are those of BaseCalibration."""
    required = fields.parse_fields(stored, _REQUIRED_FIELDS)
    if missing := [name for name in _REQUIRED_FIELDS if name not in required]:
        raise FileFormatError(f"not a complete calibration: it lacks {', '.join(missing)}")
    for side, size in zip(("P1", "Q1"), required["cSize"], strict=True):
        expected = (size, required[side + PLANE_NAMES[0]].shape[1])
        for name in (side + plane for plane in PLANE_NAMES):
            if required[name].shape != expected:
                actual = format_shape(required[name].shape)
                raise FileFormatError(
                    f"{name} is {actual}, but cSize and the other planes need {format_shape(expected)}"
                )
    optional = common_fields | fields.parse_fields(stored, _OPTIONAL_FIELDS, fields.FIELD_PREFIX)
    if required["cSize"] == _RICE_CROP_SHAPE:
        optional.setdefault("sensor_shape", _RICE_SENSOR_SHAPE)
    left, right = (np.stack([required[side + plane] for plane in PLANE_NAMES]) for side in ("P1", "Q1"))
    if not any(name.startswith(fields.FIELD_PREFIX) for name in stored):
        left, right = _balance_planes(left), _balance_planes(right)
        optional["colour_matrix"] = SENSOR_COLOUR_MATRIX
    return Calibration(left, right, required["angle"], **optional)


def _balance_planes(phi: np.ndarray) -> np.ndarray:
    """Return `phi` rescaled so that its planes have equal norms, unless they nearly do already.

    The Rice procedure determines each plane only up to a scale, and unequal scales would tint the image.
    """
    norms = np.linalg.norm(phi, axis=(1, 2), keepdims=True)
    return phi if norms.max() <= _MAX_PLANE_IMBALANCE * norms.min() else phi * (np.median(norms) / norms)


def format_separable_calibration(calibration: Calibration, include_svd: bool) -> dict[str, Any]:
    """Return the variables to store. SVD fields from the original file are replaced if Φ has changed."""
    stored = {"cSize": np.array(calibration.crop_shape, float), "angle": float(calibration.angle)}
    for plane, left, right in zip(PLANE_NAMES, calibration.left, calibration.right, strict=True):
        stored |= {f"P1{plane}": left, f"Q1{plane}": right}
    has_svd = any(name in calibration.extra_fields for name in _SVD_FIELD_NAMES)
    for side, phi in (("L", calibration.left), ("R", calibration.right)):
        rice_order = phi[::-1][[0, 2, 1, 3]]  # r, gb, gr, b
        if (include_svd or has_svd) and not _is_svd_current(calibration.extra_fields, side, rice_order):
            stored |= _compute_svd_fields(side, rice_order)
    return stored | fields.format_fields(calibration, _OPTIONAL_FIELDS)


def _compute_svd_fields(side: str, phi: np.ndarray) -> dict[str, np.ndarray]:
    """Return the full SVD of each plane, with the plane as the last axis, as the Rice scripts read it."""
    left, singular_values, right = np.linalg.svd(phi)
    diagonal, indices = np.zeros_like(phi), np.arange(singular_values.shape[1])
    diagonal[:, indices, indices] = singular_values
    factors = {"U": left, "D": diagonal, "V": right.swapaxes(1, 2), "sing": singular_values}
    return {f"{name}{side}_all": np.moveaxis(factor, 0, -1) for name, factor in factors.items()}


def _is_svd_current(stored: Mapping[str, Any], side: str, phi: np.ndarray) -> bool:
    try:
        left, diagonal, right = (np.moveaxis(stored[f"{name}{side}_all"], -1, 0).copy() for name in "UDV")
        return np.allclose(left @ diagonal @ right.swapaxes(1, 2), phi, 0, 1e-4 * np.abs(phi).max())
    except (KeyError, TypeError, ValueError):
        return False
