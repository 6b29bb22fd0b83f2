"""Subtraction of a held frame, which removes constant light such as that of the room."""

import cv2
import numpy as np

from flatview.optics.frame import CameraSettings, Frame
from flatview.optics.measurement import Measurement, measure
from flatview.processing.pipeline import Pipeline


def compute_exposure_ratio(current: CameraSettings, reference: CameraSettings) -> float:
    """Return the signal at `current` over that at `reference`. An unknown setting counts as unchanged."""
    ratio = (
        current.exposure_ms / reference.exposure_ms if current.exposure_ms and reference.exposure_ms else 1
    )
    if current.gain_db is None or reference.gain_db is None:
        return ratio
    return ratio * 10 ** ((current.gain_db - reference.gain_db) / 20)


class BackgroundSubtractor:
    """Subtract `background` in the measurement planes, so that clipping is still found in the raw frame."""

    def __init__(self, pipeline: Pipeline, background: Frame) -> None:
        self._calibration, self._settings = pipeline.calibration, background.settings
        # Preparation also determines the calibration's polarity, which a difference does not show.
        self._planes = pipeline.prepare_frame(background).measurement.planes

    def measure_difference(self, frame: Frame) -> Measurement:
        """Return the measurement of `frame` minus the background, scaled to its exposure and gain."""
        measurement = measure(frame, self._calibration)
        ratio = compute_exposure_ratio(frame.settings, self._settings)
        planes = np.empty_like(self._planes)
        for background, plane, output in zip(self._planes, measurement.planes, planes, strict=True):
            cv2.scaleAdd(background, -ratio, plane, output)
        return Measurement(planes, measurement.frame, measurement.is_interpolated, is_difference=True)
