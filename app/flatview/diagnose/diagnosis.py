"""The diagnosis of one frame, and the recommendation that follows from it."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

from flatview.diagnose.exposure import (
    SEVERE_CLIPPED_FRACTION,
    ExposureStatistics,
    compute_exposure_statistics,
)
from flatview.diagnose.fit_quality import FitQuality, compute_fit_quality, compute_frame_fit_quality
from flatview.diagnose.tracking import SourceTracker, TrackedSource
from flatview.optics.calibration import BaseCalibration
from flatview.optics.measurement import Measurement
from flatview.reconstruct.base import PreparedFrame
from flatview.reconstruct.bright_sources.clipping import (
    HARMLESS_CLIPPED_FRACTION,
    get_bayer_order,
    get_raw_samples,
)
from flatview.reconstruct.registry import create_forward_model
from flatview.utils.errors import ParameterError

_MAX_SOURCE_RESIDUAL = 3  # relative to the noise; above it, subtraction leaves visible errors
_MIN_MEAN_LEVEL = 0.15  # of full scale, over all planes
_MIN_PLANE_LEVEL = 0.5  # a frame with one plane above this level is not underexposed


class Severity(enum.IntEnum):
    OK = 0
    WARNING = 1
    FAULT = 2


class Recommendation(NamedTuple):
    status: str  # identifier for scripts
    severity: Severity
    text: str


@dataclass(frozen=True, eq=False)
class Diagnosis:
    sources: tuple[TrackedSource, ...]  # strongest first
    exposure: ExposureStatistics
    fit_quality: FitQuality
    is_evenly_lit: bool = True  # a convolution camera may light only a part of its sensor

    @property
    def snr_db(self) -> float:
        return 20 * math.log10(max(self.fit_quality.snr, 0.1))

    @property
    def advice(self) -> Recommendation:
        """The recommendation of the highest priority."""
        quality, clipped, levels = self.fit_quality, self.exposure.clipped_fractions, self.exposure.levels
        clipped_text = f"{format_percentage(clipped.mean())} of the pixels are clipped: shorten the exposure"
        is_clipped = clipped.max() > HARMLESS_CLIPPED_FRACTION
        if clipped.max() > SEVERE_CLIPPED_FRACTION:
            return Recommendation("clipped", Severity.FAULT, clipped_text)
        if not quality.has_signal and not self.sources:
            return Recommendation("no_signal", Severity.FAULT, "No signal: uncover the camera, or add light")
        if quality.matching_bayer:
            text = f"The Bayer order is wrong: the frame fits {quality.matching_bayer}"
            return Recommendation("wrong_bayer_order", Severity.FAULT, text)
        if quality.is_stale:
            return self._recommend_calibration()
        if self.sources:
            return Recommendation("source", Severity.WARNING, self._describe_sources(is_clipped))
        if is_clipped:
            return Recommendation("clipped", Severity.WARNING, clipped_text)
        highlight = levels.max() if self.is_evenly_lit else self.exposure.highlight_level
        if levels.mean() < _MIN_MEAN_LEVEL and highlight < _MIN_PLANE_LEVEL:
            text = f"Underexposed: the mean level is {format_percentage(levels.mean())} of full scale"
            return Recommendation("dim", Severity.WARNING, f"{text}; lengthen the exposure")
        text = "All is well: no bright source, no clipping, and the calibration fits"
        return Recommendation("ok", Severity.OK, text)

    def _recommend_calibration(self) -> Recommendation:
        residual = f"({self.fit_quality.evidence})"
        alternative = "or shade any light from outside the field"
        if self.fit_quality.is_wrong:
            text = f"The calibration does not fit {residual}: load this camera's own, {alternative}"
            return Recommendation("wrong_calibration", Severity.FAULT, text)
        text = f"The calibration may be stale {residual}: refocus, calibrate again, {alternative}"
        return Recommendation("stale_calibration", Severity.WARNING, text)

    def _describe_sources(self, is_clipped: bool) -> str:
        strongest, count = self.sources[0], len(self.sources)
        percentage = format_percentage(sum(tracked.source.light_fraction for tracked in self.sources))
        location = "just outside the field " * strongest.is_outside + f"at {strongest.position_text}"
        if count == 1:
            text = f"An LED {location} takes {percentage} of the light: dim or shade it"
        else:
            text = f"{count} LEDs take {percentage} of the light: dim or shade the one {location}"
        if is_clipped:
            text += ", and shorten the exposure"
        if self.fit_quality.residual > _MAX_SOURCE_RESIDUAL:
            text += "; the calibration fits it too poorly to remove it"
        return text


def format_percentage(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.01 or fraction == 0 else f"{fraction:.2%}"


def diagnose_frame(
    frame: PreparedFrame, tracked_sources: tuple[TrackedSource, ...] | None = None
) -> Diagnosis:
    """Diagnose a frame that has a source fit. `tracked_sources` from a `SourceTracker` keep their IDs."""
    fit, measurement = frame.source_fit, frame.measurement
    if frame.operator is None:  # a convolution camera, which has no source fit
        bayer = (measurement.frame and measurement.frame.bayer) or "BGGR"
        exposure = compute_exposure_statistics(get_raw_samples(measurement), bayer)
        return Diagnosis((), exposure, compute_frame_fit_quality(frame), is_evenly_lit=False)
    if fit is None:
        raise ParameterError("frame.source_fit is None; prepare the frame with fit_sources=True")
    bayer = get_bayer_order(frame.measurement, fit.operator.calibration)
    return Diagnosis(
        SourceTracker().track_sources(fit) if tracked_sources is None else tracked_sources,
        compute_exposure_statistics(get_raw_samples(frame.measurement), bayer),
        compute_fit_quality(frame, fit.operator),
    )


def diagnose(measurement: Measurement, calibration: BaseCalibration) -> Diagnosis:
    """Diagnose one measurement.

    Every call decomposes `calibration`. For many frames, use `diagnose_frame` with one `Pipeline`.

    Args:
        measurement: The result of `flatview.optics.measurement.measure` for `calibration`.
        calibration: The calibration of the camera.

    Returns:
        The bright sources, exposure statistics and fit quality. `.advice.text` summarises them.
    """
    return diagnose_frame(
        create_forward_model(calibration).prepare_frame(measurement, None, fit_sources=True)
    )
