"""Refocusing. A scene at distance z magnifies the PSF by 1 + d / z, where d is the mask-to-sensor gap."""

from dataclasses import replace
from functools import singledispatch
from typing import TypeVar, cast

import numpy as np

from flatview.optics.calibration import NOMINAL_GAP_MM, BaseCalibration, Calibration
from flatview.utils.errors import ParameterError

FOCUS_RANGE_MM = (20.0, 10_000.0)
_LANCZOS_RADIUS = 6

CalibrationT = TypeVar("CalibrationT", bound=BaseCalibration)


def refocus_calibration(calibration: CalibrationT, distance_mm: float) -> CalibrationT:
    """Return the calibration for a scene at `distance_mm` from the mask."""
    if not distance_mm >= FOCUS_RANGE_MM[0]:
        raise ParameterError(f"cannot focus at {distance_mm:g} mm; the minimum is {FOCUS_RANGE_MM[0]:g} mm")
    if distance_mm == calibration.focus_distance_mm:
        return calibration
    magnified = magnify_psf(calibration, compute_magnification(calibration, distance_mm))
    return cast(CalibrationT, replace(magnified, distance_mm=min(distance_mm, 1e9)))


def compute_magnification(calibration: BaseCalibration, distance_mm: float) -> float:
    """Return the size of the PSF at `distance_mm`, relative to that at the calibration's distance."""
    gap_mm = calibration.gap_mm or NOMINAL_GAP_MM
    return (1 + gap_mm / distance_mm) / (1 + gap_mm / calibration.focus_distance_mm)


@singledispatch
def magnify_psf(calibration: BaseCalibration, magnification: float) -> BaseCalibration:
    """Return a calibration with a magnified PSF. A forward model that can refocus registers a version."""
    raise ParameterError(f"a {type(calibration).__name__} cannot be refocused")


@magnify_psf.register
def _magnify_separable(calibration: Calibration, magnification: float) -> Calibration:
    """Resample both axes of Φ: p((i − s·j) / m) = Φ[i / m, j / m], so the field of view is unchanged."""
    left, right = (
        magnify_columns(phi @ create_magnification_matrix(phi.shape[-1], magnification).T, magnification)
        for phi in (calibration.left, calibration.right)
    )
    return replace(calibration, left=left, right=right)


def magnify_columns(matrix: np.ndarray, magnification: float) -> np.ndarray:
    """Magnify each column about its centre, and subtract its mean."""
    magnified = create_magnification_matrix(matrix.shape[-2], magnification) @ matrix
    return magnified - magnified.mean(axis=-2, keepdims=True)


def create_magnification_matrix(size: int, magnification: float) -> np.ndarray:
    """Return the Lanczos matrix, shape (size, size), that magnifies a vector about its centre."""
    centre = (size - 1) / 2
    positions = np.clip((np.arange(size) - centre) / magnification + centre, 0, size - 1)
    taps = np.floor(positions).astype(int)[:, None] + np.arange(1 - _LANCZOS_RADIUS, _LANCZOS_RADIUS + 1)
    offsets = positions[:, None] - taps
    weights = np.sinc(offsets) * np.sinc(offsets / _LANCZOS_RADIUS)
    weights /= weights.sum(axis=1, keepdims=True)
    matrix = np.zeros((size, size), np.float32)
    np.add.at(matrix, (np.arange(size)[:, None], np.clip(taps, 0, size - 1)), weights)
    return matrix
