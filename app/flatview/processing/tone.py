"""The tone mapper: the one conversion from linear light to displayed and saved images."""

import math
from dataclasses import dataclass

import numpy as np

from flatview.optics.bayer import convert_planes_to_rgb
from flatview.optics.calibration import BaseCalibration
from flatview.optics.colour import WHITE_BALANCE_RANGE, create_saturation_matrix
from flatview.reconstruct.base import Reconstruction, RenderingHints
from flatview.reconstruct.bright_sources.source import draw_sources, sample_source
from flatview.utils.errors import ParameterError
from flatview.utils.images import enlarge_image, estimate_quantile, resize_image
from flatview.utils.kernels import compute_power, resize_bicubic, scale_to_uint8, to_scalar, transform_colours

_START_THRESHOLD, _STOP_THRESHOLD = math.log(1.25), math.log(1.02)
_TIME_CONSTANT_SECONDS = 0.35
_MIN_WHITE_FRACTION = 1e-3  # of the maximum
_GREY_PATCH_DIVISOR = 40  # the scene's height over the radius of the patch that sets the white balance
_MIN_GREY_FRACTION = 0.02  # of the highlights
_IDENTITY = np.eye(3, dtype=np.float32)
_GREY_MATRIX = np.array([[0.25, 0.5, 0.25]] * 3, np.float32)  # the mean of the four planes


@dataclass(frozen=True, eq=False)
class ToneMappedImage:
    """Display RGB whose linear light is `white_level · rgb ** gamma`."""

    rgb: np.ndarray  # float32, (height, width, 3); non-negative, and above 1 in highlights
    white_level: float
    gamma: float

    def to_uint8(self, white_level: float | None = None) -> np.ndarray:
        """Return clipped pixels, with `white_level` (default: the image's own) at 255."""
        # The minimum keeps a very bright source within the integer range of the conversion.
        gain = self._compute_gain(white_level)
        return scale_to_uint8(np.minimum(self.rgb, 1 / gain), 255 * gain)

    def to_float32(self, white_level: float | None = None) -> np.ndarray:
        """Return clipped values, with `white_level` (default: the image's own) at 1."""
        rgb = self.rgb if white_level is None else self.rgb * np.float32(self._compute_gain(white_level))
        return np.minimum(rgb, 1)

    def _compute_gain(self, white_level: float | None) -> float:
        return (self.white_level / white_level) ** (1 / self.gamma) if white_level else 1.0


