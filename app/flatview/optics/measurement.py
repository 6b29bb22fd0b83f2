"""The measurement: a frame's planes in the geometry of the forward model."""

from dataclasses import dataclass, field, replace
from functools import cached_property, singledispatch

import cv2
import numpy as np

from flatview.optics.calibration import BaseCalibration, Calibration
from flatview.optics.frame import Frame, PlanarFrame, create_frame
from flatview.optics.preprocessing import rotate_and_crop, subtract_means
from flatview.optics.svd import SVDCoefficients
from flatview.utils.images import to_float32


@dataclass(eq=False)
class Measurement:
    """Corrected planes that still include their mean level. Threads share it, so it must not be modified."""

    planes: np.ndarray  # float32, (channel_count, height, width), in units of full scale
    frame: Frame | None = None  # the frame that they were extracted from
    is_interpolated: bool = False  # rotated bilinearly, which blurs slightly
    is_difference: bool = False  # a background was subtracted, so the light may be negative
    # The operator and the coefficients, if a compiled graph has computed them.
    projection: tuple[object, SVDCoefficients] | None = field(default=None, init=False)

    def replace_planes(self, planes: np.ndarray) -> "Measurement":
        return Measurement(planes, self.frame, self.is_interpolated, self.is_difference)

    @property
    def centred_planes(self) -> np.ndarray:
        """The planes without their row and column means: Φ_L X Φ_Rᵀ + noise."""
        return subtract_means(self.planes)

    @cached_property
    def mean_levels(self) -> np.ndarray:
        """The mean of each plane, which is proportional to the total light."""
        return compute_plane_means(self.planes)


@singledispatch
def compute_plane_means(planes: np.ndarray) -> np.ndarray:
    return np.array([cv2.mean(plane)[0] for plane in planes], np.float32)


def measure(
    frame: Frame | np.ndarray, calibration: BaseCalibration, *, precise: bool = False, thread_count: int = 1
) -> Measurement:
    """Return the measurement of a frame, or of an array whose integer type's range is full scale.

    `precise` interpolates without blur, at several times the cost. Raises ShapeError if the calibration
    does not apply to the frame.
    """
    frame = frame if isinstance(frame, Frame) else create_frame(frame)
    calibration.check_frame_shape(frame.raw.shape)
    if frame.bayer is None:
        frame = replace(frame, bayer=calibration.bayer)
    return extract_measurement(calibration, frame, precise, thread_count)


@singledispatch
def extract_measurement(
    calibration: BaseCalibration, frame: Frame, precise: bool, thread_count: int
) -> Measurement:
    """Preprocess a frame of a valid shape. Each forward model registers an implementation."""
    raise TypeError(f"no preprocessing is registered for {type(calibration).__name__}")


@extract_measurement.register
def _extract_separable(
    calibration: Calibration, frame: Frame, precise: bool, thread_count: int
) -> Measurement:
    if isinstance(frame, PlanarFrame):
        return Measurement(np.ascontiguousarray(to_float32(frame.raw)), frame)
    bayer, angle, crop_shape = frame.bayer or calibration.bayer, calibration.angle, calibration.crop_shape
    planes = rotate_and_crop(frame.raw, bayer, angle, crop_shape, precise, calibration, thread_count)
    return Measurement(planes, frame, is_interpolated=not precise)
