"""Simulated optics: from a scene to the noiseless light on each sensor pixel."""

from functools import cached_property

import cv2
import numpy as np

from flatview.optics.bayer import convert_rgb_to_planes
from flatview.optics.calibration import BaseCalibration, Calibration
from flatview.optics.preprocessing import map_strips_to_sensor
from flatview.optics.separable import SeparableOperator
from flatview.reconstruct.registry import create_operator


class OpticsSimulator:
    """The mask and the colour filters of a calibrated camera.

    Scenes are linear RGB of shape (*scene_shape, 3). `precise=False` is faster and slightly blurred.
    """

    def __init__(self, calibration: BaseCalibration) -> None:
        self.calibration = calibration
        self._operator = create_operator(calibration)
        matrix = calibration.colour_matrix
        self._crosstalk = None if matrix is None else np.linalg.pinv(matrix).astype(np.float32)
        if calibration.is_monochrome:
            self._crosstalk = np.full((3, 3), 1 / 3, np.float32)

    @cached_property
    def white_level(self) -> float:
        """The level of the sensor for a white scene: the mean, or the peak if the sensor is unevenly lit."""
        planes = self.render_planes(np.ones((*self.calibration.scene_shape, 3), np.float32))
        return float(planes.mean() if isinstance(self.calibration, Calibration) else planes.max())

    def render_planes(self, scene: np.ndarray, precise: bool = True) -> np.ndarray:
        """Return the measurement planes, including their mean level, in units of full scale."""
        return self._operator.render_planes(self._apply_colour_filters(scene), precise)

    def convert_to_mosaic(self, planes: np.ndarray, precise: bool = True) -> np.ndarray:
        return self._operator.map_to_sensor(planes, precise)

    def render_mosaic(self, scene: np.ndarray, precise: bool = True) -> np.ndarray:
        """Return the light on each sensor pixel: float32, in units of full scale."""
        return self.convert_to_mosaic(self.render_planes(scene, precise), precise)

    def render_into(self, scene: np.ndarray, buffer: np.ndarray, precise: bool) -> np.ndarray:
        """Store `render_mosaic(scene, precise)` in `buffer`, float32 of the raw shape, and return that."""
        if precise or not isinstance(self._operator, SeparableOperator):
            buffer[:] = self.render_mosaic(scene, precise)
            return buffer
        left, right = self._operator.factor_planes(self._apply_colour_filters(scene))
        calibration = self._operator.calibration
        geometry = calibration.crop_shape, buffer, calibration.angle, calibration.bayer
        map_strips_to_sensor(lambda rows: left[:, rows] @ right, *geometry, precise=False)
        return buffer

    def _apply_colour_filters(self, scene: np.ndarray) -> np.ndarray:
        camera_rgb = scene if self._crosstalk is None else cv2.transform(scene, self._crosstalk)
        return convert_rgb_to_planes(camera_rgb)
