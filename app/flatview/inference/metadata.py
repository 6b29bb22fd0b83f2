"""The JSON metadata of an ONNX model: its input and its camera. Field names are the stored keys."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, ValidationError

from flatview.inference.session import OnnxModel
from flatview.io.versions import check_format_version
from flatview.optics.bayer import SENSOR_PATTERNS
from flatview.optics.calibration import Calibration
from flatview.utils.errors import CalibrationError, FileFormatError, format_shape, prefix_errors

FORMAT_VERSION = 1
_PROFILE_LENGTH = 128  # pixels about the centre, where refocusing hardly moves the PSF
_MAX_PROFILE_SHIFT = 3  # pixels between two calibrations of one camera
_MIN_PROFILE_CORRELATION = 0.7  # another mask gives about 0.3

Shape = tuple[PositiveInt, PositiveInt]
Profile = Annotated[tuple[FiniteFloat, ...], Field(min_length=1, max_length=_PROFILE_LENGTH)]


class CameraSignature(BaseModel, frozen=True):
    """Identifies a camera by its PSF profile on each axis, which survives recalibration and refocusing."""

    name: str
    crop_shape: Shape
    scene_shape: Shape
    shadows: tuple[Profile, Profile]  # the PSF profiles of the central scene point

    @classmethod
    def from_calibration(cls, calibration: Calibration) -> "CameraSignature":
        return cls(
            name=calibration.camera,
            crop_shape=calibration.crop_shape,
            scene_shape=calibration.scene_shape,
            shadows=(_extract_profile(calibration.left), _extract_profile(calibration.right)),
        )

    def check_calibration(self, calibration: Calibration) -> None:
        """Raise CalibrationError if `calibration` belongs to another camera."""
        other = CameraSignature.from_calibration(calibration)
        if (self.crop_shape, self.scene_shape) != (other.crop_shape, other.scene_shape):
            cause = f"it takes {self._format_shapes()}, not {other._format_shapes()}"
        elif min(map(_correlate_profiles, self.shadows, other.shadows)) < _MIN_PROFILE_CORRELATION:
            cause = "their masks differ"
        elif self.name and other.name and self.name != other.name:
            cause = "their names differ"
        else:
            return
        expected, actual = (
            repr(camera.name) if camera.name else "an unnamed camera" for camera in (self, other)
        )
        raise CalibrationError(
            f"belongs to {expected}, but the calibration is of {actual}, and {cause}; "
            "use the calibration that it was trained with"
        )

    def _format_shapes(self) -> str:
        return f"planes of {format_shape(self.crop_shape)} to a scene of {format_shape(self.scene_shape)}"


def _extract_profile(phi: np.ndarray) -> tuple[float, ...]:
    """Return the middle of the central column of Φ, with zero mean and unit norm."""
    start = max((phi.shape[1] - _PROFILE_LENGTH) // 2, 0)
    profile = phi[:, start : start + _PROFILE_LENGTH, phi.shape[2] // 2].mean(axis=0, dtype=np.float64)
    profile -= profile.mean()
    return tuple(np.round(profile / max(np.linalg.norm(profile), 1e-30), 3).tolist())


def _correlate_profiles(first: Profile, second: Profile) -> float:
    return float(np.abs(np.correlate(np.pad(first, _MAX_PROFILE_SHIFT), second)).max())


class InputGeometry(BaseModel, frozen=True):
    """The rotation and crop of a model that does not use the calibration's."""

    crop_shape: Shape
    sensor_shape: Shape | None = None  # None for a model that was trained on cropped planes
    bayer: str = Field(default="BGGR", pattern=f"^({'|'.join(SENSOR_PATTERNS)})$")
    angle: FiniteFloat = 0.0  # degrees
    pivot: Literal["centre", "corner"] = "centre"


class _VersionedMetadata(BaseModel, frozen=True):
    format: int = FORMAT_VERSION


class ModelMetadata(_VersionedMetadata, frozen=True):
    """`input` is the SVD coefficients ("spectrum"), the centred planes, or their Tikhonov solution.

    A network for convolution cameras takes the Wiener solution of a residual ("correction").
    """

    input: Literal["spectrum", "planes", "tikhonov", "correction"]
    name: str = ""
    design: dict[str, Any] | None = None  # the configuration that rebuilds the network in torch
    camera: CameraSignature | None = None  # None accepts any calibration
    geometry: InputGeometry | None = None
    stretch: bool = False  # normalize the output to its own range
    perceptual: bool = False  # trained with perceptual or adversarial losses, so it may synthesize texture
    noise_floor: FiniteFloat = 0.02  # the least noise in training, relative to the RMS of the coefficients


def parse_model_metadata(text: str | bytes) -> ModelMetadata:
    try:
        check_format_version(_VersionedMetadata.model_validate_json(text).format, FORMAT_VERSION, "model")
        return ModelMetadata.model_validate_json(text)
    except ValidationError as error:
        raise FileFormatError("not a FlatCam model that flatview trained or imported") from error


def read_model_metadata(model: OnnxModel) -> ModelMetadata:
    with prefix_errors(model.path):
        return parse_model_metadata(model.metadata)
