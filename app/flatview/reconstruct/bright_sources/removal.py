"""Reconstruction of a frame after subtraction of its bright sources."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from flatview.optics.calibration import Calibration
from flatview.optics.frame import RawFrame
from flatview.optics.measurement import Measurement
from flatview.optics.preprocessing import compute_rotation_blur, map_planes_to_sensor
from flatview.reconstruct.base import FilteringReconstructor, PreparedFrame
from flatview.reconstruct.bright_sources.clipping import get_bayer_order
from flatview.reconstruct.bright_sources.source import SourceFit
from flatview.utils.errors import ParameterError


class SourceRemovalReconstructor(FilteringReconstructor):
    """Run `reconstructor` on a frame with clipping repaired and, where it helps, sources subtracted.

    The result holds the remaining scene and lists the subtracted sources, which the tone mapper draws.
    """

    def filter_frame(self, frame: PreparedFrame) -> tuple[PreparedFrame, dict[str, Any]]:
        fit = frame.source_fit
        if fit is None:
            raise ParameterError("frame.source_fit is None; prepare the frame with fit_sources=True")
        if not fit.is_subtracted:
            if fit.repaired is not frame.measurement:
                frame = PreparedFrame(fit.repaired, fit.repaired_coefficients, fit.operator)
            return frame, {}
        ranks = self.ranks
        # The sensor planes are computed only for a reconstructor that reads more than the fitted modes.
        reads_planes = ranks is None or not fit.scene_coefficients.has_ranks(ranks)
        measurement = subtract_sources(fit) if reads_planes else fit.repaired
        if getattr(self.reconstructor, "reads_raw_frame", False):
            measurement = _attach_mosaic(measurement, fit)
        return PreparedFrame(measurement, fit.scene_coefficients, fit.operator), {"sources": fit.sources}


def force_subtraction(frame: PreparedFrame) -> PreparedFrame:
    """Return `frame` with every fitted source marked for subtraction, for a linear image.

    A source that is left in gives a better display, but a network does not preserve its light.
    """
    fit = frame.source_fit
    return replace(frame, source_fit=replace(fit, is_subtracted=True)) if fit and fit.sources else frame


def subtract_sources(fit: SourceFit) -> Measurement:
    """Return the repaired measurement minus the PSFs, streaks and mean levels of the fitted sources."""
    if not fit.components:
        return fit.repaired
    lefts, rights = (
        [svd.projector[:, : factor.shape[1]].swapaxes(1, 2) @ factor]
        for svd, factor in zip(
            (fit.operator.left_svd, fit.operator.right_svd), fit.streak_factors, strict=True
        )
    )
    for left, right, weights, _ in fit.components:
        lefts.append(left.sensor_terms @ weights)
        rights.append(right.sensor_terms)
    planes = np.dstack(lefts) @ -np.dstack(rights).swapaxes(1, 2)
    planes += _compensate_rotation_blur(fit.repaired, fit.operator.calibration)
    planes -= np.sum([component.mean_levels for component in fit.components], axis=0)[:, None, None]
    return Measurement(planes)


def _attach_mosaic(measurement: Measurement, fit: SourceFit) -> Measurement:
    """Map `measurement` back to the sensor, for a model that applies its own rotation and crop."""
    frame, angle = fit.repaired.frame, fit.operator.calibration.angle
    if not isinstance(frame, RawFrame):
        return measurement
    bayer = get_bayer_order(fit.repaired, fit.operator.calibration)
    mosaic = map_planes_to_sensor(measurement.planes, frame.raw.shape, angle, bayer, precise=True)
    return Measurement(
        measurement.planes, replace(frame, raw=mosaic), measurement.is_interpolated, measurement.is_difference
    )


def _compensate_rotation_blur(measurement: Measurement, calibration: Calibration) -> np.ndarray:
    """Return the planes sharpened as in `SeparableOperator.project`, to which the sources were fitted."""
    if not measurement.is_interpolated:
        return measurement.planes
    variances = (compute_rotation_blur(calibration.angle, size) for size in calibration.crop_shape)
    horizontal, vertical = (np.array([-variance / 2, 1 + variance, -variance / 2]) for variance in variances)
    sharpened = np.empty_like(measurement.planes)
    for plane, output in zip(measurement.planes, sharpened, strict=True):
        cv2.sepFilter2D(plane, -1, horizontal, vertical, output, borderType=cv2.BORDER_REPLICATE)
    return sharpened