class ToneMapper:
    """Applies a calibration's colour matrix and colour settings to the output of any method."""

    def __init__(self, calibration: BaseCalibration) -> None:
        self._calibration = calibration
        saturation = 0 if calibration.is_monochrome else calibration.saturation
        self._adjustment = create_saturation_matrix(saturation) * np.array(
            calibration.white_balance, np.float32
        )

    def map_image(self, reconstruction: Reconstruction) -> ToneMappedImage:
        """Return the image as the window shows it, at the scene's size, with its sources drawn in."""
        hints, gamma, black_level = (
            reconstruction.rendering,
            self._calibration.gamma,
            self._calibration.black_level,
        )
        light = transform_colours(
            reconstruction.image, self._adjustment @ self._get_colour_matrix(reconstruction)
        )
        white_level = _select_white_level(light, hints, gamma)
        if black_level:
            light = (light - black_level * white_level) / (1 - black_level)
        light *= reconstruction.confidence**gamma / white_level
        rgb = compute_power(np.maximum(light, 0, out=light), 1 / gamma)
        if not hints.is_display_referred:
            rgb = enlarge_image(rgb, self._calibration.scene_shape)
        return ToneMappedImage(draw_sources(rgb, gamma, reconstruction.sources), white_level, gamma)

    def render_image(self, reconstruction: Reconstruction) -> np.ndarray:
        """Return float32 RGB in [0, 1] for a file.

        Tikhonov's is the paper's: negatives clipped, greens averaged, linear, and scaled to the maximum.
        """
        if not reconstruction.rendering.is_saved_linear:
            return self.map_image(reconstruction).to_float32()
        rgb = self._convert_to_camera_rgb(np.maximum(reconstruction.planes, 0))
        rgb /= max(float(rgb.max()), reconstruction.rendering.minimum_white)
        return (
            np.minimum(draw_sources(rgb, 1.0, reconstruction.sources), 1) if reconstruction.sources else rgb
        )

    def has_linear_output(self, reconstruction: Reconstruction) -> bool:
        """Return False for a network that learned to output a finished image, whatever the exposure."""
        return not reconstruction.rendering.is_display_referred

    def render_linear(self, reconstruction: Reconstruction) -> np.ndarray:
        """Return float32 camera RGB at the scene's size, proportional to the light, with its sources.

        Raises ParameterError unless `has_linear_output`.
        """
        if not self.has_linear_output(reconstruction):
            raise ParameterError(
                "this model outputs a finished image, which is not proportional to the light"
            )
        shape = self._calibration.scene_shape
        planes = reconstruction.recompute() if reconstruction.recompute else reconstruction.planes
        rgb = resize_bicubic(self._convert_to_camera_rgb(planes), shape)
        for source in reconstruction.sources:
            region, psf = sample_source(source, shape)
            rgb[region] += psf[..., None] * self._convert_to_camera_rgb(
                np.array(source.plane_light, np.float32).reshape(-1, 1, 1)
            )
        return rgb

    def estimate_white_balance(
        self, reconstruction: Reconstruction, row: int, column: int
    ) -> tuple[float, ...]:
        """Return the gains, with green at 1, that make the neighbourhood of a scene pixel grey."""
        light = transform_colours(reconstruction.image, self._get_colour_matrix(reconstruction))
        light = resize_image(light, self._calibration.scene_shape)
        radius = max(len(light) // _GREY_PATCH_DIVISOR, 1)
        patch = light[max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1]
        colour = patch.mean(axis=(0, 1))
        if not colour.min() > max(_MIN_GREY_FRACTION * estimate_quantile(light, 0.99), 0):
            raise ParameterError(
                f"the image at ({column}, {row}) is too dark or too saturated for a grey reference"
            )
        return tuple(np.clip((colour[1] / colour).astype(float), *WHITE_BALANCE_RANGE).tolist())

    def _get_colour_matrix(self, reconstruction: Reconstruction) -> np.ndarray:
        if self._calibration.is_monochrome:
            return _GREY_MATRIX
        matrix = self._calibration.colour_matrix
        return _IDENTITY if matrix is None or reconstruction.rendering.is_display_referred else matrix

    def _convert_to_camera_rgb(self, planes: np.ndarray) -> np.ndarray:
        rgb = convert_planes_to_rgb(planes)
        return transform_colours(rgb, _GREY_MATRIX) if self._calibration.is_monochrome else rgb


def _select_white_level(light: np.ndarray, hints: RenderingHints, gamma: float) -> float:
    white_level = maximum = light.max()
    if hints.white_quantile < 1:
        highlight = hints.headroom**gamma * estimate_quantile(light, hints.white_quantile)
        white_level = np.minimum(maximum, np.maximum(highlight, _MIN_WHITE_FRACTION * maximum))
    return to_scalar(np.maximum(white_level, hints.minimum_white))


class WhiteLevelSmoother:
    """A white level with hysteresis: constant until the scene's differs by 25%, then converging to it."""

    def __init__(self) -> None:
        self.white_level: float | None = None
        self._is_converging = False
        self._previous_time = 0.0

    def update(self, target: float, time: float) -> float:
        """Return the white level at `time`, in seconds, for a frame whose own is `target`."""
        elapsed, self._previous_time = max(time - self._previous_time, 0), time
        level = self.white_level or target
        log_error = math.log(target / level)
        self._is_converging = abs(log_error) > (_STOP_THRESHOLD if self._is_converging else _START_THRESHOLD)
        if self._is_converging:
            level *= math.exp(log_error * -math.expm1(-elapsed / _TIME_CONSTANT_SECONDS))
        self.white_level = level
        return level

    def render(self, image: ToneMappedImage, time: float, locked: bool = False) -> np.ndarray:
        """Return uint8 RGB. While `locked`, the level is held, so brightness follows exposure and gain."""
        if self.white_level is None or not locked:
            self.update(image.white_level, time)
        return image.to_uint8(self.white_level)
