"""Networks that learned one camera's inversion: the paper's three, and imported ones."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from flatview.inference.metadata import InputGeometry, ModelMetadata
from flatview.inference.session import OnnxModel
from flatview.optics.bayer import get_plane_views
from flatview.optics.frame import Frame, PlanarFrame, RawFrame
from flatview.optics.measurement import Measurement
from flatview.optics.operators import DiagonalizableOperator
from flatview.optics.preprocessing import rotate_and_crop
from flatview.reconstruct.base import PreparedFrame, Reconstruction, RenderingHints
from flatview.reconstruct.network import decode_gamma
from flatview.reconstruct.tikhonov import PAPER_WEIGHT, TikhonovReconstructor
from flatview.utils.errors import ShapeError, format_shape
from flatview.utils.images import to_float32

INPUT_NAME = "planes"
_RENDERING = RenderingHints(minimum_white=1.0, is_display_referred=True)


def measure_with_geometry(geometry: InputGeometry, frame: Frame) -> Measurement:
    """Return the measurement of `frame` under a model's own rotation and crop."""
    raw, crop_shape = frame.raw, geometry.crop_shape
    if raw.shape == (4, *crop_shape):
        return Measurement(to_float32(raw), frame)
    _check_frame_shape(geometry, raw.shape)
    if geometry.pivot == "centre":
        return Measurement(rotate_and_crop(raw, geometry.bayer, geometry.angle, crop_shape), frame)
    cos, sin = math.cos(math.radians(geometry.angle)), math.sin(math.radians(geometry.angle))
    top, left = ((size // 2 - crop) // 2 for size, crop in zip(raw.shape, crop_shape, strict=True))
    transform = np.array([[cos, -sin, cos * left - sin * top], [sin, cos, sin * left + cos * top]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    views = get_plane_views(raw, geometry.bayer)
    planes = [cv2.warpAffine(to_float32(view), transform, crop_shape[::-1], flags=flags) for view in views]
    return Measurement(np.stack(planes), frame)


def _check_frame_shape(geometry: InputGeometry, shape: tuple[int, ...]) -> None:
    if shape != geometry.sensor_shape:
        raw_frames = (
            f"raw frames of {format_shape(geometry.sensor_shape)} or " if geometry.sensor_shape else ""
        )
        planes = f"planes of 4×{format_shape(geometry.crop_shape)}"
        raise ShapeError(f"the model takes {raw_frames}{planes}, not {format_shape(shape)}")


def create_input_function(
    metadata: ModelMetadata, operator: DiagonalizableOperator | None
) -> Callable[[Measurement], np.ndarray]:
    """Return the linear map from a measurement to the generator's input, for training and inference."""
    if metadata.input == "tikhonov" and operator:
        tikhonov = TikhonovReconstructor(operator, PAPER_WEIGHT)
        return lambda measurement: tikhonov.solve(PreparedFrame(measurement))
    return lambda measurement: measurement.centred_planes


class PaperNetworkReconstructor:
    """Run a model that maps planes to a display-referred RGB image."""

    ranks = None

    def __init__(self, operator: DiagonalizableOperator, model: OnnxModel, metadata: ModelMetadata) -> None:
        self.model, self._metadata, calibration = model, metadata, operator.calibration
        shape = calibration.scene_shape if metadata.input == "tikhonov" else calibration.crop_shape
        if geometry := metadata.geometry:
            shape = geometry.crop_shape
            if geometry.sensor_shape and calibration.sensor_shape:
                _check_frame_shape(geometry, calibration.sensor_shape)
        if model.input_shapes != {INPUT_NAME: (1, 4, *shape)}:
            raise ShapeError(f"does not take planes of 4×{format_shape(shape)}, as this camera needs")
        self._compute_input = create_input_function(metadata, operator)

    @property
    def reads_raw_frame(self) -> bool:
        """Whether it rotates and crops the mosaic itself, so that changes to the planes do not reach it."""
        return bool(self._metadata.geometry and self._metadata.geometry.sensor_shape)

    def reconstruct_frame(self, frame: PreparedFrame) -> Reconstruction:
        measurement = frame.measurement
        if geometry := self._metadata.geometry:
            source = measurement.frame
            if not (self.reads_raw_frame and isinstance(source, RawFrame)):
                source = PlanarFrame(measurement.planes)
            measurement = measure_with_geometry(geometry, source)
        planes = self.model.run({INPUT_NAME: self._compute_input(measurement)[None]})[0][0]
        if self._metadata.stretch:
            planes = (planes - planes.min()) / max(np.ptp(planes), 1e-6)
        return Reconstruction(decode_gamma(planes), _RENDERING)


def read_left_inversions(model: OnnxModel) -> np.ndarray:
    """Return W₁ before and after training, for a model that takes planes. An imported one's first is zero."""
    zeros = np.zeros(model.input_shapes[INPUT_NAME], np.float32)
    return model.run({INPUT_NAME: zeros})[1].swapaxes(-1, -2)
