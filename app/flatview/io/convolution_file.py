"""The fields of a convolution calibration."""

from collections.abc import Mapping
from typing import Any

from flatview.io import calibration_fields as fields
from flatview.optics.calibration import BaseCalibration

FORMAT_VERSION = 2
PSF_FIELD = fields.FIELD_PREFIX + "psf"

_FIELDS: fields.FieldParsers = {
    "psf": fields.parse_array,
    "binning": lambda value: int(fields.parse_scalar(value)),
    "is_demosaiced": lambda value: bool(fields.parse_scalar(value)),
    "frame_gamma": fields.parse_scalar,
    "roi": lambda value: tuple(int(item) for item in fields.parse_numbers(value, 4).flat),
    "alignment": fields.parse_array,
    "falloff": fields.parse_array,
    "haze": fields.parse_scalar,
    "wiener_weight": fields.parse_scalar,
    "tv_weight": fields.parse_scalar,
}
FIELD_NAMES = {fields.FIELD_PREFIX + name for name in _FIELDS}


def parse_convolution_calibration(
    stored: Mapping[str, Any], common_fields: dict[str, Any]
) -> BaseCalibration:
    """Return the calibration in a file's variables. `common_fields` are those of BaseCalibration."""
    from flatview.optics.convolution.calibration import ConvolutionCalibration

    return ConvolutionCalibration(
        **common_fields, **fields.parse_fields(stored, _FIELDS, fields.FIELD_PREFIX)
    )


def format_convolution_calibration(calibration: BaseCalibration) -> dict[str, Any]:
    return fields.format_fields(calibration, _FIELDS)
