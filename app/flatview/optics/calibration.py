"""Calibrations: the sensor and colour fields of any camera, and the separable model of the FlatCam."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import cv2
import numpy as np

from flatview.optics.bayer import MONOCHROME, PLANE_NAMES, SENSOR_PATTERNS
from flatview.optics.colour import DISPLAY_GAMMA, ColourSettings
from flatview.utils.errors import CalibrationError, ShapeError, format_shape

MAX_SCENE_BLUR = 10
# Defaults for a calibration without distances. Focus distances are then nominal, but autofocus still works.
NOMINAL_DISTANCE_MM = 320.0
NOMINAL_GAP_MM = 1.2


@dataclass(frozen=True, eq=False, kw_only=True)
class BaseCalibration(ABC):
    """The fields that do not depend on the forward model. Arrays are read-only copies."""

    bayer: str = "BGGR"
    sensor_shape: tuple[int, int] | None = None  # None accepts any frame that contains the crop
    dark: np.ndarray | None = None  # float32, sensor_shape, in units of full scale; subtracted
    gain: np.ndarray | None = None  # float32, sensor_shape, near 1; divided out after `dark`
    hot_pixels: np.ndarray | None = None  # int, (count, 2): sensor row and column
    colour_matrix: np.ndarray | None = None  # (3, 3): linear camera RGB to linear display RGB
    # The next four are the fields of ColourSettings.
    white_balance: tuple[float, ...] = (1.0, 1.0, 1.0)
    saturation: float = 1.0
    gamma: float = DISPLAY_GAMMA
    black_level: float = 0.0
    distance_mm: float | None = None  # from the mask to the plane of focus
    gap_mm: float | None = None  # from the mask to the sensor
    camera: str = ""  # the identity of the calibrated camera, if known
    provenance: str = ""
    extra_fields: Mapping[str, Any] = field(default_factory=dict, repr=False)  # unknown fields of its file

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and (value.flags.writeable or value.base is not None):
                object.__setattr__(self, name, value.copy())
                getattr(self, name).flags.writeable = False
        if self.bayer not in SENSOR_PATTERNS:
            raise CalibrationError(f"bayer is {self.bayer!r}; expected one of {', '.join(SENSOR_PATTERNS)}")
        object.__setattr__(self, "white_balance", tuple(map(float, self.colour_settings.white_balance)))
        raw_shape = self.sensor_shape and self.raw_shape
        self._check_shapes(dark=raw_shape, gain=raw_shape, colour_matrix=(3, 3))
        self._check_positive("gain", "distance_mm", "gap_mm")
        hot_pixels, limits = self.hot_pixels, self.sensor_shape or 0
        if hot_pixels is not None and not (
            hot_pixels.shape[1:] == (2,) and np.all((hot_pixels >= 0) & (hot_pixels < limits))
        ):
            raise CalibrationError(f"hot_pixels must be (row, column) pairs inside the sensor, {limits}")

    @property
    @abstractmethod
    def crop_shape(self) -> tuple[int, int]:
        """The height and width of a measurement plane."""

    @property
    @abstractmethod
    def scene_shape(self) -> tuple[int, int]:
        """The height and width of a reconstructed image."""

    @property
    def frame_shape(self) -> tuple[int, int]:
        """`sensor_shape`, or else the smallest mosaic that contains the crop."""
        return self.sensor_shape or (2 * self.crop_shape[0], 2 * self.crop_shape[1])

    @property
    def raw_shape(self) -> tuple[int, ...]:
        """The shape of `Frame.raw`: `frame_shape`, and a channel axis if the frames are demosaiced."""
        return self.frame_shape

    @property
    def colour_settings(self) -> ColourSettings:
        return ColourSettings(self.white_balance, self.saturation, self.gamma, self.black_level)

    @property
    def is_monochrome(self) -> bool:
        return self.bayer == MONOCHROME

    @property
    def focus_distance_mm(self) -> float:
        return self.distance_mm or NOMINAL_DISTANCE_MM

    @abstractmethod
    def check_frame_shape(self, shape: tuple[int, ...]) -> None:
        """Raise ShapeError unless this calibration applies to a frame of `shape`."""

    def _check_shapes(self, **expected_shapes: tuple[int, ...] | None) -> None:
        for name, expected in expected_shapes.items():
            if (array := getattr(self, name)) is not None and array.shape != expected:
                raise CalibrationError(f"{name} has shape {array.shape}; expected {expected}")

    def _check_positive(self, *names: str) -> None:
        for name in names:
            if (values := getattr(self, name)) is not None and not np.min(values) > 0:
                raise CalibrationError(f"{name} must be above zero, but has the value {np.min(values):g}")


@dataclass(frozen=True, eq=False)
class Calibration(BaseCalibration):
    """The separable model Y = Φ_L X Φ_Rᵀ of each plane (b, gb, gr, r), after rotation and a centre crop.

    It is immutable: use `dataclasses.replace` to change a field.
    """

    left: np.ndarray  # Φ_L: float32, (4, crop height, scene height)
    right: np.ndarray  # Φ_R: float32, (4, crop width, scene width)
    angle: float = 0.0  # degrees, in the sense of scipy.ndimage.rotate
    _: KW_ONLY
    row_falloff: np.ndarray | None = None  # (scene height,): fall-off that Φ_L omits
    column_falloff: np.ndarray | None = None  # (scene width,): fall-off that Φ_R omits
    scene_blur: float | None = None  # σ in scene pixels of a Gaussian blur that Φ omits

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, matrix in (("left", self.left), ("right", self.right)):
            if not isinstance(matrix, np.ndarray) or matrix.shape[:-2] != (len(PLANE_NAMES),):
                raise CalibrationError(
                    f"{name} has shape {np.shape(matrix)}; expected an array of (4, crop, scene)"
                )
            if not np.isfinite(matrix.sum()):
                raise CalibrationError(f"{name} contains NaN or infinite values")
        if self.sensor_shape and not can_contain_crop(self.sensor_shape, self.crop_shape):
            sensor, crop = format_shape(self.sensor_shape), format_shape(self.crop_shape)
            raise CalibrationError(f"sensor_shape {sensor} cannot contain planes of {crop}")
        if (self.scene_blur or 0) > MAX_SCENE_BLUR:
            raise CalibrationError(f"scene_blur is {self.scene_blur:g}; the limit is {MAX_SCENE_BLUR} pixels")
        self._check_shapes(row_falloff=self.scene_shape[:1], column_falloff=self.scene_shape[1:])
        self._check_positive("row_falloff", "column_falloff", "scene_blur")

    @property
    def crop_shape(self) -> tuple[int, int]:
        return self.left.shape[1], self.right.shape[1]

    @property
    def scene_shape(self) -> tuple[int, int]:
        return self.left.shape[2], self.right.shape[2]

    def check_frame_shape(self, shape: tuple[int, ...]) -> None:
        if shape in ((len(PLANE_NAMES), *self.crop_shape), self.sensor_shape):
            return
        if self.sensor_shape is None and len(shape) == 2 and can_contain_crop(shape, self.crop_shape):
            return
        expected = ("" if self.sensor_shape else "at least ") + format_shape(self.frame_shape)
        raise ShapeError(
            f"is {format_shape(shape)}, but the calibration needs a raw frame of {expected} "
            f"or planes of 4×{format_shape(self.crop_shape)}"
        )

    def get_effective_matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return Φ_L and Φ_R with the fall-off and the blur included."""
        return (
            apply_falloff_and_blur(self.left, self.row_falloff, self.scene_blur),
            apply_falloff_and_blur(self.right, self.column_falloff, self.scene_blur),
        )


def apply_falloff_and_blur(matrix: np.ndarray, falloff: np.ndarray | None, blur: float | None) -> np.ndarray:
    """Blur the last axis of `matrix`, which is a scene axis, by σ = `blur`, and multiply it by `falloff`."""
    if blur is not None:
        rows = np.ascontiguousarray(matrix).reshape(-1, matrix.shape[-1])
        matrix = cv2.GaussianBlur(rows, (0, 1), blur).reshape(matrix.shape)
    return matrix if falloff is None else matrix * falloff


def can_contain_crop(sensor_shape: tuple[int, ...], crop_shape: tuple[int, int]) -> bool:
    """Return whether a mosaic of `sensor_shape` has whole tiles, and planes of at least `crop_shape`."""
    return all(
        size % 2 == 0 and size >= 2 * crop for size, crop in zip(sensor_shape, crop_shape, strict=True)
    )
